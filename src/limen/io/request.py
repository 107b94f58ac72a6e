"""What a caller asks of a file, and where in the file the header stands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from limen.data.columns import locate
from limen.data.spelling import tidy_texts
from limen.errors import DataError, warn

HEAD_ROWS = 200  # how far down a file its header and conventions are looked for

# What a fitted model knows a variable's values by. "code" is the number that a Stata, SPSS or
# SAS file stores, whatever its labels and display format.
Form = Literal["text", "number", "code"]


@dataclass(frozen=True)
class Request:
    """The source's name, the columns needed (none for all), and those to keep as text."""

    source: str
    columns: list[str]
    labels: list[str]
    fitted: Mapping[str, Form]
    whole: bool  # keep the columns that are not needed, too
    verbatim: bool = False  # a second reading, of each cell as it was typed

    def find(self, header: list[str], names: Iterable[str]) -> dict[int, str]:
        """Which of some names stands at each position."""
        found = locate(header, [*self.columns, *names])
        return {i: name for name in names for i in found.get(name, ())}

    def choose(self, header: list[str]) -> list[int]:
        """The positions to read. If a name is absent, all: the caller will suggest the nearest."""
        found = locate(header, self.columns)
        for name, places in found.items():
            if len(places) > 1:
                raise DataError(
                    f"{self.source} has {len(places)} columns named {name!r}. Rename them."
                )
        if self.whole or found.keys() != set(self.columns):
            return list(range(len(header)))
        wanted = set(_folded(self.columns))  # `N` comes with `n`, lest one stand in for the other
        return [i for i, name in enumerate(_folded(header)) if name in wanted]

    def matches(self, row: list[str]) -> int:
        return len(set(_folded(self.columns or self.labels)).intersection(_folded(row)))

    def header(self, rows: list[list[str]]) -> int:
        """The first row with most of the needed names or, failing any, the first full one."""
        filled = [sum(map(bool, map(str.strip, row))) for row in rows]
        half = max(filled) / 2
        scores = [(self.matches(row), n > half) for row, n in zip(rows, filled, strict=True)]
        return scores.index(max(scores))

    def warn(self, message: str) -> None:
        if not self.verbatim:  # the first reading said it
            warn(message)

    def library(self, module: str, extra: str) -> Any:
        """An optional library, or an error that says how to get it."""
        try:
            return import_module(module)
        except ImportError:
            package = module.partition(".")[0].replace("_", "-")
            raise DataError(
                f"Reading {self.source} needs limen's {extra!r} extra: pip install {package}"
            ) from None


def _folded(names: list[str]) -> list[str]:
    return list(map(str.casefold, tidy_texts(names)))
