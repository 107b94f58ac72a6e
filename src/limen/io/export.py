"""A frame as CSV in which text stays text."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Any

import pandas as pd

from limen.io.write import write_atomically

_FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_ANY_DIGIT = str.maketrans("123456789", "000000000")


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
    columns = {i: _inert_column(column) for i, (_, column) in enumerate(frame.items())}
    safe, header = pd.DataFrame(columns, copy=False), [_inert(str(name)) for name in frame.columns]

    def write(file: Any) -> None:
        safe.to_csv(file, header=header, index=False, lineterminator="\n")

    if isinstance(destination, str) and destination == "-":
        write(sys.stdout)
    elif hasattr(destination, "write"):
        write(destination)
    else:
        write_atomically(destination, write, inputs=inputs)


def _inert_column(column: pd.Series) -> Any:
    if column.dtype.kind in "biufmM":
        return column.array
    cells = column.tolist()
    # Cells that differ only in their digits are treated alike, so a few stand for them all.
    shapes = "\0".join(map(str, cells)).translate(_ANY_DIGIT).split("\0")
    if len(shapes) != len(cells) or any(_inert(shape) != shape for shape in set(shapes)):
        cells = list(map(_inert, cells))
    return pd.Series(cells, dtype=object).array


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    runs = _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    # The writer quotes a line feed but not a bare carriage return, which would start a new row.
    return ("'" + cell if runs else cell).replace("\r\n", "\n").replace("\r", "\n")
