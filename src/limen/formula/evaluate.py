"""Compute the expressions of a formula on a table, by walking their trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints
from limen.data.columns import Column
from limen.data.dates import days
from limen.data.labels import Labels, Levels, number_distinct, read_labels, texts
from limen.errors import DataError, suggestion
from limen.formula.contrasts import Factor, code_factor, find_level, learn_levels
from limen.formula.functions import (
    ELEMENTWISE,
    FACTORS,
    LEARNED,
    NAMED_NUMBERS,
    OPERATORS,
    SIGNS,
    literal,
    plain_name,
)
from limen.formula.transforms import Basis, transform
from limen.formula.tree import COMPARISONS, Node


@dataclass(frozen=True)
class Memory:
    """What the expressions learned from the training rows, by their standard spelling."""

    levels: dict[str, Levels] = field(default_factory=dict)
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Clean columns on which to evaluate. In training, `memory` is filled; later it is read."""

    columns: dict[str, Column]
    n_rows: int
    memory: Memory
    kept: Ints | None = None  # training only: where each row stands in the input

    @property
    def training(self) -> bool:
        return self.kept is not None

    def row(self, position: Any) -> int:
        """The number by which the user knows a row."""
        return int(position if self.kept is None else self.kept[position]) + 1

    def predictor(self, node: Node) -> Floats | Basis | Factor:
        """A factor of a term, as numbers, a basis or coded levels."""
        value = self._value(node)
        if isinstance(value, Basis):
            columns = {key: self._finite(node, column) for key, column in value.columns.items()}
            return Basis(columns, value.spans_intercept)
        if not isinstance(value, Labels):
            return self._finite(node, value)
        if self.training and node.text not in self.memory.levels:
            self.memory.levels[node.text] = learn_levels(node, value)
        return code_factor(node, value, self.memory.levels[node.text])

    def numbers(self, node: Node) -> Floats:
        """An expression as one number for each row. It may be a view of the user's data."""
        return self._finite(node, self._number(node))

    def labels(self, node: Node) -> Labels:
        """An expression as one label for each row."""
        if node.bare.kind == "column" and node.bare.value in self.columns:
            value: Any = self.columns[node.bare.value]
        else:
            value = self._value(node)
            if not isinstance(value, Labels):
                value = self._finite(node, self._single(node, value))
                if _is_logical(node):
                    codes = np.where(np.isnan(value), -1, value).astype(np.int64)
                    return Labels(codes, np.array([False, True])).compact()
        if isinstance(value, Labels):
            return value
        dates = value.dtype.kind == "M"
        return read_labels(node.name, pd.Series(value)) if dates else number_distinct(value)

    def _finite(self, node: Node, value: Any) -> Floats:
        values = np.broadcast_to(value, self.n_rows)
        if node.kind == "column":  # checked when it was read
            return values
        finite = np.isfinite(values)
        if finite.all():
            return values
        if not self.training:
            return np.where(finite, values, np.nan)
        position = finite.argmin()
        inputs = {
            f"{part.value} is {self._number(part)[position]:g}": None
            for part in node.walk()
            if part.kind == "column" and isinstance(self.columns.get(part.value), np.ndarray)
        }
        raise DataError(
            f"{node.text} is {'undefined' if np.isnan(values[position]) else 'infinite'} in row "
            f"{self.row(position)}{', where ' if inputs else ''}{' and '.join(inputs)}. "
            "Change the expression, or leave such rows out."
        )

    def _number(self, node: Node) -> Any:
        return self._single(node, self._value(node))

    def _single(self, node: Node, value: Any) -> Any:
        if isinstance(value, Labels | Basis):
            what = "a factor" if isinstance(value, Labels) else "several columns"
            raise node.error(f"{node.text} is {what}, but one column of numbers is needed here.")
        return value

    def _value(self, node: Node) -> Any:
        if node.kind == "column":
            if node.value in NAMED_NUMBERS:
                return np.float64(NAMED_NUMBERS[node.value])
            column = self.columns[node.value]
            if isinstance(column, Labels):
                return column
            return days(column) if column.dtype.kind == "M" else column.astype(float, copy=False)
        if node.kind == "constant":
            if isinstance(node.value, str):
                raise node.error("Text can only be compared with a column, as in I(g == 'a').")
            return np.float64(node.value)
        if node.kind == "bracket" or node.calls("I"):
            return self._value(node.args[0])
        if node.calls(*FACTORS):
            return self.labels(node.positional[0])
        if node.calls(*LEARNED):
            learned = None if self.training else self.memory.transforms[node.text]
            with np.errstate(all="ignore"):
                result, state = transform(node, self.numbers(node.positional[0]), learned)
            if self.training:
                self.memory.transforms[node.text] = state
            return result
        if node.joins("==", "!=") and (same := self._is_level(*node.args)) is not None:
            return same if node.value == ("==",) else 1 - same
        args = [self._number(arg) for arg in node.args]
        if node.kind == "call":
            return _apply(ELEMENTWISE[plain_name(node)][0], *args)
        if node.kind == "sign":
            return _apply(SIGNS[node.value], *args)
        result = args[0]
        for operator, arg in zip(node.value, args[1:], strict=True):
            result = _apply(OPERATORS[operator], result, arg)
        return result

    def _is_level(self, left: Node, right: Node) -> Floats | None:
        """`g == 'a'` as zeros and ones, or None if this compares numbers."""
        subject, level = (right, left.bare) if left.bare.kind == "constant" else (left, right.bare)
        if level.kind != "constant":
            return None
        if not isinstance(level.value, str) and not isinstance(self._value(subject), Labels):
            return None
        labels = self.labels(subject)
        position = find_level(level, labels.levels)
        if position < 0 and self.training:
            hint = suggestion(literal(level), texts(labels.levels))
            raise level.error(f"{subject.name} is never {level.text}. {hint}")
        return np.where(labels.codes < 0, np.nan, labels.codes == position)


def _apply(function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        result = function(*args)
    if result.dtype == bool or function is np.power:  # these would hide a missing value
        for arg in args:
            result = np.where(np.isnan(arg), np.nan, result)
    return result


def _is_logical(node: Node) -> bool:
    if node.kind == "bracket" or node.calls("I"):
        return _is_logical(node.args[0])
    return node.joins("&", "|", *COMPARISONS) or (node.kind == "sign" and node.value == "~")
