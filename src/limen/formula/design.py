"""From a formula and a frame to the numbers that a model is fitted to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Ints
from limen.data.columns import Column, find_columns, read_column, without_markers
from limen.data.labels import Labels, require_distinct
from limen.data.sample import Rows, Sample
from limen.errors import DataError, require_choice
from limen.formula.evaluate import Memory, Table
from limen.formula.groups import Groups, learn_groups
from limen.formula.parse import Formula, parse_formula
from limen.formula.random_terms import RandomPart, group_column
from limen.formula.response import binary_outcomes, binomial_counts, require_both_outcomes
from limen.formula.schema import Schema, make_rows
from limen.formula.selection import complete_rows, read_weights, select
from limen.formula.variables import describe_variables

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


@dataclass(frozen=True, eq=False)
class Design:
    """A formula applied to data.

    `kept` has the position in the input of each row of `sample` and `data`, and `dropped` the
    number of missing values in each column that had any. `columns` are the used ones, as read.
    """

    schema: Schema
    sample: Sample = field(repr=False)
    kept: Ints = field(repr=False)
    n_input: int
    dropped: dict[str, int]
    columns: dict[str, Column | pd.Series] = field(repr=False)
    source: pd.DataFrame | None = field(default=None, repr=False)  # the input; never saved

    @cached_property
    def data(self) -> pd.DataFrame:
        """The used columns of the kept rows, as the model sees them, indexed from 0."""
        return as_frame(self.schema, self.columns, len(self.kept))


def as_frame(schema: Schema, columns: dict[str, Column | pd.Series], n_rows: int) -> pd.DataFrame:
    """A design's columns as a frame that would be read in the same way again."""
    uses = schema.parsed.uses()
    frame: dict[str, Any] = {}
    for name, values in columns.items():
        if isinstance(values, pd.Series):
            frame[name] = values.reset_index(drop=True)
        elif not isinstance(values, Labels):
            frame[name] = values.copy()
        elif values.declared or values.levels.dtype == object or uses[name] != "label":
            frame[name] = pd.Categorical.from_codes(values.codes, pd.Index(values.levels))
        else:
            frame[name] = values.levels[values.codes]
    return pd.DataFrame(frame, index=pd.RangeIndex(n_rows), copy=False)


def build_design(
    formula: str,
    data: pd.DataFrame,
    *,
    event: object = None,
    weights: Any = None,
    cluster_weights: Any = None,
    weight_type: str | None = None,
    response: bool | None = True,
) -> Design:
    """Apply a formula to a frame.

    Parameters
    ----------
    formula : str
    data : DataFrame
    event : optional
        The value of a binary response that counts as 1.
    weights, cluster_weights : str or array, optional
        A column's name, or one value for each row. Rows with a weight of zero are left out.
    weight_type : {"frequency", "sampling"}, optional
        Whether the weights count copies, or are inverse probabilities of selection.
    response : bool or None
        If false, the response is not read, and the successes are NaN. If None, it is read if the
        data have it.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0, 1, 1, 0], "arm": list("abab"), "id": [7, 7, 9, 9]})
    >>> design = build_design("y ~ arm + (1 | id)", data)
    >>> design.schema.coefficient_names, design.schema.levels(0)
    (('Intercept', 'arm[T.b]'), ('7', '9'))
    """
    parsed = parse_formula(formula)
    outcome, counted = parsed.response, parsed.response.calls("cbind")
    if counted and event is not None:
        raise DataError("event= is for a yes/no response. In cbind(), the events come first.")
    if response is None:
        response = _has_response(parsed, data)
    uses = parsed.uses(response=response)
    found = find_columns(data, list(uses))
    parsed.require(uses, found if len(found) == len(uses) else data.columns)
    if not len(data):
        raise DataError("The data have no rows.")

    columns = {name: read_column(name, found[name], use) for name, use in uses.items()}
    if isinstance(labels := columns.get(outcome.value), Labels) and outcome.kind == "column":
        columns[outcome.value] = without_markers(labels)
    given = {"weights": weights, "cluster_weights": cluster_weights}
    named = {key: read_weights(key, w, data) for key, w in given.items() if w is not None}
    if weight_type is not None:
        require_choice("weight_type", weight_type, ["frequency", "sampling"])
    for name, values in named.values() if weight_type == "frequency" else ():
        if (fractional := values % 1 > 0).any():
            row = fractional.argmax()
            raise DataError(
                f"The weight {name!r} is {values[row]:.15g} in row {row + 1}, but frequency "
                'weights count whole copies. For survey weights, give weight_type="sampling".'
            )
    keep, dropped = complete_rows({**dict(named.values()), **columns}, len(data))
    for _, values in named.values():
        keep &= values > 0
    table = _training_table(columns, keep)

    event_text = None if event is None else str(event)
    if not response:
        successes, trials = np.full(table.n_rows, np.nan), np.ones(table.n_rows)
    elif counted:
        successes, trials = binomial_counts(outcome, table)
        if not trials.all():
            keep[keep] = tried = trials > 0
            table = _training_table(columns, keep)
            successes, trials = successes[tried], trials[tried]
        require_both_outcomes(outcome, successes, trials)
    else:
        successes, event_text = binary_outcomes(table.labels(outcome), outcome.name, event)
        trials = np.ones(table.n_rows)

    schema, rows = _train(parsed, table, event_text)
    kept_weights: dict[str, Any] = {key: values[keep] for key, (_, values) in named.items()}
    held = {name: _held(values, found[name]) for name, values in table.columns.items()}
    for key, (name, _) in named.items():
        if isinstance(given[key], str):
            held.setdefault(name, kept_weights[key])
    sample = Sample(
        rows, successes, trials, **kept_weights, sampling=bool(named) and weight_type == "sampling"
    )
    assert table.kept is not None
    source = data.copy(deep=False) if _COPY_ON_WRITE else None
    return Design(schema, sample, table.kept, len(data), dropped, held, source)


def _has_response(formula: Formula, data: pd.DataFrame) -> bool:
    needed = list({m.node.value for m in formula.mentions if m.role == "response"})
    found = find_columns(data, needed)
    return len(found) == len(needed) and all(column.notna().any() for column in found.values())


def _training_table(columns: dict[str, Column], keep: Any) -> Table:
    kept = np.flatnonzero(keep)
    return Table(select(columns, keep), len(kept), Memory(), kept)


def _train(formula: Formula, table: Table, event: str | None) -> tuple[Schema, Rows]:
    groups = [Groups(())] * len(formula.random)
    checked: dict[str, Labels] = {}

    def learn(i: int, part: RandomPart) -> Ints:
        for name, node in zip(part.term.group, part.group, strict=True):
            if name not in checked:
                checked[name] = table.labels(group_column(node))
                require_distinct(name, checked[name], declared=node.kind == "call")
        groups[i], codes = learn_groups([checked[name] for name in part.term.group])
        return codes

    rows, (names, *effects) = make_rows(formula, table, learn)
    random = tuple(replace(p.term, effects=e) for p, e in zip(formula.random, effects, strict=True))
    variables = describe_variables(formula, table)
    response = formula.response.name
    schema = Schema(formula, response, event, names, random, variables, table.memory, tuple(groups))
    return schema, rows


def _held(values: Column, source: pd.Series) -> Column | pd.Series:
    """A column in a form that later edits of the user's frame cannot reach."""
    if isinstance(values, Labels):
        return values
    if _COPY_ON_WRITE and source.dtype == values.dtype and len(source) == len(values):
        return source  # while this is held, pandas copies the column before changing it
    return values if len(values) < len(source) else values.copy()
