"""Excel and OpenDocument spreadsheets, through calamine."""

from __future__ import annotations

import contextlib
import io
from datetime import date, datetime, time, timedelta
from typing import Any

import pandas as pd

from limen.data.spelling import MISSING, tidy_texts
from limen.errors import DataError
from limen.io import cells
from limen.io.request import HEAD_ROWS, Request

_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits


def read_excel(content: bytes, request: Request) -> pd.DataFrame:
    """Read the first sheet that has most of the needed columns."""
    calamine = request.library("python_calamine", "excel")
    workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets, merit = {}, {}
    for about in workbook.sheets_metadata:
        if about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        try:
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except calamine.MergedCellsNotSupported:  # OpenDocument
            sheet, merged = workbook.get_sheet_by_name(about.name, load_merged_cells=False), []
        if head := [list(map(_text, row)) for row in sheet.to_python(nrows=HEAD_ROWS)]:
            top = request.header(head)
            sheets[about.name] = sheet, merged, top, tidy_texts(head[top])
            visible = about.visible == calamine.SheetVisibleEnum.Visible
            merit[about.name] = request.matches(head[top]), visible, len(head) > top + 1
    if not sheets:
        raise DataError(f"{request.source} is empty.")
    best, *rivals = [name for name in merit if merit[name] == max(merit.values())]
    if rivals and (merit[best][0] or not request.columns):
        request.warn(
            f"Read only the sheet {best!r} of {request.source}; {rivals[0]!r} could serve too."
        )
    sheet, merged, top, names = sheets[best]
    rows = sheet.to_python(preserve_errors=True)[top + 1 :]
    above, left = sheet.start[0] + top + 1, sheet.start[1]
    for (first, column), (last, _) in merged:
        if first >= above and 0 <= column - left < len(names):
            for row in rows[first - above + 1 : last - above + 1]:
                row[column - left] = rows[first - above][column - left]
    # Only text can be blank or a note, so any other cell is shown as a digit.
    texts = [[cell if type(cell) is str else "0" for cell in row] for row in rows]
    strays = set(cells.stray_rows(enumerate(texts, above + 1), names, request))
    rows, texts = ([row for k, row in enumerate(x) if k not in strays] for x in (rows, texts))
    if len(rows) > 1:
        cells.refuse_total(texts[-1], lambda word: str(texts[:-1]).count(word), request)

    labelled, needed = (request.find(names, x) for x in (request.labels, request.columns))
    sample = [row[i].strip() for row in texts[:HEAD_ROWS] for i in needed or range(len(names))]
    mark = "," if cells.evident_marks(sample) == {","} else "."
    columns = {}
    for i in request.choose(names):
        values = pd.Series([row[i] for row in rows], dtype=object)
        if request.verbatim:
            columns[i] = pd.Series([_text(cell) or None for cell in values], dtype=object)
        elif i in labelled:
            columns[i] = cells.tidy_labels(names[i], values.map(_text))
        else:
            columns[i] = _typed(names[i], values, mark)
    return cells.named_frame(columns, names, request)


def _typed(name: str, values: pd.Series, mark: str) -> pd.Series:
    """A column as numbers, dates or durations if all its cells are of a kind, or else as text."""
    is_text = values.map(lambda cell: isinstance(cell, str) or hasattr(cell, "value")).astype(bool)
    typed, texts = values[~is_text], values[is_text].map(_text)
    kinds = set(map(type, typed))
    if kinds <= {int, float}:
        spelt = cells.tidy_values(name, texts, mark, True)
        if spelt.dtype.kind == "f":
            numbers = values.mask(is_text).astype(float)
            numbers[is_text] = spelt.to_numpy()
            whole = (numbers.abs() < _EXACT_BELOW).all() and not (numbers % 1).any()
            return numbers.astype("int64") if whole else numbers
    elif MISSING.issuperset(tidy_texts(texts.tolist())):
        if kinds <= {time, timedelta}:
            return pd.to_timedelta(typed.map(_duration)).reindex(values.index)
        if kinds <= {date, datetime}:
            with contextlib.suppress(pd.errors.OutOfBoundsDatetime):
                return pd.to_datetime(typed).reindex(values.index)
        if kinds == {bool} and texts.empty:
            return typed.astype(bool)
    return cells.tidy_values(name, values.map(_text), mark, True)


def _duration(cell: time | timedelta) -> timedelta:
    return datetime.combine(date.min, cell) - datetime.min if isinstance(cell, time) else cell


def _text(cell: Any) -> str:
    """A cell as an export to CSV spells it. An error, such as `#DIV/0!`, has that as its value."""
    if isinstance(cell, int | float) and abs(cell) >= _EXACT_BELOW:
        return f"{cell:.16E}"  # not to be trusted as a label
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(getattr(cell, "value", cell)).replace("\r", "")
