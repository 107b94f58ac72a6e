"""Refit with extra columns, for likelihood-ratio tests, or Wald tests under a sampling design."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc

from limen._numerics.arrays import Floats
from limen._numerics.whitening import whiten
from limen.diagnostics.significance import LEVEL, DoesNotApply
from limen.errors import IdentificationError, LimenError
from limen.estimation.estimate import Estimate
from limen.estimation.maximum_likelihood import refit
from limen.estimation.sandwich import clusterings, sandwich
from limen.integration.clusters import rescaled
from limen.integration.integrator import Integrator
from limen.integration.problem import Problem
from limen.results.fit import Fit

_ONE_STEP_ROWS = 20_000  # above which a refit is slow enough to try one Newton step first


@dataclass(frozen=True)
class Extension:
    """Twice the gain in log-likelihood, and all the parameters, with the new coefficients after
    the old. Under a sampling design, the statistic is the chi-square with the Wald test's
    p-value, and `df` is the design's."""

    statistic: float
    parameters: Floats
    std_errors: Floats
    df: float = math.inf

    @classmethod
    def of(cls, statistic: float, problem: Problem, theta: Floats, root: Floats) -> Extension:
        errors = np.linalg.norm(problem.jacobian(theta) @ root, axis=1)
        return cls(statistic, problem.reported(theta), errors)


def new_columns(fixed: Floats, columns: Floats) -> list[int]:
    """Those columns that add something to the design and to the columns before them."""
    # In the coordinates of their own span, the columns are as short as they are few.
    p, both = fixed.shape[1], whiten(np.hstack([fixed, columns]))
    basis = np.eye(len(both.inverse))[:, : p - sum(j < p for j in both.aliased)]
    kept = []
    for j, column in enumerate(both.inverse[:, p:].T):
        rest = column - basis @ (column @ basis)
        if (length := np.linalg.norm(rest)) > 1e-5 * np.linalg.norm(column):
            basis = np.column_stack([basis, rest / length])
            kept.append(j)
    return kept


def extend(fit: Fit, columns: Floats) -> Extension:
    """Maximise the likelihood again, from the estimates, with more fixed columns."""
    sample, model = rescaled(fit.require_design().sample), fit.model
    designed = sample.is_survey or bool(sample.units)
    if fit.info.imported or not fit.converged:
        raise DoesNotApply("The estimates are not known to be at the likelihood's maximum.")
    base = fit.require_estimate()
    rows = replace(sample.rows, fixed=np.hstack([sample.rows.fixed, columns]))
    problem = Problem.of(replace(sample, rows=rows), model.family, model.terms)
    coefficients = np.append(fit.parameters[: model.n_coefficients], 0 * columns[0])
    start = np.append(problem.fixed.inverse @ coefficients, base.theta[base.problem.rank :])
    penalty = fit.settings.penalty and fit.settings.penalty.with_columns(
        columns, sample.outcome_weights
    )
    objective = replace(fit.settings, penalty=penalty).objective(problem)
    plain = problem.normal and not penalty and not base.held.any() and len(sample) > _ONE_STEP_ROWS
    if (
        plain
        and not designed
        and (near := _one_step(objective.integrator, start, columns.shape[1]))
    ):
        return near
    try:
        found = refit(objective, start)
    except IdentificationError:
        found = None
    if found is None or not found.converged:
        raise DoesNotApply("The data cannot determine the larger model that it compares with.")
    if designed:
        return _wald(found, model.n_coefficients, columns.shape[1])
    return Extension.of(2 * max(found.height - base.height, 0.0), problem, found.theta, found.root)


def _wald(found: Estimate, first: int, added: int) -> Extension:
    """The adjusted Wald test of the new coefficients (Korn and Graubard 1990)."""
    problem, new = found.problem, slice(first, first + added)
    few = DoesNotApply("There are too few clusters for the number of covariates.")
    try:
        root, freedom = sandwich(found, clusterings(problem, True), corrected=True)
    except LimenError:
        raise few from None
    rows, values = (problem.jacobian(found.theta) @ root)[new], problem.reported(found.theta)[new]
    df = float(freedom.of(rows).mean())
    if (left := df - added + 1) < 1:
        raise few
    statistic = float(np.sum(np.linalg.lstsq(rows, values, rcond=None)[0] ** 2))
    p_value = max(fdtrc(added, left, statistic * left / (df * added)), 1e-300)
    return replace(Extension.of(float(chdtri(added, p_value)), problem, found.theta, root), df=df)


def _one_step(integrator: Integrator, start: Floats, added: int) -> Extension | None:
    """In a large sample, one Newton step reaches a maximum that is too near to be flagged."""
    evaluation, problem = integrator.evaluate(start), integrator.problem
    curvature, axes = np.linalg.eigh(-evaluation.hessian)
    if not curvature[0] > 10:
        return None
    root, new = axes / np.sqrt(curvature), slice(problem.rank - added, problem.rank)
    step = root @ (evaluation.gradient @ root)
    statistic = float(step[new] @ np.linalg.solve(root[new] @ root[new].T, step[new]))
    if chdtrc(added, statistic) < 2 * LEVEL:
        return None
    return Extension.of(statistic, problem, start + step, root)
