"""Text files: find the delimiter and the header, and check that every row lines up."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from limen.errors import DataError
from limen.io.cells import parse_cells
from limen.io.request import HEAD_ROWS, Request
from limen.io.rows import even_rows

_DELIMITERS = ",\t;| "
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_HEAD_BYTES = 1 << 20


def read_delimited(content: bytes, request: Request) -> pd.DataFrame:
    """Read CSV, TSV and their kin."""
    content = _as_utf8(content, request)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start = content[:_HEAD_BYTES].decode(errors="ignore")  # the cut may fall inside a character
    if not start or start.isspace():
        raise DataError(f"{request.source} is empty.")
    lines = list(islice(io.StringIO(start), HEAD_ROWS))
    # A space separates columns only where nothing else does.
    delimiter = max(_DELIMITERS, key=lambda d: _merit(lines, d, request))
    head, ends = _head(lines, delimiter)
    if not head:
        raise DataError(f"{request.source} does not start with a table.")
    top = request.header(head)
    names = head[top]
    body = content[len("".join(lines[: ends[top]]).encode()) :]
    del content
    if not body.endswith(b"\n") or body.endswith(b"\n\n"):
        body = body.rstrip(b"\n") + b"\n"
    if not _lines_up(body, delimiter, len(names)):
        rows = _numbered_rows(body, delimiter, ends[top], request)
        body = even_rows(rows, names, delimiter, request)
    return parse_cells(body, names, delimiter, request)


def _as_utf8(content: bytes, request: Request) -> bytes:
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=9, preemptive_behaviour=False)
    # Valid UTF-8 is UTF-8, although its symbols may look more like words in Windows-1252.
    best = next((reading for reading in readings if reading.encoding == "utf_8"), readings.best())
    if best is not None and best.encoding != "utf_8":
        content = str(best).encode()
    if best is None or b"\0" in content:
        raise DataError(
            f"{request.source} is not a table that limen can read: CSV or TSV (in UTF-8, UTF-16 "
            "or Windows-1252), Excel, Parquet, Stata, SPSS or SAS."
        )
    while content.startswith(codecs.BOM_UTF8):
        content = content.removeprefix(codecs.BOM_UTF8)
    return content.rstrip(b"\x1a")


def _head(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows under a delimiter, and the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # reported, with its line, when the whole file is checked
        pass
    return rows, ends


def _merit(lines: list[str], delimiter: str, request: Request) -> tuple[float, ...]:
    rows, _ = _head(lines, delimiter)
    if not rows:
        return (-1,)
    header, *below = rows[request.header(rows) :]
    widths = [len(row) == len(header) for row in below if row]
    steady = len(header) > 1 and 2 * sum(widths) >= len(widths)
    spaced = delimiter == " "
    named = request.matches(header) if steady or not spaced else 0
    return named, steady and not spaced, steady, len(header) * (not spaced)


def _lines_up(body: bytes, delimiter: str, width: int) -> bool:
    """Whether every line plainly has `width` cells, not all blank, without splitting any."""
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
    body: bytes, delimiter: str, lines_above: int, request: Request
) -> Iterator[tuple[int, list[str]]]:
    # A last line of its own shows whether a quote was left open, swallowing the rest.
    lines = io.StringIO(body.decode() + "\n\n").readlines()
    skip = request.skips_spaces(body, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip)
    start, last, row = lines_above + 1, 0, [""]
    try:
        for row in reader:
            # So does a row whose every line would be a row itself: two stray quotes have met.
            spanned = lines[start - lines_above - 1 : reader.line_num]
            if len(spanned) > 1 and all(s.count(delimiter) >= len(row) - 1 > 0 for s in spanned):
                raise csv.Error
            if reader.line_num < len(lines):
                yield start, row
            last, start = start, lines_above + reader.line_num + 1
    except csv.Error:
        last, row = start, [""]
    if row:
        raise DataError(f"{request.source} has a quote on line {last} that is never closed.")
