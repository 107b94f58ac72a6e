"""Refuse random terms that the data cannot inform, before any fitting."""

import math
from itertools import combinations

import numpy as np

from limen._numerics.arrays import Floats, distinct, nests_within
from limen.errors import IdentificationError
from limen.formula import TermRows
from limen.integration.chart import Chart
from limen.integration.problem import Problem
from limen.terms import Grouped

LARGEST_SD = 40.0  # in standard deviations of the link's error; half of it for series and fields


def check_terms(problem: Problem) -> None:
    """Raise if a term's variance is not identified, or has no finite maximum."""
    sample = problem.sample
    weights = 1.0 if sample.weights is None else sample.weights
    all_trials, all_events = sample.trials * weights, sample.successes * weights
    for t, (chart, rows) in enumerate(zip(problem.charts, sample.rows.terms, strict=True)):
        term, label = chart.term, chart.term.label
        trials, events = np.bincount(rows.codes, all_trials), np.bincount(rows.codes, all_events)
        groups = np.count_nonzero(trials)
        if not isinstance(term, Grouped):
            if len(problem.nodes(t)) == groups:
                where = "each group has" if groups > 1 else "the data have"
                raise IdentificationError(
                    f"In {label}, {where} only one distinct {', '.join(term.spec.effects)}, so "
                    f"its {term.parameters[-1].kind} is not identified. Use a random intercept "
                    "instead, or remove the term."
                )
        elif groups < 2:
            raise IdentificationError(
                f"{label!r} has only one level, so its variance is not identified. Remove the term."
            )
        if (np.bincount(rows.codes, sample.trials) <= 1).all() and trials.max() <= 1:
            raise IdentificationError(
                f"Each level of {label!r} has one yes/no outcome, so its variance is not "
                "identified. Remove the term, or group by a column whose values repeat."
            )
        if "Intercept" in term.effects and ((events == 0) | (events >= trials)).all():
            raise IdentificationError(
                f"The outcome never varies within a level of {label!r}, so its variance has no "
                "finite maximum. Keep one row for each level and fit without this term."
            )
        if len(term.effects) > 1:
            _check_effects(chart, rows)
    for a, b in combinations(range(len(problem.charts)), 2):
        if _interchangeable(problem, a, b):
            raise indistinguishable([problem.charts[a].term.label, problem.charts[b].term.label])


def _interchangeable(problem: Problem, a: int, b: int) -> bool:
    one, other = problem.charts[a].term, problem.charts[b].term
    here, there = problem.sample.rows.terms[a], problem.sample.rows.terms[b]
    if type(one) is not type(other) or not set(one.spec.effects) & set(other.spec.effects):
        return False
    if not isinstance(one, Grouped) and (one.spec.effects, one.spec.nu) != (
        other.spec.effects,
        other.spec.nu,
    ):
        return False
    return nests_within(here.codes, there.codes) and nests_within(there.codes, here.codes)


def indistinguishable(labels: list[str]) -> IdentificationError:
    """The error for terms whose variances trade off freely."""
    return IdentificationError(
        f"The terms {' and '.join(map(repr, labels))} cannot be told apart in these data: only "
        "their total variance is identified. Keep one of them."
    )


def largest_sd(problem: Problem, chart: Chart, largest: float = LARGEST_SD) -> float:
    """The working standard deviation beyond which a term counts as having run away."""
    return largest * math.sqrt(problem.link.error_variance) / (2 if chart.shape else 1)


def check_finite(problem: Problem, theta: Floats, largest: float = LARGEST_SD) -> None:
    """Raise once a standard deviation has run away."""
    # A series or field that outgrows the link's own error drags the other terms along with it.
    for chart in sorted(problem.charts, key=lambda chart: chart.shape is None):
        if (sd := np.abs(theta[chart.entries]).max()) > largest_sd(problem, chart, largest):
            raise IdentificationError(
                f"The variance of {chart.term.label!r} has no finite maximum: the likelihood has "
                f"not turned down by a standard deviation of {sd:.0f}, where this term and the "
                "covariates decide every outcome. Simplify or remove the term"
                + (", for instance to a random intercept." if chart.shape else ".")
            )


def _check_effects(chart: Chart, rows: TermRows) -> None:
    """Raise if different covariances of the effects give every group's rows the same covariance."""
    design, q = rows.values @ chart.basis, len(chart.basis)
    products = (np.bincount(rows.codes, a * b) for a in design.T for b in design.T)
    sums = np.array(list(products))
    sums /= np.linalg.norm(sums, axis=0) + 1e-300
    fourth = np.einsum("ag,bg->ab", sums, sums).reshape(q, q, q, q)
    a, b, c, d = chart.row[:, None], chart.column[:, None], chart.row, chart.column
    spectrum = np.linalg.eigvalsh(fourth[a, c, b, d] + fourth[a, d, b, c])
    if spectrum[0] < 1e-12 * spectrum[-1]:
        raise IdentificationError(
            f"The data do not identify the parameters of {chart.term.label!r}: its effects "
            f"({', '.join(chart.term.effects)}) vary too little within its levels. Give slopes "
            "only to columns that vary within a level, or write || for |."
        )


def check_cluster_weights(problem: Problem) -> None:
    """Raise unless cluster weights are constant within every group of every term."""
    weights = problem.sample.cluster_weights
    for chart, rows in zip(problem.charts, problem.sample.rows.terms, strict=True):
        if weights is not None and not nests_within(rows.codes, distinct(weights)[1]):
            raise IdentificationError(
                f"cluster_weights vary within a level of {chart.term.label!r}. Give one weight to "
                "each outermost cluster, or use weights= for weights on rows."
            )
