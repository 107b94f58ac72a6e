"""The three correlations of two outcomes under a model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.roots import solve_increasing
from limen.families import Link
from limen.formula import Rows
from limen.liability.cells import Margins
from limen.liability.pair import pair_distribution
from limen.model.specification import Model
from limen.terms.distributions import NormalMixture

SCALES = ("field", "liability", "response")


class Association(NamedTuple):
    """Correlations of the random terms' sums, of those plus the errors, and of the outcomes."""

    field: Floats
    liability: Floats
    response: Floats
    margins: Margins


def between_rows(model: Model, parameters: Floats, rows: Rows, others: Rows) -> Association:
    """The association of distinct outcomes, row against row."""
    eta = [model.predictor(parameters, side) for side in (rows, others)]
    variance = [model.variance(parameters, side) for side in (rows, others)]
    covariance = model.covariance(parameters, rows, others)
    return _translate(model, parameters, eta, variance, covariance)


def within_clusters(
    model: Model, parameters: Floats, variances: Floats, probability: float
) -> Association:
    """For each of `cluster_levels`, two outcomes that share it and the terms that enclose it.

    Each has this population probability, and these variances from the terms.
    """
    levels = cluster_levels(model).values()
    shared = np.array([variances[[t, *model.enclosing[t]]].sum() for t in levels])
    total = np.full(len(shared), variances.sum())
    eta = model.link.inverse_average(probability, total)
    if model.mixing:
        own = model.mixing.components(parameters[model.spans[0]])
        eta = _inverse_average(model.link, own, probability, eta)
    return _translate(model, parameters, [eta, eta], [total, total], shared)


def cluster_levels(model: Model) -> dict[str, int]:
    """A term for each distinct label."""
    return {term.label: t for t, term in enumerate(model.terms) if term.effects}


def _translate(
    model: Model,
    parameters: Floats,
    eta: list[Floats],
    variance: list[Floats],
    covariance: Floats,
) -> Association:
    scale = np.sqrt(variance[0]) * np.sqrt(variance[1])
    field = np.clip(covariance / np.where(scale == 0, 1.0, scale), -1.0, 1.0)
    if model.mixing:
        own = model.mixing.components(parameters[model.spans[0]])
        margins, together = _mixed_pair(model.link, own, eta)
        liability = covariance / (scale + model.link.error_variance)
        response = margins.correlation(together * field)  # rows share all of it, or nothing
    else:
        margins, liability, cells = pair_distribution(
            model.link, eta[0], eta[1], variance[0], variance[1], field
        )
        response = margins.correlation(cells.covariance)
    return Association(np.where(scale == 0, np.nan, field), liability, response, margins)


def _mixed_pair(link: Link, own: NormalMixture, eta: list[Floats]) -> tuple[Margins, Floats]:
    """Margins and covariance of two outcomes that share an effect drawn from a mixture."""
    one, two = (side[:, None] + own.mean for side in eta)
    variance = np.broadcast_to(own.sd**2, one.shape)
    each, _, cells = pair_distribution(link, one, two, variance, variance, np.ones(one.shape))
    margins = Margins(*(margin @ own.weight for margin in each))
    between = (each.p1 - margins.p1[:, None]) * (each.p2 - margins.p2[:, None])
    return margins, (cells.covariance + between) @ own.weight


def _inverse_average(link: Link, own: NormalMixture, probability: float, start: Floats) -> Floats:
    """The predictor whose average over the mixture is `probability`."""

    def residual(eta: Floats, _: Ints) -> tuple[Floats, Floats]:
        p, slope = link.average_derivatives(eta[:, None] + own.mean, own.sd**2, 1)
        return p @ own.weight - probability, slope @ own.weight

    ends = link.inverse_average(probability, own.sd**2) - own.mean
    low, high = (np.full(len(start), end) for end in (ends.min(), ends.max()))
    return solve_increasing(residual, low, high, start.clip(low, high), scale=1.0)
