"""A model as a function of its reported parameters. It needs no data and no likelihood."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, distinct, nests_within
from limen.errors import DataError, LimenError, suggestion
from limen.families import Link
from limen.formula import Rows, Sample, Schema, parse_formula
from limen.formula.schema import find_columns
from limen.terms import Grouped, Term, make_term
from limen.terms.distributions import Distribution

_DOMAINS = {"sd": (0.0, 1e100, "be finite, from 0 up"), "range": (1e-300, np.inf, "be above 0")}


@dataclass(frozen=True, eq=False)
class Structure:
    """The parameter vector holds the coefficients, then each term's parameters, then those of
    the random intercept's `distribution` if that is not normal.

    An aliased coefficient is zero in it. The columns of `null` are the combinations of fixed
    columns that were zero in the data, and `enclosing[t]` lists the terms whose groups each hold
    whole groups of term `t`.
    """

    schema: Schema
    link: Link
    null: Floats
    enclosing: tuple[tuple[int, ...], ...]
    distribution: Distribution | None = None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(map(make_term, self.schema.random))

    @property
    def n_coefficients(self) -> int:
        return len(self.schema.coefficient_names)

    @property
    def aliased(self) -> list[int]:
        """The coefficients that are not estimable: each is the last in a column of `null`."""
        return [int(np.flatnonzero(column)[-1]) for column in self.null.T]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each term's parameters are."""
        ends = np.cumsum([self.n_coefficients, *(len(term.parameters) for term in self.terms)])
        return tuple(map(slice, ends[:-1].tolist(), ends[1:].tolist()))

    @property
    def names(self) -> list[str]:
        """A name for each parameter."""
        random = [f"{p.kind}({t.label}: {p.effect})" for t in self.terms for p in t.parameters]
        if self.distribution:
            label = self.terms[0].label
            random += [f"{p.kind}({label}: {p.effect})" for p in self.distribution.parameters]
        return [*self.schema.coefficient_names, *random]

    def check(self, parameters: Floats) -> None:
        """Refuse parameters that describe no model."""
        for name, value in zip(self.schema.coefficient_names, parameters, strict=False):
            if not np.isfinite(value):
                raise LimenError(f"The coefficient {name!r} is {value}; it must be finite.")
        for term, span in zip(self.terms, self.spans, strict=True):
            values, q = parameters[span], len(term.effects)
            for name, own, value in zip(self.names[span], term.parameters, values, strict=True):
                low, high, rule = _DOMAINS.get(own.kind, (-1.0, 1.0, "lie between -1 and 1"))
                if not low <= value <= high:
                    raise LimenError(f"{name} is {value:g}; it must {rule}.")
            if q > 2 and len(values) > q:
                matrix = np.eye(q)
                matrix.T[np.triu_indices(q, 1)] = values[q:]
                live = values[:q] > 0
                if live.any() and np.linalg.eigvalsh(matrix[live][:, live])[0] < -1e-6:
                    raise LimenError(
                        f"No effects can have the correlations given for {term.label}. Check "
                        "their order, and copy them with more digits."
                    )

    def find_terms(self, given: str | Iterable[str] | None) -> list[int]:
        """The positions of the terms with these labels; all of them for None."""
        if given is None:
            return list(range(len(self.terms)))
        chosen: set[int] = set()
        for name in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
            plain = "".join(str(name).split())
            for spelling in (
                lambda term: term.label,
                lambda term: term.spec.group[-1] if term.spec.kind == "grouped" else term.spec.kind,
            ):
                found = {
                    t
                    for t, term in enumerate(self.terms)
                    if "".join(spelling(term).split()) == plain
                }
                if found:
                    break
            else:
                labels = [term.label for term in self.terms]
                hint = suggestion(name, labels) if labels else "The model has none."
                raise LimenError(f"given= names {name!r}, which is not a random term. {hint}")
            chosen |= found
        return sorted(chosen)

    def require_places(self, newdata: pd.DataFrame, terms: Iterable[int]) -> None:
        """Refuse rows that none of these terms can locate: they would pass for unseen groups."""
        absent, parts = [], parse_formula(self.schema.formula).random
        for t in terms:
            lacking = [name for name in parts[t].places if not find_columns(newdata, [name])]
            if not lacking:
                return
            absent.append(lacking[0])
        if absent:
            raise DataError(
                f'target="specific" needs the column {absent[0]!r}, which the new data lack. Add '
                'it, or use target="population" for a new group, place or time.'
            )

    def predictor(self, parameters: Floats, rows: Rows) -> Floats:
        """`eta` for each row; NaN where a value is missing or the data did not determine it."""
        eta = np.einsum("np,p->n", rows.fixed, parameters[: self.n_coefficients]) + rows.offset
        for column in self.null.T:
            size = np.abs(rows.fixed) @ np.abs(column)
            eta[np.abs(rows.fixed @ column) > 1e-8 * (size + np.abs(column).max())] = np.nan
        return eta

    def variance(
        self, parameters: Floats, rows: Rows, terms: Iterable[int] | None = None
    ) -> Floats:
        """Each row's variance from all terms, or from those chosen."""
        total = np.zeros(len(rows))
        for t in range(len(self.terms)) if terms is None else terms:
            total += self.terms[t].variance(parameters[self.spans[t]], rows.terms[t])
        return total

    def covariance(self, parameters: Floats, rows: Rows, others: Rows) -> Floats:
        """The covariance of the random terms' sum, row against row."""
        total = np.zeros(len(rows))
        for term, span, here, there in zip(
            self.terms, self.spans, rows.terms, others.terms, strict=True
        ):
            total += term.covariance(parameters[span], here, there)
        return total


def enclosing_terms(terms: tuple[Term, ...], sample: Sample) -> tuple[tuple[int, ...], ...]:
    """For each term, the other terms on which two rows agree whenever they agree on this one."""
    rows = sample.rows.terms
    if len(terms) < 2:
        return ((),) * len(terms)
    keys = [
        r.codes if isinstance(term, Grouped) else distinct(r.codes, *r.values.T)[1]
        for term, r in zip(terms, rows, strict=True)
    ]
    return tuple(
        tuple(s for s, outer in enumerate(keys) if s != t and nests_within(inner, outer))
        for t, inner in enumerate(keys)
    )
