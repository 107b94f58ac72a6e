"""Vecchia's approximation: a field as a chain of regressions on a few earlier neighbours."""

import math
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.lanes import WIDTH
from limen._numerics.memory import require
from limen._numerics.threads import even_chunks, map_chunks
from limen.terms.spatial import kriging_loops as kriging

_SHAPES = {0.5: (1.0, 0.0, 0.0), 1.5: (math.sqrt(3), 1.0, 0.0), 2.5: (math.sqrt(5), 1.0, 1 / 3)}
_PLAIN: Final = ("C", "W", "A", "E")  # the one kind of array that kernels are compiled for
_CHUNK = 1 << 18  # correlations that repay waking a thread


def matern(nu: float, scaled_distance: ArrayLike) -> tuple[Floats, Floats]:
    """The Matern correlation at distance / range, and its derivative with respect to log range.

    Examples
    --------
    >>> matern(0.5, [0.0, 1.0])[0].round(4)
    array([1.    , 0.3679])
    """
    shape, distance = _SHAPES[nu], np.require(scaled_distance, np.float64, _PLAIN)
    correlation, slope = np.empty(distance.shape), np.empty(distance.shape)
    flat = distance.ravel(), correlation.ravel(), slope.ravel()
    map_chunks(
        lambda a, b: kriging.matern(shape, *(array[a:b] for array in flat)),
        even_chunks(distance.size, _CHUNK),
    )
    return correlation, slope


def regress(
    nu: float, range_: float, targets: Floats, points: Floats, neighbours: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Krige a unit-variance field at each target from its neighbours among the points.

    A nugget of 1e-10 keeps coincident points and huge ranges safe.

    Returns
    -------
    coefficients, residual_variance, d_coefficients, d_residual_variance
        Coefficients are zero where the neighbour is -1. Derivatives are by log range.

    Examples
    --------
    >>> b, v, _, _ = regress(0.5, 1.0, np.array([[1.0]]), np.array([[0.0]]), np.array([[0, -1]]))
    >>> b.round(4), v.round(4)
    (array([[0.3679, 0.    ]]), array([0.8647]))
    """
    shape, scale = _SHAPES[nu], 1 / float(range_)
    targets, points = np.require(targets, float, _PLAIN), np.require(points, float, _PLAIN)
    neighbours = np.require(neighbours, np.int64, _PLAIN)
    (n, k), (m, d) = neighbours.shape, points.shape
    if targets.shape != (n, d) or d > 3 or neighbours.max(initial=-1) >= m:
        raise ValueError(
            f"Targets {targets.shape}, points {points.shape} and neighbours {(n, k)} do not match."
        )
    require(16 * n * k, f"Kriging {n:,} sites from {k} neighbours", "Use fewer of either.")
    out = np.empty((n, k)), np.empty(n), np.empty((n, k)), np.empty(n)

    def work(a: int, b: int) -> None:
        scratch = np.zeros(WIDTH * (k + 1) * (k + 6))
        parts = (array[a:b] for array in out)
        kriging.regress(shape, scale, targets[a:b], points, neighbours[a:b], *parts, scratch)

    map_chunks(work, even_chunks(n, WIDTH * (2 * _CHUNK // (WIDTH * (k + 1) ** 2) + 1)))
    return out
