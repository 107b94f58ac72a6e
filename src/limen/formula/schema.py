"""What a formula learned from its training data, enough to code new rows the same way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints
from limen.data.columns import Column, Storage, missing, read_column, storage
from limen.data.columns import find_columns as find_columns
from limen.data.dates import days
from limen.data.labels import Labels, label_text, texts
from limen.data.sample import RandomTerm, Rows, TermRows
from limen.errors import DataError
from limen.families import Binomial, Family, Link, Ordered
from limen.formula.evaluate import Evaluator, Learned
from limen.formula.factors import subject
from limen.formula.limits import require_room
from limen.formula.matrix import model_matrix
from limen.formula.parse import Formula, Role
from limen.formula.random_terms import Groups, RandomPart, group_column
from limen.io.request import Form

_NOMINAL = "nominal()"  # under which the number of its columns is learnt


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
    learned: Learned = field(repr=False)
    groups: tuple[Groups, ...] = field(repr=False)
    has_groups: bool = True  # if not, only their number is known, and every group is unseen
    by_code: bool = False  # fitted by 0.2, which took ids and most times as a file's stored numbers

    @property
    def formula(self) -> str:
        """The formula as it was written."""
        return self.parsed.text

    @property
    def label_columns(self) -> list[str]:
        """The variables that a file of new data must keep as text."""
        return [name for name, variable in self.variables.items() if variable.storage == "label"]

    @property
    def forms(self) -> dict[str, Form]:
        """What each variable's values are known by, so that a labelled file is read to match."""
        worded = {n for n, v in self.variables.items() if v.levels and isinstance(v.levels[0], str)}
        for part, groups in zip(self.parsed.random, self.groups, strict=True):
            for node, levels in zip(part.group, groups.levels, strict=True):
                if levels.dtype == object:
                    worded.add(group_column(node).value)
        forms: dict[str, Form] = {}
        for name, v in self.variables.items():
            stored = v.storage == "number" or (v.storage == "label" and "group" in v.roles)
            numeric: Form = "code" if self.by_code and stored else "number"
            forms[name] = "text" if name in worded else numeric
        return forms

    @property
    def categories(self) -> tuple[Any, ...]:
        """Those of an ordered response, from the lowest up; otherwise none."""
        response = self.parsed.response
        return (
            tuple(self.learned.levels[response.text].tolist()) if response.calls("ordered") else ()
        )

    def family(self, link: Link) -> Family:
        """The family that the response asks for."""
        if not self.categories:
            return Binomial(link)
        step, p = len(self.categories) - 1, len(self.coefficient_names)
        nominal = range(p - step * self.learned.transforms[_NOMINAL]["columns"], p, step)
        return Ordered(link, tuple(map(label_text, self.categories)), tuple(nominal))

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
        evaluator = Evaluator(self.read(newdata), len(newdata), self.learned)
        return make_rows(
            formula, evaluator, lambda i, part: self.groups[i].find(part.group, evaluator)
        )[0]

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
    formula: Formula, evaluator: Evaluator, code_groups: Callable[[int, RandomPart], Ints]
) -> tuple[Rows, list[tuple[str, ...]]]:
    """The right side of a formula, with the names of its fixed columns and each term's effects."""
    fixed, coefficient_names = model_matrix(formula.fixed, evaluator)
    if formula.response.calls("ordered"):
        fixed, coefficient_names = _with_thresholds(formula, evaluator, fixed, coefficient_names)
    offset = np.zeros(evaluator.n_rows)
    for node in formula.offsets:
        offset += evaluator.numbers(node)
    terms, names = [], [coefficient_names]
    for i, part in enumerate(formula.random):
        values, effects = part.matrix(evaluator)
        codes = code_groups(i, part) if part.group else np.zeros(evaluator.n_rows, dtype=np.int64)
        terms.append(TermRows(codes, values))
        names.append(effects)
    return Rows(fixed, offset, tuple(terms)), names


def _with_thresholds(
    formula: Formula, evaluator: Evaluator, fixed: Floats, names: tuple[str, ...]
) -> tuple[Floats, tuple[str, ...]]:
    """A column for each threshold in place of the intercept's, and last, as many for each nominal
    column. The rows stand at the first threshold, so the other columns are zero."""
    cuts = [f"{a}|{b}" for a, b in pairwise(texts(evaluator.learned.levels[formula.response.text]))]
    freed = model_matrix(((), *formula.nominal), evaluator)[1][1:]
    common = [j for j, name in enumerate(names) if j and name not in freed]
    titles = (*cuts, *(names[j] for j in common), *(f"{n}[{cut}]" for n in freed for cut in cuts))
    require_room(len(fixed), len(titles), formula.response.text)
    wide, last = np.zeros((len(fixed), len(titles)), order="F"), len(cuts) + len(common)
    wide[:, 0], wide[:, len(cuts) : last] = -1.0, fixed[:, common]
    wide[:, last :: len(cuts)] = fixed[:, [names.index(name) for name in freed]]
    evaluator.learned.transforms.setdefault(_NOMINAL, {"columns": len(freed)})
    return wide, titles


def describe_variables(formula: Formula, evaluator: Evaluator) -> dict[str, Variable]:
    """A description of each column on the right of `~`, after training."""
    coded = {}
    for terms in (formula.fixed, *(part.values for part in formula.random)):
        for factor in (factor for term in terms for factor in term):
            inner = subject(factor)
            if inner.kind == "column" and factor.text in evaluator.learned.levels:
                coded[inner.value] = evaluator.learned.levels[factor.text]

    variables = {}
    for name in formula.uses(response=False):
        values, roles = evaluator.columns[name], formula.roles(name)
        kind: Any = "factor"
        levels, pair = coded.get(name), tuple[float, ...]()
        if isinstance(values, Labels):
            levels = values.levels if levels is None and roles != ("group",) else levels
        elif levels is None:
            pair = _two_values(values)
            kind = "date" if storage(values) == "date" else "binary" if pair else "numeric"
        listed = () if levels is None else tuple(levels.tolist())
        variables[name] = Variable(kind, roles, listed, storage(values), pair)
    return variables


def _two_values(column: Any) -> tuple[float, ...]:
    if len(np.unique(column[:50])) > 2:  # the first rows settle it for nearly every other column
        return ()
    ends = np.array([column.min(), column.max()])
    if not np.all((column == ends[0]) | (column == ends[1])):
        return ()
    low, high = (days(ends) if ends.dtype.kind == "M" else ends.astype(float)).tolist()
    if low < high:
        return low, high
    return (0.0, 1.0) if low in (0, 1) else ()  # an indicator that these rows never switch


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
