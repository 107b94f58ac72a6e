"""Text files: find the delimiter and the header, and have pandas read the rows below it."""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from limen.data.spelling import MISSING, decode, tidy_texts
from limen.errors import DataError
from limen.io import cells
from limen.io.request import HEAD_ROWS, Request

_DELIMITERS = ",\t;| "
_HEAD_CHARACTERS = 1 << 20
_BLOCK_CELLS = 1 << 20  # pandas' own block; typing all rows at once doubles the time and memory
_BLOCK_BYTES = 1 << 17  # fits a core's cache
_WHOLE = re.compile(r"0|[1-9][0-9]*")


def read_delimited(content: bytes, request: Request) -> pd.DataFrame:
    """Read CSV, TSV and their kin."""
    text = decode(content).lstrip("\ufeff").rstrip("\x1a") if content else ""
    if "\0" in text:
        raise DataError(
            f"{request.source} is not a table that limen can read: CSV or TSV (in UTF-8, UTF-16 "
            "or Windows-1252), Excel, OpenDocument, Parquet, Stata, SPSS or SAS."
        )
    if not text or text.isspace():
        raise DataError(f"{request.source} is empty.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = list(islice(io.StringIO(text[:_HEAD_CHARACTERS]), HEAD_ROWS))
    delimiter = max(_DELIMITERS, key=lambda d: _merit(_head(lines, d)[0], d, request))
    head, ends = _head(lines, delimiter)
    if not head:
        raise DataError(f"{request.source} does not start with a table.")
    top = request.header(head)
    names = tidy_texts(head[top])
    text = text[sum(map(len, lines[: ends[top]])) :]
    if not text.endswith("\n") or text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    # A plain line of full width stands for the header, and pandas fits ragged rows to it.
    body = f"{delimiter.join('x' * len(names))}\n{text}".encode()
    # Verbatim cells keep their opening spaces, unless those hide a quote.
    trim = not request.verbatim or delimiter == " "
    trim = trim or (' "' in text and bool(re.search(f'(?m)(^|[{delimiter}]) +"', text)))
    strays = []
    if not _lines_up(body, delimiter, len(names)):
        rows = _numbered_rows(text, delimiter, trim, ends[top], request)
        strays = cells.stray_rows(rows, names, request)
    del text

    def read(positions: list[int], **options: Any) -> dict[int, pd.Series]:
        blocks = pd.read_csv(
            io.BytesIO(body),
            sep=delimiter,
            header=0,
            names=range(len(names)),
            usecols=positions,
            index_col=False,
            skiprows={position + 1 for position in strays} or None,
            skipinitialspace=trim,
            skip_blank_lines=False,
            keep_default_na=False,
            low_memory=False,
            chunksize=_BLOCK_CELLS // len(names) + 1,
            **options,
        )
        parts = list(blocks)
        return {i: pd.concat([part[i] for part in parts], ignore_index=True) for i in positions}

    if request.verbatim:
        columns = read(request.choose(names), dtype=object, na_values=[""])
    else:
        columns = _read_values(read, body, names, head[top + 1 :], delimiter, request)
    frame = cells.named_frame(columns, names, request)
    start = len(body)
    below = sum(position - k >= len(frame) for k, position in enumerate(sorted(strays)))
    for _ in range(below + 1):  # back to the last line of data
        end, start = start, body.rfind(b"\n", 0, start - 1) + 1
    for last in _head([body[start:end].decode()], delimiter)[0] if len(frame) > 1 else ():
        cells.refuse_total(last, lambda word: body.count(word.encode(), 0, start), request)
    return frame


def _read_values(
    read: Any,
    body: bytes,
    names: list[str],
    head: list[list[str]],
    delimiter: str,
    request: Request,
) -> dict[int, pd.Series]:
    """Type the columns, with the decimal mark that the first rows show."""
    chosen, labelled = request.choose(names), request.find(names, request.labels)
    needed = request.find(names, request.columns) if request.columns else chosen
    sample = [{row[i].strip() for row in head if len(row) > i} for i in range(len(names))]
    # With commas between columns, a "1,2" in a column that is not needed proves nothing.
    witnesses = needed if delimiter == "," else range(len(names))
    shown = cells.evident_marks(cell for i in witnesses if i not in labelled for cell in sample[i])
    marks = shown or ({"."} if delimiter == "," else {".", ","})
    mark = min(marks) if len(marks) == 1 else None
    decimal = "," if mark == "," and delimiter != "," else "."
    # Labels that are plain whole numbers lose nothing as integers, and read several times faster.
    whole = {i for i in labelled if all(map(_WHOLE.fullmatch, sample[i]))}
    as_text = labelled.keys() - (whole if whole and not _has_leading_zero(body) else set())
    if decimal != mark and (delimiter == ";" or "," in shown) and b"." in body:
        as_text.update(chosen)  # 1.000 may be a thousand here
    options = {"decimal": decimal, "na_values": list(MISSING)}
    columns: dict[int, pd.Series] = read(chosen, dtype=dict.fromkeys(as_text, object), **options)
    # Numbers that turn into text further down have lost their spelling, so are read again.
    if mixed := [i for i in chosen if i not in as_text and _is_mixed(columns[i], i in labelled)]:
        columns.update(read(mixed, dtype=object, **options))
    for i, column in columns.items():
        if i in labelled and column.dtype != np.int64:
            columns[i] = cells.tidy_labels(names[i], column)
        elif column.dtype.kind == "O" and (i in needed or request.whole):
            columns[i] = cells.tidy_values(names[i], column, mark, i in needed)
    return columns


def _is_mixed(column: pd.Series, labelled: bool) -> bool:
    if labelled:
        return column.dtype != np.int64
    return column.dtype == object and pd.api.types.infer_dtype(column) not in ("string", "boolean")


def _has_leading_zero(body: bytes) -> bool:
    """Whether any run of digits, other than a fraction or exponent, starts like `007`."""
    codes = np.frombuffer(body, dtype=np.uint8)
    for start in range(0, len(codes), _BLOCK_BYTES):
        block = codes[start : start + _BLOCK_BYTES + 2]
        digit = (block >= ord("0")) & (block <= ord("9"))
        opens = ~digit & (block != ord(".")) & (block != ord("-")) & (block != ord("+"))
        if (opens[:-2] & (block[1:-1] == ord("0")) & digit[2:]).any():
            return True
    return False


def _head(lines: Iterable[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows under a delimiter, and the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):  # reported, with its line, when all rows are checked
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _merit(rows: list[list[str]], delimiter: str, request: Request) -> tuple[float, ...]:
    """How well a delimiter reveals a header. A space serves only where nothing else does."""
    if not rows:
        return (-1,)
    header, *below = rows[request.header(rows) :]
    widths = [len(row) == len(header) for row in below if row]
    steady = len(header) > 1 and 2 * sum(widths) >= len(widths)
    spaced = delimiter == " "
    named = request.matches(header) if steady or not spaced else 0
    return named, steady and not spaced, steady, len(header) * (not spaced)


def _lines_up(body: bytes, delimiter: str, width: int) -> bool:
    """Whether every line plainly has `width` cells, not all blank. pandas pads short rows."""
    separator = delimiter.encode()
    line = separator * (width - 1) + b"\n"
    skeleton = body.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
    skeleton = skeleton.replace(b'""', b"")
    if delimiter == " " or skeleton != line * (len(skeleton) // len(line)):
        return False
    # A line that is blank, or holds only a note, ends in empty cells.
    squeezed = body.translate(None, b' "') if b" " in body or b'"' in body else body
    return width > 1 and line not in squeezed


def _numbered_rows(
    text: str, delimiter: str, trim: bool, lines_above: int, request: Request
) -> Iterator[tuple[int, list[str]]]:
    # A last line of its own shows whether a quote was left open, swallowing the rest.
    lines = io.StringIO(text + "\n").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=trim)
    start = 0
    with contextlib.suppress(csv.Error):
        for row in reader:
            if start == len(lines) - 1:
                return
            # So does a row whose every line would be a row itself: two stray quotes have met.
            if (end := reader.line_num) > start + 1 and (
                end == len(lines)
                or all(line.count(delimiter) >= len(row) - 1 > 0 for line in lines[start:end])
            ):
                break
            yield lines_above + start + 1, row
            start = end
    raise DataError(
        f"{request.source} has a quote on line {lines_above + start + 1} that is never closed."
    )
