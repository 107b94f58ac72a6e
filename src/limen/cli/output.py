"""JSON and aligned text on standard output."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any


def print_json(value: Any) -> None:
    """Print strict JSON: NaN and infinity as null, a frame as a list of rows."""
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def print_rows(rows: Sequence[Sequence[Any]]) -> None:
    """Print rows as left-aligned columns, with numbers to four significant digits."""
    cells = [[number(cell) if isinstance(cell, float) else cell for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def number(value: float) -> str:
    """Four significant digits, and more where a value would otherwise pass for 1 or -1."""
    if math.isnan(value):
        return "undefined"
    gap = 1.0 - abs(value)
    digits = min(1 - math.floor(math.log10(gap)), 16) if 1e-14 < gap < 1e-3 else 4
    return f"{value + 0.0:.{digits}g}"


def _plain(value: Any) -> Any:
    # Frames and arrays are known by their methods, so that printing imports nothing heavy.
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value if isinstance(value, str | int) else str(value)
