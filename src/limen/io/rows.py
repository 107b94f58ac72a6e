"""Rows as people leave them, with gaps, notes and ragged ends, made even."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from limen.errors import DataError, warn
from limen.io.request import Request


def even_rows(
    rows: Iterable[tuple[int, list[str]]], names: list[str], delimiter: str, request: Request
) -> bytes:
    """Numbered rows as even text, without the blank ones and any notes below the table."""
    width = len(names)
    fewest = max((i + 1 for i, name in enumerate(names) if name.strip()), default=1)
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    # Rows with text in the first cell alone, after a gap or cut short, are notes if no data follow.
    notes: list[tuple[int, list[str]]] = []
    gap = False

    def write(line: int, row: list[str]) -> None:
        if len(row) != width:
            if len(row) < fewest or "".join(row[width:]).strip():
                raise DataError(
                    f"Line {line} of {request.source} has {len(row)} cells, but the header has "
                    f"{width}. Give each row one cell for each name, with quotes about any value "
                    f"that contains {delimiter!r}."
                )
            row = (row + [""] * width)[:width]
        writer.writerow(row)

    for line, row in rows:
        blank = not "".join(row).strip()
        if blank:
            gap = True
        elif fewest > 1 and (gap or len(row) < fewest) and _is_note(row, fewest):
            notes.append((line, row))
        else:
            while notes:
                write(*notes.pop(0))
            write(line, row)
            gap = False
    if notes:
        warn(f"Skipped the note from line {notes[0][0]} of {request.source}: {notes[0][1][0]!r}.")
    return out.getvalue().encode()


def _is_note(row: list[str], width: int) -> bool:
    worded = any(map(str.isalpha, row[0]))
    return worded and (not "".join(row[1:]).strip() or (len(row) < width and " " in row[0].strip()))
