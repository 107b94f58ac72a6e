"""A frame as CSV in which text stays text."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from limen.io.write import write_atomically

_FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_ANY_DIGIT = str.maketrans("123456789", "000000000")
_BLOCK_ROWS = 8192


def write_csv(frame: pd.DataFrame, destination: Any, inputs: Iterable[Any] = ()) -> None:
    """Write a frame, without its index, to a path, an open text stream, or "-" for standard output.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Examples
    --------
    >>> write_csv(pd.DataFrame({"site": ["=1+1", "-2"], "p": [0.5, -0.25]}), sys.stdout)
    site,p
    '=1+1,0.5
    -2,-0.25
    """
    if isinstance(destination, str) and destination == "-":
        destination = sys.stdout
    blocks = _blocks(frame)
    if hasattr(destination, "write"):
        destination.writelines(blocks)
    else:
        encoded = map(str.encode, blocks)
        write_atomically(destination, lambda file: file.writelines(encoded), inputs=inputs)


def _blocks(frame: pd.DataFrame) -> Iterator[str]:
    """The text, some rows at a time. `to_csv` takes several times as long."""
    yield _lines([[_field(str(name))] for name in frame.columns])
    # Dates are spelt a whole column at once, since one time of day changes how all are written.
    columns = [
        column.astype(str).where(column.notna()) if column.dtype.kind in "mM" else column
        for _, column in frame.items()
    ]
    for start in range(0, len(frame), _BLOCK_ROWS):
        yield _lines([_fields(column.iloc[start : start + _BLOCK_ROWS]) for column in columns])


def _lines(columns: list[list[str]]) -> str:
    lines = map(",".join, zip(*columns, strict=True))
    return "\n".join([line or '""' for line in lines]) + "\n"  # readers skip an empty line


def _fields(column: pd.Series) -> list[str]:
    short = column.dtype.kind == "f" and column.array.dtype.itemsize < 8  # 0.1, not 0.10000000149
    cells = list(map(str, column.array if short else column.tolist()))
    for row in np.flatnonzero(column.isna()).tolist():
        cells[row] = ""
    if column.dtype.kind in "biufmM":
        return cells
    # Cells that differ only in their digits are treated alike, so a few stand for them all.
    shapes = "\0".join(cells).translate(_ANY_DIGIT).split("\0")
    plain = len(shapes) == len(cells) and all(_field(shape) == shape for shape in set(shapes))
    return cells if plain else list(map(_field, cells))


def _field(text: str) -> str:
    if _FORMULA_START.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text
    if "," in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace("\r\n", "\n").replace("\r", "\n").replace('"', '""') + '"'
    return text
