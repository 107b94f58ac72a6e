"""The short steps over which slopes are taken."""

from __future__ import annotations

import functools

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen.effects.cases import Cases
from limen.effects.contrasts import Contrast
from limen.effects.scenarios import Scenario
from limen.formula import parse_formula
from limen.formula.functions import plain_name
from limen.formula.tree import COMPARISONS

_JUMPS = {*COMPARISONS, "//", "%", "sign", "floor", "ceil", "round"}


def derivative(cases: Cases, name: str) -> Contrast:
    """A central difference, in steps small beside both the variable's spread and its size."""
    fit, x = cases.fit, cases.numbers(name)
    seen = x if cases.fitted or fit.design is None else Cases.of(fit, None).numbers(name)
    seen = seen[~np.isnan(seen)]
    spread = (float(seen.std()) or float(np.abs(seen).max()) or 1.0) if len(seen) else 1.0
    # A logarithm or a root bends ever faster towards zero.
    least = spread * (1e-7 if (seen > 0).all() else 1e-2)
    step = np.maximum(1e-4 * np.clip(np.abs(x), least, spread), 1e-12 * np.abs(x))
    if (seen >= 0).all() and (near := np.flatnonzero((x > 0) & (x < least))).size:
        ends = _columns(cases, name, 0 * x, near) + _columns(cases, name, -x, near)
        near = near[(np.isnan(ends) > np.isnan(_columns(cases, name, x, near))).any(axis=1)]
        step[near] = 1e-4 * x[near]  # the formula ends at zero, so no step is too small
    if _may_jump(fit.formula, name):
        step = _clear_of_jumps(cases, name, x, step)
    low, high = x - step, x + step
    width = high - low
    return Contrast(name, "dY/dX", *(Scenario(name, end, width=width) for end in (low, high)))


def _may_jump(text: str, name: str) -> bool:
    formula = parse_formula(text)
    terms = [*formula.fixed, formula.offsets, *(t for part in formula.random for t in part.values)]
    return any(
        _JUMPS & set(node.value if node.kind == "chain" else [plain_name(node)])
        and any(inner.kind == "column" and inner.value == name for inner in node.walk())
        for term in terms
        for factor in term
        for node in factor.walk()
        if node.kind in ("chain", "call")
    )


def _clear_of_jumps(cases: Cases, name: str, x: Floats, step: Floats) -> Floats:
    """Shorten a step that straddles a jump. A row that sits on one has no slope."""
    columns = functools.partial(_columns, cases, name)
    long, short = (np.abs(columns(x + h) - columns(x - h)) for h in (step, 1e-4 * step))
    rounding = 1e-10 * np.abs(columns(x))
    straddles = (long > 1.1e4 * short + rounding).any(axis=1)
    sits = (short > 0.5 * long + rounding).any(axis=1)
    return np.where(sits, np.nan, np.where(straddles, 1e-4 * step, step))


def _columns(cases: Cases, name: str, values: Floats, part: slice | Ints = slice(None)) -> Floats:
    """Every number of the design that a variable may change."""
    rows = Scenario(name, values).recode(cases, part)[0]
    return np.column_stack([rows.fixed, rows.offset, *(term.values for term in rows.terms)])
