"""Refit with extra columns, for likelihood-ratio tests, or Wald tests under a sampling design."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, chdtri, fdtrc

from limen._numerics.arrays import Bools, Floats
from limen._numerics.whitening import whiten
from limen.diagnostics.significance import LEVEL, DoesNotApply
from limen.errors import IdentificationError, LimenError
from limen.estimation.estimate import Estimate
from limen.estimation.maximum_likelihood import refit
from limen.estimation.sandwich import clusterings, sandwich
from limen.families.ordered import Ordered
from limen.formula import Sample
from limen.integration.clusters import rescaled
from limen.integration.integrator import Integrator
from limen.integration.problem import Problem
from limen.model.specification import Model
from limen.results.fit import Fit

_ONE_STEP_ROWS = 20_000  # above which a refit is slow enough to try one Newton step first
_LARGE_CURVATURE = 10.0  # in working coordinates; by judgement, enough for one step to suffice


@dataclass(frozen=True)
class Extension:
    """Twice the gain in log-likelihood, and all the parameters, with the new coefficients after
    the old; `added` of them are estimable. Under a sampling design, the statistic is the chi-square
    with the Wald test's p-value, and `df` is the design's."""

    statistic: float
    added: int
    parameters: Floats
    std_errors: Floats
    df: float = math.inf

    @classmethod
    def of(
        cls, statistic: float, added: int, problem: Problem, theta: Floats, root: Floats
    ) -> Extension:
        errors = np.linalg.norm(problem.jacobian(theta) @ root, axis=1)
        return cls(statistic, added, problem.reported(theta), errors)

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.added, self.statistic))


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


class ByThreshold(NamedTuple):
    """Columns whose effects differ between thresholds, by any combination of `patterns`."""

    columns: Floats
    patterns: Floats  # a row for each threshold


def extend(fit: Fit, columns: Floats, varying: ByThreshold | None = None) -> Extension:
    """Maximise the likelihood again, from the estimates, with more fixed columns.

    After them come the `varying` ones, with a coefficient at each threshold. A category that some
    level never has leaves those without a maximum, and the score test then stands in.
    """
    sample, model = rescaled(fit.require_design().sample), fit.model
    designed = sample.is_survey or bool(sample.units)
    if fit.info.imported or not fit.converged:
        raise DoesNotApply("The estimates are not known to be at the likelihood's maximum.")
    base = fit.require_estimate()
    rows = replace(sample.rows, fixed=np.hstack([sample.rows.fixed, columns]))
    if varying is None:
        problem = Problem.of(replace(sample, rows=rows), model.family, model.terms)
    else:
        problem = _with_varying(replace(sample, rows=rows), model, varying)
        columns = np.hstack([columns, varying.columns.repeat(len(varying.patterns), axis=1)])
    if not (added := problem.rank - base.problem.rank):
        raise DoesNotApply("The model already has all that it would add.")
    coefficients = np.append(fit.parameters[: model.n_coefficients], 0 * columns[0])
    start = np.append(problem.fixed.inverse @ coefficients, base.theta[base.problem.rank :])
    penalty = fit.settings.penalty and fit.settings.penalty.with_columns(
        columns, sample.outcome_weights
    )
    objective = replace(fit.settings, penalty=penalty).objective(problem)
    plain, near = problem.normal and not penalty and not designed, None
    if plain and len(sample) > _ONE_STEP_ROWS and not base.held.any():
        near = _one_step(objective.integrator, start, added, base.held[:0], _LARGE_CURVATURE)
    if near and near.p_value >= 2 * LEVEL:  # too near the maximum to be flagged
        return near
    try:
        found = refit(objective, start)
    except IdentificationError:
        found = None
    if found is None or not found.converged:
        if plain and varying is not None:
            held, fresh = base.held[base.problem.rank :], fit.settings.objective(problem)
            if near := _one_step(fresh.integrator, start, added, held, 0.0):
                return near
        raise DoesNotApply("The data cannot determine the larger model that it compares with.")
    if designed:
        return _wald(found, added)
    gain = max(found.height - base.height, 0.0)
    return Extension.of(2 * gain, added, problem, found.theta, found.root)


def _with_varying(sample: Sample, model: Model, varying: ByThreshold) -> Problem:
    """Add nominal columns, in working coordinates that move only along the patterns."""
    assert isinstance(model.family, Ordered)
    step, first = len(varying.patterns), sample.rows.fixed.shape[1]
    fixed = np.hstack([sample.rows.fixed, np.kron(varying.columns, np.eye(1, step))])
    sample = replace(sample, rows=replace(sample.rows, fixed=fixed))
    nominal = *model.family.nominal, *range(first, fixed.shape[1], step)
    family = replace(model.family, nominal=nominal)
    allowed = block_diag(np.eye(first), *[varying.patterns] * varying.columns.shape[1])
    own = whiten(family.informative_rows(sample).fixed @ allowed)
    basis, inverse = allowed @ own.basis, own.inverse @ np.linalg.pinv(allowed)
    whitening = replace(own, basis=basis, inverse=inverse, null=allowed @ own.null)
    return Problem(sample, family, whitening, ()).with_terms(model.terms)


def _wald(found: Estimate, added: int) -> Extension:
    """The adjusted Wald test of the new coefficients (Korn and Graubard 1990)."""
    problem = found.problem
    few = DoesNotApply("There are too few clusters for the number of covariates.")
    try:
        root, freedom = sandwich(found, clusterings(problem, True), corrected=True)
    except LimenError:
        raise few from None
    rows, values = (x[problem.rank - added : problem.rank] for x in (root, found.theta))
    df = float(freedom.of(rows).mean())
    if (left := df - added + 1) < 1:
        raise few
    statistic = float(np.sum(np.linalg.lstsq(rows, values, rcond=None)[0] ** 2))
    p_value = max(fdtrc(added, left, statistic * left / (df * added)), 1e-300)
    return replace(
        Extension.of(float(chdtri(added, p_value)), added, problem, found.theta, root), df=df
    )


def _one_step(
    integrator: Integrator, start: Floats, added: int, held: Bools, least: float
) -> Extension | None:
    """The score test and its Newton step, if the `least` curvature is passed in every direction.
    `held` marks the random terms' parameters that stay on their boundary."""
    evaluation, problem = integrator.evaluate(start), integrator.problem
    free = np.delete(np.eye(len(start)), problem.rank + np.flatnonzero(held), axis=1)
    curvature, axes = np.linalg.eigh(-free.T @ evaluation.hessian @ free)
    if not curvature[0] > least:
        return None
    root, new = free @ axes / np.sqrt(curvature), slice(problem.rank - added, problem.rank)
    step = root @ (evaluation.gradient @ root)
    statistic = float(step[new] @ np.linalg.solve(root[new] @ root[new].T, step[new]))
    return Extension.of(statistic, added, problem, start + step, root)
