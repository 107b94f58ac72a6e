"""What a caller asks of a file, and where in the file the header stands."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from limen.data.spelling import tidy_text, tidy_texts
from limen.errors import DataError

HEAD_ROWS = 200  # how far down a file its header and conventions are looked for


@dataclass(frozen=True)
class Request:
    """The source's name, the columns needed (none for all), and those to keep as text."""

    source: str
    columns: frozenset[str]
    labels: frozenset[str]
    verbatim: bool = False  # every column, and each cell of text as it was typed

    def needs(self, name: str) -> bool:
        return not self.columns or tidy_text(name) in self.columns

    def choose(self, names: list[str]) -> list[int]:
        """The positions to read. If a name is absent, all: the caller will suggest the nearest."""
        counts = Counter(map(tidy_text, names))
        for name, count in counts.items():
            if count > 1 and name in self.columns:
                raise DataError(f"{self.source} has {count} columns named {name!r}. Rename them.")
        found = self.columns <= counts.keys() and not self.verbatim
        return [i for i, name in enumerate(names) if not found or self.needs(name)]

    def skips_spaces(self, body: bytes, delimiter: str) -> bool:
        """Whether to drop the spaces that open a cell. Before a quote they must go."""
        if not self.verbatim or delimiter == " ":
            return True
        spaced_quote = f'(?m)(^|{re.escape(delimiter)}) +"'.encode()
        return b'"' in body and b' "' in body and bool(re.search(spaced_quote, body))

    def matches(self, row: list[str]) -> int:
        return len(self.columns.intersection(tidy_texts(row)))

    def header(self, rows: list[list[str]]) -> int:
        """The first row with most of the needed names or, failing any, the first full one."""
        filled = [sum(map(bool, map(str.strip, row))) for row in rows]
        half = max(filled) / 2
        full = [count > half for count in filled]
        scores = [(self.matches(row), wide) for row, wide in zip(rows, full, strict=True)]
        return scores.index(max(scores))

    def reader(self, module: str, extra: str) -> Any:
        """An optional library, or an error that says how to get it."""
        try:
            return import_module(module)
        except ImportError:
            package = module.partition(".")[0].replace("_", "-")
            raise DataError(
                f"Reading {self.source} needs limen's {extra!r} extra: pip install {package}"
            ) from None
