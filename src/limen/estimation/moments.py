"""Rough variance parameters from the products of a fixed-effects fit's residuals.

To first order, the product of two rows' scores estimates the product of their weights times the
covariance of their liabilities.
"""

from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, nests_within
from limen.integration.problem import Problem

_ROWS = 90_000  # above this, a rehearsal on some of the clusters is the better start
_TIMES = 2_000  # fewer say too little about a series
_REACH = 5  # the most times apart that are paired


class _Residuals(NamedTuple):
    score: Floats
    weight: Floats
    own: tuple[float, float]  # what trials paired with themselves add to the products of each


def variance_shares(
    problem: Problem, beta: Floats, error_variance: float
) -> tuple[Floats, float | None]:
    """Each term's share of the liability's variance, and the working decay of a lone series."""
    random, sample = problem.random, problem.sample
    shares = np.full(len(random), 0.45 / len(random))
    if len(random) == 1 and random[0].term.markov and len(problem.nodes(0)) > _TIMES:
        shares[0], phi = _series(problem, _residuals(problem, beta), error_variance)
        return shares, phi
    plain = [
        t
        for t, c in enumerate(random)
        if c.term.effects[0] == "Intercept" and c.term.independent_nodes
    ]
    if not plain or len(sample) > _ROWS:
        return shares, None
    score, weight, own = _residuals(problem, beta)
    codes, pairs = [rows.codes for rows in sample.rows.terms], dict[int, Floats]()
    for t in sorted(plain, key=lambda t: -codes[t].max()):
        inside = [s for s in pairs if nests_within(codes[s], codes[t])]
        pairs[t] = np.array([(np.bincount(codes[t], x) ** 2).sum() for x in (score, weight)])
        above, below = pairs[t] - (pairs[inside[-1]] if inside else own)
        shares[t] = above / (below + 1e-300) / error_variance
        if inside:  # the finer term's pairs shared this one too
            shares[inside[-1]] -= shares[t]
    shares = np.clip(np.nan_to_num(shares), 0.02, 0.8)
    return shares * min(0.85 / shares.sum(), 1.0), None


def _residuals(problem: Problem, beta: Floats) -> _Residuals:
    sample = problem.sample
    eta = np.einsum("np,p->n", sample.rows.fixed, problem.fixed.basis @ beta) + sample.rows.offset
    p, q, density = problem.link.average_tails(eta, 0.0, 1)
    rate, copies = density / (p * q + 1e-300), 1.0 if sample.weights is None else sample.weights
    events, trials = sample.successes * copies, sample.trials * copies
    squares, weight = (events * q * q + (trials - events) * p * p) * rate**2, density * rate
    own = squares.sum(), (trials * weight**2).sum()
    return _Residuals((events - trials * p) * rate, trials * weight, own)


def _series(problem: Problem, residuals: _Residuals, error_variance: float) -> tuple[float, float]:
    """The share and decay whose correlations best fit those at short lags, by least squares."""
    nodes, series = problem.nodes(0), problem.random[0]
    decay = series.decay[0]
    score, weight = (np.bincount(nodes.of_row, x) for x in residuals[:2])
    group, time = nodes.rows.codes, nodes.rows.values[:, 0]
    sums = np.zeros((3, 64))  # products of scores, of weights, and of weights and lag
    sums[:2, 0] = 0.5 * (np.square([score, weight]).sum(axis=1) - residuals.own)
    for k in range(1, _REACH + 1):
        lag = np.where(group[k:] == group[:-k], time[k:] - time[:-k], 0.0)
        bins = np.clip(4 * np.log2(lag / decay.unit + 1e-9) + 24.5, 1, 63).astype(np.int64)
        scores, weights = (x[k:] * x[:-k] * (lag > 0) for x in (score, weight))
        sums += [np.bincount(bins, x, 64) for x in (scores, weights, weights * lag)]
    products, weights, lags = sums[:, sums[1] > 1e-9 * sums[1].sum()]
    # The sine undoes most of what the first order leaves out.
    seen = np.sin(np.clip(products / weights / error_variance, -1.2, 1.2))
    phis = np.linspace(0.1, min(decay.domain[1] - 0.1, 3.0), 150)
    curves = np.array(
        [
            series.term.working_correlation(series.decay, phi, lags / weights)[0]
            for phi in phis[:, None]
        ]
    )
    shares = np.clip(curves @ (weights * seen) / (curves**2 @ weights + 1e-300), 0.05, 0.85)
    best = np.argmin((shares[:, None] * curves - seen) ** 2 @ weights)
    return float(shares[best]), float(phis[best])
