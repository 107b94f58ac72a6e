"""Numbers and missing values as people write them in cells."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from limen.data.spelling import tidy_texts
from limen.errors import DataError

# Unlike pandas' own list, this leaves out "None", which is a level.
MISSING = frozenset(
    ["", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019\xa0\u202f][0-9]{{3}})+"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[-+\u2212]?(?:{digits})(?:[eE][-+]?[0-9]+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_ANY_MARK = dict.fromkeys(map(ord, " '\u2019\xa0\u202f")) | {0x2212: "-"}
_RESPELL = {
    ".": _ANY_MARK | {ord(","): None},
    ",": _ANY_MARK | {ord("."): None, ord(","): "."},
}
_ROUNDED_LABEL = re.compile(r"[0-9](?:[.,][0-9]+)?E\+(?:1[1-9]|[2-9][0-9])")


def decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which a cell is a number: both for `12` and for `1,234`."""
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)}


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cells show beyond doubt."""
    return {min(marks) for marks in map(decimal_marks, cells) if len(marks) == 1}


def is_ambiguous(cell: str) -> bool:
    """Whether a cell is one number with a decimal point and another with a decimal comma."""
    return ("." in cell or "," in cell) and len(decimal_marks(cell)) == 2


def tidy_labels(name: str, column: pd.Series) -> pd.Series:
    """Text without outer spaces, and missing where a cell says so."""
    codes, cells = _distinct(column)
    if "E+" in "".join(cells) and (lost := next(filter(_ROUNDED_LABEL.fullmatch, cells), None)):
        raise DataError(
            f"Column {name!r} has the label {lost!r}: a spreadsheet has rounded it, and may have "
            "merged it with others. Export the labels again as text."
        )
    return _text_column(codes, cells)


def tidy_values(name: str, column: pd.Series, file_mark: str | None) -> pd.Series:
    """A column that was not plainly numeric: as numbers if it is, and otherwise as tidy text."""
    codes, cells = _distinct(column)
    present = [cell for cell in cells if cell not in MISSING]
    shown = evident_marks(present)
    mark = min(shown) if len(shown) == 1 else None
    if mark is None and (doubtful := next(filter(is_ambiguous, present), None)):
        mark = file_mark
        if mark is None:
            raise DataError(
                f"Column {name!r} has {doubtful!r} in row {_row(codes, cells, doubtful)}, and "
                "nothing in the file shows whether that marks decimals or thousands. Save it "
                "with commas between columns, decimal points and no thousands separators."
            )
    mark = mark or "."
    numbers = {
        cell: cell.translate(_RESPELL[mark]) for cell in filter(_NUMBER[mark].fullmatch, present)
    }
    if len(numbers) == len(set(present)):
        values = [numbers.get(cell, "nan") for cell in cells]
        return pd.Series(np.array([*values, "nan"], dtype=np.float64).take(codes))
    if 2 * len(numbers) > len(present):  # so that the formula finds the stray word among them
        cells = [numbers.get(cell, cell) for cell in cells]
    return _text_column(codes, cells)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, distinct = pd.factorize(column)
    return codes, tidy_texts(list(map(str, distinct.tolist())))


def _text_column(codes: np.ndarray, cells: list[str]) -> pd.Series:
    distinct = pd.Series([None if cell in MISSING else cell for cell in cells])
    return pd.Series(distinct.array.take(codes, allow_fill=True))


def _row(codes: np.ndarray, cells: list[str], cell: str) -> int:
    return int((codes == cells.index(cell)).argmax()) + 1
