"""Tables as people type them, in text files and spreadsheets: stray rows, numbers and labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from limen.data.spelling import MISSING, tidy_texts
from limen.errors import DataError
from limen.io.request import Request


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
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def stray_rows(
    rows: Iterable[tuple[int, list[str]]], names: list[str], request: Request
) -> list[int]:
    """The positions, among rows with line numbers, of blank ones and of notes below the table."""
    width = len(names)
    fewest = max((i + 1 for i, name in enumerate(names) if name), default=1)
    blank: list[int] = []
    # Rows with text in the first cell alone, after a gap or cut short, are notes if no data follow.
    notes: list[tuple[int, int, list[str]]] = []
    gap = False
    for position, (line, row) in enumerate(rows):
        if not "".join(row).strip():
            blank.append(position)
            gap = True
        elif fewest > 1 and (gap or len(row) < fewest) and _is_note(row, fewest):
            notes.append((position, line, row))
        elif notes or gap or len(row) != width:
            for _, number, cells in [*notes, (position, line, row)]:
                if len(cells) < fewest or "".join(cells[width:]).strip():
                    raise DataError(
                        f"Line {number} of {request.source} has {len(cells)} cells, but the header "
                        f"has {width}. Give each row one cell for each name, with quotes about any "
                        "value that contains the separator."
                    )
            notes, gap = [], False
    if notes:
        _, line, row = notes[0]
        request.warn(f"Skipped the note from line {line} of {request.source}: {row[0]!r}.")
    return blank + [position for position, _, _ in notes]


def _is_note(row: list[str], width: int) -> bool:
    worded = any(map(str.isalpha, row[0]))
    return worded and (not "".join(row[1:]).strip() or (len(row) < width and " " in row[0].strip()))


def refuse_total(last: list[str], count_above: Callable[[str], int], request: Request) -> None:
    """A last row of sums would pass for one more cluster of counts."""
    first = next(filter(None, map(str.strip, last)), "")
    if _TOTAL.fullmatch(first) and not count_above(first):
        raise DataError(f"The last row of {request.source} is a total ({first!r}). Remove it.")


def named_frame(columns: dict[int, pd.Series], names: list[str], request: Request) -> pd.DataFrame:
    """A frame of the columns that have a name or a value."""
    columns = {i: column for i, column in columns.items() if names[i] or column.notna().any()}
    frame = pd.DataFrame(columns, copy=False)
    if not len(frame):
        raise DataError(f"{request.source} has a header but no rows below it.")
    frame.columns = pd.Index([names[i] or f"column {i + 1}" for i in columns])
    if request.verbatim:
        frame.attrs["verbatim"] = True
    return frame


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cells show beyond doubt."""
    return {min(marks) for marks in map(_decimal_marks, cells) if len(marks) == 1}


def _decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which a cell is a number: both for `12` and for `1,234`."""
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)}


def _is_ambiguous(cell: str) -> bool:
    return ("." in cell or "," in cell) and len(_decimal_marks(cell)) == 2


def tidy_labels(name: str, column: pd.Series) -> pd.Series:
    """Text without outer spaces, and missing where a cell says so."""
    codes, cells = _distinct(column)
    if "E+" in "".join(cells) and (lost := next(filter(_ROUNDED_LABEL.fullmatch, cells), None)):
        raise DataError(
            f"Column {name!r} has the label {lost!r}: a spreadsheet has rounded it, and may have "
            "merged it with others. Export the labels again as text."
        )
    return _text_column(codes, cells)


def tidy_values(name: str, column: pd.Series, file_mark: str | None, needed: bool) -> pd.Series:
    """Cells of text as numbers if they all are, and otherwise as tidy text."""
    codes, cells = _distinct(column)
    present = [cell for cell in cells if cell not in MISSING]
    shown = evident_marks(present)
    mark = min(shown) if len(shown) == 1 else None
    if mark is None and (doubtful := next(filter(_is_ambiguous, present), None)):
        mark = file_mark
        if mark is None and not needed:
            return _text_column(codes, cells)
        if mark is None:
            row = (codes == cells.index(doubtful)).argmax() + 1
            raise DataError(
                f"Column {name!r} has {doubtful!r} in row {row}, and "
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
