"""Starting values from the model without random terms, which also reveals separation."""

import math

import numpy as np
from scipy.special import ndtri

from limen._numerics.arrays import Floats
from limen.estimation.identification import Separated
from limen.estimation.moments import variance_shares
from limen.estimation.penalty import Objective, Penalty
from limen.integration.independent import Independent
from limen.integration.problem import Problem

_ROWS = 4_000  # enough to show that larger data are not separated


def starting_values(problem: Problem, penalty: Penalty | None) -> Floats:
    """Working parameters with a moderate variance and about the right population averages."""
    n, coefficients = len(problem.sample), None
    if n > 3 * (enough := max(_ROWS, 40 * problem.rank)):
        # Multiples of the golden ratio spread evenly, and fall in step with no sorted design.
        chosen = (np.arange(enough) * 0.6180339887498949 % 1 * n).astype(np.int64)
        coefficients, covariance = _fit(problem.subset(np.sort(chosen)), penalty)
    if coefficients is None or covariance is not None:
        coefficients, covariance = _fit(problem, penalty)
    if covariance is not None:
        raise Separated(_separating(problem, coefficients, covariance))
    if not problem.random:
        return coefficients
    centre, unit = _nearest_probit(problem)
    shares, phi = variance_shares(problem, coefficients, unit**2)
    widen = 1 / math.sqrt(1 - shares.sum())
    constant = problem.fixed.basis.T @ problem.sample.rows.fixed[:: n // _ROWS + 1].mean(axis=0)
    coefficients, sds = (
        widen * coefficients + (1 - widen) * centre * constant,
        np.sqrt(shares) * unit * widen,
    )
    start = np.concatenate(
        [coefficients, *(own.start(sd) for own, sd in zip(problem.random, sds, strict=True))]
    )
    return start if phi is None else np.append(start[:-1], phi)


def _nearest_probit(problem: Problem) -> tuple[float, float]:
    """The mean and sd of the normal error that matches the link at the outcomes' prevalence."""
    sample, link = problem.sample, problem.link
    p = float(np.clip(sample.successes.sum() / sample.trials.sum(), 0.01, 0.99))
    z, eta = ndtri(p), link.quantile(p)
    unit = float(math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / link.pdf(eta))
    return float(eta - unit * z), unit


def _fit(problem: Problem, penalty: Penalty | None) -> tuple[Floats, Floats | None]:
    """The coefficients and, only if they diverge, their covariance."""
    objective, beta = Objective(Independent(problem), penalty), np.zeros(problem.rank)
    if not problem.rank:
        return beta, None
    if problem.sample.rows.offset.any():  # start with the offset cancelled as far as possible
        whitened = problem.sample.rows.fixed @ problem.fixed.basis
        beta[:] = np.linalg.lstsq(whitened, -problem.sample.rows.offset)[0]
    best, step, spread = None, 0 * beta, math.inf
    for _ in range(300):
        trial = objective(beta + step)
        if best is not None and not trial.value >= best.value - best.noise:
            step = step / 3
            continue
        best, beta = trial, beta + step
        curvature, axes = np.linalg.eigh(-best.hessian)
        curvature = np.maximum(curvature, 1e-15 * curvature[-1] + 1e-100)
        covariance = (axes / curvature) @ axes.T
        step = covariance @ best.gradient
        if (decrement := best.gradient @ step) < 1e-2:
            # Under separation the flattest direction keeps getting flatter as the fit improves.
            if curvature[0] < 1e-9 or curvature[0] < 1e-14 * curvature[-1]:
                break
            if curvature[0] > 0.8 * spread or decrement < 1e-4 * curvature[0] / len(problem.sample):
                return beta + step, None
            spread = curvature[0]
        step *= min(1.0, (5 + np.linalg.norm(beta)) / np.linalg.norm(step))
    return beta, covariance


def _separating(problem: Problem, beta: Floats, covariance: Floats) -> list[int]:
    """The columns whose coefficients are running away."""
    basis, spread = problem.fixed.basis, problem.sample.rows.fixed.std(axis=0)
    runaway = np.sqrt(np.abs(np.einsum("ja,ab,jb->j", basis, covariance, basis))) * spread
    size = np.abs(basis @ beta) * spread * (runaway > 1e-2 * runaway.max())
    if not size.any():
        size = np.abs(basis @ beta)
    return np.flatnonzero(size >= 0.1 * size.max()).tolist()
