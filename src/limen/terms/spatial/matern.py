"""Matern fields, of which the exponential is the roughest.

At `h = sqrt(2 nu) distance / range` the correlation is `exp(-h)`, `(1 + h) exp(-h)` or
`(1 + h + h^2 / 3) exp(-h)`, for `nu` of 0.5, 1.5 and 2.5 (Rasmussen and Williams 2006, 4.2.1).
"""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats, Ints
from limen._numerics.lanes import WIDTH
from limen._numerics.memory import require
from limen._numerics.threads import even_chunks, map_chunks
from limen.data.sample import RandomTerm, TermRows
from limen.terms.base import Syntax, Term
from limen.terms.parameterisation import DecayParameter
from limen.terms.process import Process, earlier_of, innovation_weights
from limen.terms.series import Series
from limen.terms.spatial import kriging_loops as kriging

_POLYNOMIALS = {
    0.5: (1.0, 0.0, 0.0),
    1.5: (math.sqrt(3), 1.0, 0.0),
    2.5: (math.sqrt(5), 1.0, 1 / 3),
}
_PLAIN: Final = ("C", "W", "A", "E")  # the one kind of array that kernels are compiled for
_CHUNK = 1 << 18  # correlations that repay waking a thread


class Matern(Process):
    """`matern(x, y, nu=)`. Compiled loops do the kriging, and give its derivatives."""

    keyword = "matern"
    syntax = Syntax(options=(("nu", (1.5, 0.5, 2.5)), ("lonlat", (False, True))))

    @classmethod
    def of(cls, spec: RandomTerm, **state: Any) -> Term:
        field = cls(spec, **state)
        return Series(spec) if field.nu == 0.5 and len(field.axes) == 1 else field

    @property
    def nu(self) -> float:
        return self.spec.option("nu") or 0.5

    @property
    def form(self) -> object:
        return "matern", self.nu, self.lonlat

    @property
    def title(self) -> str:
        kind = "an exponential" if self.nu == 0.5 else f"a Matérn (smoothness {self.nu})"
        return f"{kind} spatial field over"

    def correlation(self, values: Floats, distance: Floats) -> Floats:
        return matern(self.nu, distance / values[1])[0]

    def krige(
        self, values: Floats, targets: Floats, places: Floats, neighbours: Ints
    ) -> tuple[Floats, Floats]:
        return regress(self.nu, values[1], targets, places, neighbours)[:2]

    def working_correlation(
        self, decay: tuple[DecayParameter, ...], phi: Floats, distance: Floats
    ) -> list[Floats]:
        return [*matern(self.nu, distance / decay[0].reported(phi[0]))]

    def working_innovations(
        self, decay: tuple[DecayParameter, ...], phi: Floats, nodes: TermRows, parents: Ints
    ) -> list[Floats]:
        places = self._cartesian(nodes)
        slopes, variance, d_slopes, d_variance = regress(
            self.nu, decay[0].reported(phi[0]), places, places, earlier_of(parents)
        )
        weight = innovation_weights(slopes, variance)
        change = weight * (-0.5 * d_variance / variance)[:, None]
        change[:, 1:] -= weight[:, :1] * d_slopes
        return [weight, change]


class Exponential(Matern):
    """`exponential(x, y)`."""

    keyword = "exponential"
    syntax = Syntax(options=(("lonlat", (False, True)),))


def matern(nu: float, scaled_distance: ArrayLike) -> tuple[Floats, Floats]:
    """The Matern correlation at distance / range, and its derivative with respect to log range.

    Examples
    --------
    >>> matern(0.5, [0.0, 1.0])[0].round(4)
    array([1.    , 0.3679])
    """
    shape, distance = _POLYNOMIALS[nu], np.require(scaled_distance, np.float64, _PLAIN)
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
    shape, scale = _POLYNOMIALS[nu], 1 / float(range_)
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
