"""Maximise the likelihood of two-way tables cut from a bivariate normal.

Tables of one shape are stacked along a first axis, and none has an empty row or column. Parameters
are laid out as in `table_loops`.
"""

from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats
from limen.liability.cells import FAR, cut_points, normal_cells
from limen.liability.table_loops import newton_step


class Maximum(NamedTuple):
    """The best parameters and their derivatives in the correlation, and the profile's shape there.

    `slope` is the derivative of the deviance, and `information` half its second derivative.
    """

    parameters: Floats
    drift: Floats
    deviance: Floats
    slope: Floats
    information: Floats


def starting_values(counts: Floats) -> Floats:
    """Thresholds that match the margins, and a correlation from Mehler's first term."""
    shares = counts / counts.sum((1, 2), keepdims=True)
    cuts, scores, end = [], [], np.full((1, len(counts)), FAR)
    for margin in (shares.sum(2).T, shares.sum(1).T):
        cuts.append(np.concatenate([-end, cut_points(margin), end]))
        density = np.exp(-0.5 * cuts[-1] ** 2) / np.sqrt(2 * np.pi)
        means = (density[:-1] - density[1:]) / margin
        scores.append(means / (margin * means**2).sum(0))
    r = np.einsum("ip,pij,jp->p", scores[0], shares, scores[1])
    return np.vstack([*cuts, r.clip(-0.9, 0.9)]).T


def maximise(counts: Floats, start: Floats, *, hold_correlation: bool = False) -> Maximum:
    """Newton's method with step halving, for every table at once."""
    counts, trial, accepted = np.ascontiguousarray(counts), start.copy(), start.copy()
    (tables, size), split = trial.shape, counts.shape[1] + 1
    drift, profile = np.zeros_like(trial), np.full((3, tables), np.inf)
    moving, system = np.ones(tables, dtype=bool), np.empty((size, size + 1))
    for _ in range(200):
        going = np.flatnonzero(moving)
        if not len(going):
            break
        at = trial[going]
        cells = normal_cells(at[:, :split, None], at[:, None, split:-1], at[:, -1, None, None])
        quadrants = np.stack(cells[:4], axis=1)
        newton_step(
            going,
            counts,
            quadrants,
            hold_correlation,
            trial,
            accepted,
            drift,
            profile,
            moving,
            system,
        )
    return Maximum(trial, drift, *profile)
