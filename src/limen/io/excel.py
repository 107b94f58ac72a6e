"""Spreadsheets, through calamine."""

from __future__ import annotations

import io
from typing import Any

import pandas as pd

from limen.data.spelling import tidy_text
from limen.errors import DataError, warn
from limen.io.cells import parse_cells
from limen.io.request import HEAD_ROWS, Request
from limen.io.rows import even_rows


def read_excel(content: bytes, request: Request) -> pd.DataFrame:
    """Read the first sheet that has most of the needed columns."""
    calamine = request.reader("python_calamine", "excel")
    workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets, merit = {}, {}
    for about in workbook.sheets_metadata:
        if about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        try:
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:  # OpenDocument
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
        if head := _as_text(sheet.to_python(nrows=HEAD_ROWS)):
            top = request.header(head)
            sheets[about.name] = sheet, top
            visible = about.visible == calamine.SheetVisibleEnum.Visible
            merit[about.name] = request.matches(head[top]), visible, len(head) > top + 1
    if not sheets:
        raise DataError(f"{request.source} is empty.")
    best, *rivals = [name for name in merit if merit[name] == max(merit.values())]
    if rivals and (merit[best][0] or not request.columns):
        warn(f"Read only the sheet {best!r} of {request.source}; {rivals[0]!r} could serve too.")
    sheet, top = sheets[best]
    header, *cells = _unmerged(sheet, top)[top:]
    (names,) = _as_text([header])
    as_typed = [request.verbatim or tidy_text(name) in request.labels for name in names]
    spell = [_cell_text if typed else _value_text for typed in as_typed]
    rows = ([text(cell) for text, cell in zip(spell, row, strict=True)] for row in cells)
    numbered = enumerate(rows, sheet.start[0] + top + 2)
    return parse_cells(even_rows(numbered, names, ",", request), names, ",", request)


def _unmerged(sheet: Any, top: int) -> list[list[Any]]:
    """The cells, with a value that is merged down several rows repeated in each."""
    cells: list[list[Any]] = sheet.to_python()
    for (first, column), (last, _) in sheet.merged_cell_ranges or []:
        first, last, column = first - sheet.start[0], last - sheet.start[0], column - sheet.start[1]
        if first > top and 0 <= column < len(cells[0]):
            for row in cells[first + 1 : last + 1]:
                row[column] = cells[first][column]
    return cells


def _as_text(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(_cell_text, row)) for row in rows]


def _value_text(cell: Any) -> str:
    text = _cell_text(cell)
    # A fourth decimal keeps a true number such as 1.234 from being read as thousands.
    return (
        text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )


def _cell_text(cell: Any) -> str:
    if isinstance(cell, int | float) and abs(cell) >= 1e15:
        return f"{cell:.16E}"  # past Excel's 15 digits, so not to be trusted as a label
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).replace("\r", "")
