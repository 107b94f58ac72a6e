"""The rows as they would be with one variable changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen.effects.cases import Cases
from limen.formula import Rows, parse_formula
from limen.formula.algebra import Term
from limen.formula.evaluate import Table
from limen.formula.parse import Formula
from limen.formula.schema import make_rows
from limen.terms import Grouped


@dataclass(frozen=True, eq=False)
class Scenario:
    """A variable with a new value for each row, or one `constant` value for all.

    At either end of a slope, each row's probability is divided by its `width`.
    """

    name: str | None = None
    values: Any = None
    constant: bool = False
    width: Floats | None = None

    def rows(self, cases: Cases, part: slice | Ints) -> Rows:
        """Some rows, with a design of their own."""
        return next(in_turn(cases, [self], part))

    def recode(self, cases: Cases, part: slice | Ints) -> tuple[Rows, tuple[str, ...]]:
        """The rows with only those fixed columns that may change, and the columns' names."""
        assert self.name is not None
        schema, n = cases.fit.structure.schema, len(cases.rows.offset[part])
        formula, needed = _involving(schema.formula, self.name)
        columns: dict[str, Any] = {name: cases.variable(name)[part] for name in needed}  # type: ignore[index]
        columns[self.name] = self.values[np.zeros(n, dtype=np.int64) if self.constant else part]
        table = Table(columns, n, schema.memory)
        rows, names = make_rows(formula, table, lambda t, _: cases.rows.terms[t].codes[part])
        return rows, names[0]

    def per_width(self, weights: Floats, part: slice | Ints) -> Floats:
        return weights if self.width is None else weights / self.width[part]


OBSERVED = Scenario()


def in_turn(cases: Cases, scenarios: Iterable[Scenario], part: slice | Ints) -> Iterator[Rows]:
    """Some rows under each scenario. They share one design, which the next overwrites.

    Each row keeps its own groups, and its time and place in a process.
    """
    base, structure = cases.rows[part], cases.fit.structure
    fixed, changed = None, list[int]()
    for scenario in scenarios:
        if scenario.name is None:
            yield base
            continue
        rows, names = scenario.recode(cases, part)
        fixed = base.fixed.copy(order="F") if fixed is None else fixed
        restored, changed = changed, list(map(structure.schema.coefficient_names.index, names))
        for j in set(restored) - set(changed):
            fixed[:, j] = base.fixed[:, j]
        for j, column in zip(changed, rows.fixed.T, strict=True):
            fixed[:, j] = column
        sides = zip(structure.terms, rows.terms, base.terms, strict=True)
        terms = tuple(new if isinstance(term, Grouped) else old for term, new, old in sides)
        yield Rows(fixed, rows.offset, terms)


@lru_cache(maxsize=1024)
def _involving(text: str, name: str) -> tuple[Formula, frozenset[str]]:
    """The formula less the fixed terms that have nothing to do with a variable, and what other
    variables it needs.

    A term's coding depends on the terms that share its factors, and on the intercept. Without an
    intercept, any factor may have taken its place.
    """
    formula = parse_formula(text)
    if () in formula.fixed:
        uses, linked = [_variables(term) for term in formula.fixed], {name}
        while more := {v for used in uses if used & linked for v in used} - linked:
            linked |= more
        kept = (term for term, used in zip(formula.fixed, uses, strict=True) if used <= linked)
        formula = replace(formula, fixed=tuple(kept))
    terms = [*formula.fixed, formula.offsets, *(t for part in formula.random for t in part.values)]
    known = set(formula.columns)  # `np.pi` is spelt like a column
    return formula, frozenset(v for term in terms for v in _variables(term) & known) - {name}


def _variables(term: Term) -> set[str]:
    return {node.value for factor in term for node in factor.walk() if node.kind == "column"}
