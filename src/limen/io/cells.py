"""From the rows below a header to typed columns. Text files and spreadsheets share this."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from limen.data.spelling import tidy_text
from limen.errors import DataError
from limen.io.numbers import MISSING, evident_marks, tidy_labels, tidy_values
from limen.io.request import HEAD_ROWS, Request

_BLOCK = 1 << 17
_WHOLE = re.compile(r"0|[1-9][0-9]*")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def parse_cells(body: bytes, names: list[str], delimiter: str, request: Request) -> pd.DataFrame:
    """Type the columns of text whose rows all have one cell for each name."""
    names = list(map(tidy_text, names))
    chosen = request.choose(names)
    if not body or body.isspace():
        raise DataError(f"{request.source} has a header but no rows below it.")
    _refuse_totals(body, delimiter, request)
    if request.verbatim:
        skip = request.skips_spaces(body, delimiter)
        frame = _parse(body, names, delimiter, dtype=object, na_values=[""], skipinitialspace=skip)
        return _named({i: frame[i] for i in range(len(names))}, names)
    head = _split(b"".join(islice(io.BytesIO(body), HEAD_ROWS)), delimiter)
    sample = [{row[i].strip() for row in head if len(row) > i} for i in range(len(names))]
    labelled = {i for i in chosen if names[i] in request.labels}
    # With commas between columns, a "1,2" in a column that is not needed proves nothing.
    witnesses = chosen if delimiter == "," else range(len(names))
    shown = evident_marks(cell for i in witnesses if i not in labelled for cell in sample[i])
    marks = shown or ({"."} if delimiter == "," else {".", ","})
    mark = min(marks) if len(marks) == 1 else None
    # Labels that are plain whole numbers lose nothing as integers, and read several times faster.
    whole = {i for i in labelled if all(map(_WHOLE.fullmatch, sample[i]))}
    whole = whole if whole and not _has_leading_zero(body) else set()
    as_text = labelled - whole
    decimal = "," if mark == "," and delimiter != "," else "."
    if decimal != mark and (delimiter == ";" or "," in shown) and b"." in body:
        as_text.update(chosen)  # 1.000 may be a thousand here
        whole.clear()

    def read(positions: list[int], text: Iterable[int]) -> pd.DataFrame:
        return _parse(
            body,
            names,
            delimiter,
            usecols=positions,
            dtype=dict.fromkeys(text, object),
            decimal=decimal,
            na_values=list(MISSING),
            skipinitialspace=True,
        )

    columns: dict[Any, pd.Series] = dict(read(chosen, as_text).items())
    # Numbers that turn into text further down have lost their spelling, so are read again.
    mixed = [i for i in chosen if i not in as_text and _is_mixed(columns[i], i in whole)]
    if mixed:
        columns.update(read(mixed, mixed).items())
    for i, column in columns.items():
        if i in labelled and column.dtype != np.int64:
            columns[i] = tidy_labels(names[i], column)
        elif column.dtype.kind == "O" and request.needs(names[i]):
            columns[i] = tidy_values(names[i], column, mark)
    return _named(columns, names)


def _parse(body: bytes, names: list[str], delimiter: str, **options: Any) -> pd.DataFrame:
    """pandas types a block of rows at a time, which halves the time and the memory."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            io.BytesIO(body),
            sep=delimiter,
            header=None,
            names=range(len(names)),
            index_col=False,
            keep_default_na=False,
            **options,
        )


def _is_mixed(column: pd.Series, whole: bool) -> bool:
    if whole:
        return column.dtype != np.int64
    return column.dtype == object and pd.api.types.infer_dtype(column) not in ("string", "boolean")


def _named(columns: dict[int, pd.Series], names: list[str]) -> pd.DataFrame:
    """A frame of the columns that have a name or a value."""
    columns = {i: column for i, column in columns.items() if names[i] or column.notna().any()}
    result = pd.DataFrame(columns, copy=False)
    result.columns = pd.Index([names[i] or f"column {i + 1}" for i in columns])
    return result


def _has_leading_zero(body: bytes) -> bool:
    """Whether any run of digits, other than a fraction or exponent, starts like `007`."""
    codes = np.frombuffer(body, dtype=np.uint8)
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK + 2]
        digit = (block >= ord("0")) & (block <= ord("9"))
        opens = ~digit & (block != ord(".")) & (block != ord("-")) & (block != ord("+"))
        if (opens[:-2] & (block[1:-1] == ord("0")) & digit[2:]).any():
            return True
    return False


def _split(text: bytes, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text.decode())
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _refuse_totals(body: bytes, delimiter: str, request: Request) -> None:
    """A last row of sums would pass for one more cluster of counts."""
    start = body.rfind(b"\n", 0, -1) + 1
    cells = [cell.strip() for row in _split(body[start:], delimiter) for cell in row]
    first = next(filter(None, cells), "")
    if start and _TOTAL.fullmatch(first) and first.encode() not in body[:start]:
        raise DataError(f"The last row of {request.source} is a total ({first!r}). Remove it.")
