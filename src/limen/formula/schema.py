"""What a formula learned from its training data, enough to code new rows the same way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints
from limen.data.columns import Column, Storage, missing, read_column, storage
from limen.data.columns import find_columns as find_columns
from limen.data.dates import refuse_packed_dates
from limen.data.labels import Labels
from limen.data.sample import RandomTerm, Rows, TermRows
from limen.errors import DataError
from limen.formula.evaluate import Memory, Table
from limen.formula.groups import Groups
from limen.formula.matrix import model_matrix
from limen.formula.parse import Formula, Role
from limen.formula.random_terms import RandomPart


@dataclass(frozen=True)
class Variable:
    """A column on the right of `~`.

    `levels` are a factor's values, in coding order. A column that only names groups is a
    factor without them: `Schema.levels` has its labels. `storage` is how the column is read;
    a factor such as `C(visit)` is read as numbers if `ar1(visit | id)` needs it so. `values` are
    the low and the high value of a column of numbers ("binary") or dates (in days) that has two.
    """

    kind: Literal["numeric", "binary", "factor", "date"]
    roles: tuple[Role, ...]
    levels: tuple[Any, ...] = ()
    storage: Storage = "number"
    values: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Schema:
    """A formula with its levels, transform state and groups. It holds no rows of data."""

    parsed: Formula = field(repr=False)
    response: str
    event: str | None
    coefficient_names: tuple[str, ...]
    random: tuple[RandomTerm, ...]
    variables: dict[str, Variable]
    memory: Memory = field(repr=False)
    groups: tuple[Groups, ...] = field(repr=False)
    has_groups: bool = True  # if not, only their number is known, and every group is unseen

    @property
    def formula(self) -> str:
        """The formula as it was written."""
        return self.parsed.text

    @property
    def label_columns(self) -> list[str]:
        """The variables that a file of new data must keep as text."""
        return [name for name, variable in self.variables.items() if variable.storage == "label"]

    def levels(self, term: int) -> tuple[str, ...]:
        """The labels of a random term's training groups, by code. A shared term has one, ''."""
        return self.groups[term].labels()

    def n_levels(self, term: int) -> int:
        """How many training groups a random term has."""
        return len(self.groups[term])

    def encode(self, newdata: pd.DataFrame) -> Rows:
        """Code new data as the training data were coded, one row for each.

        Values that are missing give NaN. Columns that serve only as groups, times or
        coordinates may be absent, since population averages do not need them.
        """
        formula = self.parsed
        table = Table(self.read(newdata), len(newdata), self.memory)
        return make_rows(formula, table, lambda i, part: self.groups[i].find(part.group, table))[0]

    def read(self, newdata: pd.DataFrame) -> dict[str, Column]:
        """Each variable's values in new data, read as in training."""
        formula = self.parsed
        needed = {m.node.value for m in formula.mentions if m.role in ("fixed", "offset", "slope")}
        found = find_columns(newdata, list(self.variables))
        formula.require(needed, found if needed <= found.keys() else newdata.columns)
        n = len(newdata)
        return {
            name: read_as(name, found.get(name), variable.storage, n)
            for name, variable in self.variables.items()
        }


def make_rows(
    formula: Formula, table: Table, code_groups: Callable[[int, RandomPart], Ints]
) -> tuple[Rows, list[tuple[str, ...]]]:
    """The right side of a formula, with the names of its fixed columns and each term's effects."""
    fixed, coefficient_names = model_matrix(formula.fixed, table)
    offset = np.zeros(table.n_rows)
    for node in formula.offsets:
        offset += table.numbers(node)
    terms, names = [], [coefficient_names]
    for i, part in enumerate(formula.random):
        if part.term.kind != "grouped":
            for (axis,) in part.values:
                numbers = table.numbers(axis)  # refuses a basis or a factor
                if table.training and axis.kind == "column":
                    refuse_packed_dates(axis.name, numbers)
        values, effects = model_matrix(part.values, table)
        if part.term.lonlat:
            _require_degrees(values, effects, table)
        codes = code_groups(i, part) if part.group else np.zeros(table.n_rows, dtype=np.int64)
        terms.append(TermRows(codes, values))
        names.append(effects)
    return Rows(fixed, offset, tuple(terms)), names


def _require_degrees(values: Floats, names: tuple[str, ...], table: Table) -> None:
    for j, (what, low, high) in enumerate([("longitude", -180, 360), ("latitude", -90, 90)]):
        outside = (values[:, j] < low) | (values[:, j] > high)
        if outside.any():
            row = outside.argmax()
            raise DataError(
                f"{names[j]!r} is {values[row, j]:g} in row {table.row(row)}, but a {what} lies "
                f"between {low} and {high}. lonlat=True takes longitude, then latitude, in degrees."
            )


def read_as(name: str, column: pd.Series | None, wanted: Storage, n_rows: int) -> Column:
    """A column of new data, stored as the training column was; all missing if it is absent."""
    if column is None:
        if wanted == "label":
            return Labels(np.full(n_rows, -1), np.empty(0, dtype=np.int64))
        return np.full(n_rows, np.nan)
    values = read_column(name, column, "label" if wanted == "label" else "number")
    if storage(values) != wanted and n_rows and ((m := missing(values)) is None or not m.all()):
        raise DataError(
            f"Column {name!r} holds {storage(values)}s, but the model was fitted to {wanted}s."
        )
    return values
