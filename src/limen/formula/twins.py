"""Refuse labels that would split one group in two, or run two together."""

from __future__ import annotations

import numpy as np

from limen.errors import DataError, warn
from limen.formula.labels import Labels, Levels


def require_distinct(name: str, labels: Labels, *, declared: bool = False) -> None:
    """Refuse levels that look like one label typed in two ways, or two labels run together."""
    levels = labels.levels
    if levels.dtype.kind == "f" and (np.abs(levels) >= 2**53).any():
        raise DataError(
            f"Column {name!r} holds labels such as {np.abs(levels).max():.17g} as floating-point "
            "numbers, which cannot tell labels that long apart. Read the column as text."
        )
    if levels.dtype != object:
        return
    joined = "".join(levels.tolist())
    if joined in (joined.lower(), joined.upper()):  # one case throughout
        return
    if len(set(map(str.casefold, levels))) == len(levels):
        return
    first: dict[str, str] = {}
    twin = next(text for text in levels if first.setdefault(text.casefold(), text) != text)
    _report_twins(name, first[twin.casefold()], twin, declared or labels.declared)


def require_unlike(name: str, unseen: Levels, known: Levels, *, declared: bool) -> None:
    """Refuse a new label that is a known one typed in another case."""
    if len(unseen) and unseen.dtype == known.dtype == object:
        folded = {text.casefold(): text for text in known}
        if twin := next((text for text in unseen if text.casefold() in folded), None):
            _report_twins(name, folded[twin.casefold()], twin, declared)


def _report_twins(name: str, one: str, other: str, declared: bool) -> None:
    problem = f"Column {name!r} has labels that differ only in case: {one!r} and {other!r}."
    if not declared:
        raise DataError(f"{problem} Spell them alike or, if they do differ, write C({name}).")
    warn(f"{problem} They are kept apart.")
