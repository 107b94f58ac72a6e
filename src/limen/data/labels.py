"""Columns of labels: number the distinct values once, then work on those alone."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from limen._numerics.arrays import Bools, Ints
from limen.data.spelling import tidy_text, tidy_texts
from limen.errors import DataError, warn

Levels = NDArray[Any]  # numbers, booleans, or str objects
_WHOLE = re.compile(r"(-?\d+(\.0+)?)?")
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+$")


@dataclass(frozen=True)
class Labels:
    """A column as codes into its distinct levels; -1 marks a missing value."""

    codes: Ints
    levels: Levels
    declared: bool = False  # the user chose these levels, with a categorical type

    def __getitem__(self, index: Ints | Bools) -> Labels:
        return Labels(self.codes[index], self.levels, self.declared)

    def recoded(self, codes: Ints) -> Ints:
        """For each row, the entry of `codes` that belongs to its level."""
        if np.array_equal(codes, np.arange(len(codes))):
            return self.codes
        return np.append(codes, -1).take(self.codes)

    def without(self, missing: Bools) -> Labels:
        """The column with some levels taken as missing."""
        if not missing.any():
            return self
        codes = np.where(missing, -1, np.cumsum(~missing) - 1)
        return Labels(self.recoded(codes), self.levels[~missing], self.declared)

    def compact(self) -> Labels:
        """The column without the levels that no row has."""
        unused = np.ones(len(self.levels) + 1, dtype=bool)
        unused[self.codes] = False
        return self.without(unused[:-1])


class ValueCodes(dict[Any, dict[str, float]]):
    """For each column of a Stata or SPSS file, the code behind each value label."""

    def __deepcopy__(self, memo: Any) -> ValueCodes:
        return self  # pandas copies a frame's `attrs` at every step


def value_codes(column: pd.Series) -> dict[str, float]:
    """The codes behind a column's value labels, for a formula that needs numbers."""
    return column.attrs.get("value_codes", {}).get(column.name, {})


def label_text(value: object) -> str:
    """A label as text, in which 7, 7.0 and ' 7 ' agree."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = tidy_text(str(value))
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text


def texts(levels: Levels) -> list[str]:
    return levels.tolist() if levels.dtype == object else list(map(label_text, levels.tolist()))


def number_distinct(values: NDArray[Any]) -> Labels:
    """Code an array of numbers in ascending order."""
    if values.dtype.kind == "b":
        return Labels(values.astype(np.int64), np.array([False, True])).compact()
    if len(values) and values.dtype.kind in "if":
        low, high = values.min().item(), values.max().item()
        if high - low < 4 * len(values) and abs(low) < 2**53:  # counting beats hashing
            whole = values.astype(np.int64)
            if values.dtype.kind == "i" or np.array_equal(whole, values):
                whole -= int(low)
                return Labels(whole, np.arange(int(low), int(high) + 1)).compact()
    codes, levels = pd.factorize(values, sort=True)
    return Labels(codes.astype(np.int64, copy=False), _tidy_numbers(levels))


def read_labels(name: str, column: pd.Series) -> Labels:
    """Code a column of any type. Outer spaces are dropped, and a blank is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return number_distinct(column.to_numpy())
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared:
        codes, distinct = column.array.codes, column.array.categories
    else:
        try:
            codes, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise DataError(
                f"Column {name!r} holds lists or other containers; give one value in each row."
            ) from None
    values = distinct.tolist()
    levels = _tidy(values)
    position = np.arange(len(levels))
    if levels.tolist() != values:  # tidying may have made some alike
        position, levels = pd.factorize(levels)
    order = np.flatnonzero(levels != "" if levels.dtype == object else levels == levels)
    if not declared:
        order = order[_natural_order(levels[order])]
    rank = np.full(len(levels) + 1, -1)
    rank[order] = np.arange(len(order))
    codes = np.append(rank[position], -1).take(codes).astype(np.int64, copy=False)
    # Value labels stay text even if they are numerals, so that none is taken for a code.
    levels = levels[order] if value_codes(column) else _whole_if_exact(levels[order])
    result = Labels(codes, levels, declared)
    return result.compact() if declared else result


def match(labels: Levels, known: Levels) -> Ints:
    """The position of each label among the known ones, or -1. '7' is 7, but '007' is not."""
    if labels.dtype != object and known.dtype != object:
        if labels.dtype == known.dtype and np.array_equal(labels, known):
            return np.arange(len(known))
        if labels.dtype.kind == known.dtype.kind == "f" and _is_widened(known):
            labels = labels.astype(np.float32).astype(np.float64)
        pair = [pd.Index(x.astype(np.int64) if x.dtype == bool else x) for x in (known, labels)]
        return pair[0].get_indexer(pair[1]).astype(np.int64)
    new, old = texts(labels), texts(known)
    if new == old:
        return np.arange(len(known))
    position = {text: i for i, text in enumerate(old)}
    found = np.array([position.get(text, -1) for text in new], dtype=np.int64)
    if (found < 0).any():  # a whole number may be written 7.0 on either side
        position = {_ZERO_FRACTION.sub("", text): i for i, text in enumerate(old)}
        for i in np.flatnonzero(found < 0):
            found[i] = position.get(_ZERO_FRACTION.sub("", new[i]), -1)
    return found


def _is_widened(levels: Levels) -> bool:
    """Whether levels are single-precision numbers written in full, like 0.10000000149."""
    with np.errstate(over="ignore"):
        single = levels.astype(np.float32)
    return np.array_equal(single, levels) and not np.array_equal(_tidy_numbers(single), levels)


def _tidy(values: list[Any]) -> Levels:
    kinds = set(map(type, values))
    if kinds <= {str}:
        values = tidy_texts(values)
        if ".0" in "".join(values) and all(map(_WHOLE.fullmatch, values)):  # integers as floats
            values = [_ZERO_FRACTION.sub("", text) for text in values]
        return np.array(values, dtype=object)
    if kinds in ({int}, {float}, {bool}):
        numbers = np.array(values)
        if numbers.dtype.kind in "bi" or kinds == {float}:
            return _tidy_numbers(numbers)
    return np.array(list(map(label_text, values)), dtype=object)


def _tidy_numbers(levels: Levels) -> Levels:
    if levels.dtype.kind == "f":
        if levels.dtype != np.float64:  # keep 0.1 from becoming 0.10000000149
            levels = levels.astype(str).astype(np.float64)
        if ((np.abs(levels) < 2**53) & (levels == np.floor(levels))).all():
            return levels.astype(np.int64)
    return levels


def _natural_order(levels: Levels) -> Ints:
    """Numeric order where every label is a number, so that a file and a frame agree."""
    try:
        return np.argsort(levels.astype(np.float64) if levels.dtype == object else levels)
    except ValueError:
        text = levels.tolist()
        return np.array(sorted(range(len(text)), key=text.__getitem__), dtype=np.int64)


def _whole_if_exact(levels: Levels) -> Levels:
    if levels.dtype != object:
        return levels
    try:
        whole = levels.astype(np.int64)
    except (ValueError, OverflowError):
        return levels
    return whole if list(map(str, whole.tolist())) == levels.tolist() else levels


def require_distinct(name: str, labels: Labels, *, declared: bool = False) -> None:
    """Refuse levels that look like one label typed in two ways, or two labels run together."""
    levels = labels.levels
    if levels.dtype.kind == "f" and (np.abs(levels) >= 2**53).any():
        raise DataError(
            f"Column {name!r} holds labels such as {np.abs(levels).max():.17g} as floating-point "
            "numbers, which cannot tell labels that long apart. Read the column as text."
        )
    if levels.dtype != object:
        return
    joined = "".join(levels.tolist())
    if joined in (joined.lower(), joined.upper()):  # one case throughout
        return
    if len(set(map(str.casefold, levels))) == len(levels):
        return
    first: dict[str, str] = {}
    twin = next(text for text in levels if first.setdefault(text.casefold(), text) != text)
    _report_twins(name, first[twin.casefold()], twin, declared or labels.declared)


def require_unlike(name: str, unseen: Levels, known: Levels, *, declared: bool) -> None:
    """Refuse a new label that is a known one typed in another case."""
    if len(unseen) and unseen.dtype == known.dtype == object:
        folded = {text.casefold(): text for text in known}
        if twin := next((text for text in unseen if text.casefold() in folded), None):
            _report_twins(name, folded[twin.casefold()], twin, declared)


def _report_twins(name: str, one: str, other: str, declared: bool) -> None:
    problem = f"Column {name!r} has labels that differ only in case: {one!r} and {other!r}."
    if not declared:
        raise DataError(f"{problem} Spell them alike or, if they do differ, write C({name}).")
    warn(f"{problem} They are kept apart.")
