"""Transforms that learn from the training rows: scaling, polynomials and splines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import LimitError, warn
from limen.formula.functions import LEARNED, literal, options
from limen.formula.limits import MAX_DEGREE, MAX_SPLINE_COLUMNS, require_room
from limen.formula.tree import Node


@dataclass(frozen=True)
class Basis:
    """Several columns made from one."""

    columns: dict[str, Floats]
    spans_intercept: bool


def transform(call: Node, x: Floats, learned: Any) -> tuple[Floats | Basis, dict[str, Any]]:
    """Apply a transform, with what it `learned` before if anything, and return what it knows."""
    from formulaic.transforms import TRANSFORMS  # slow to import, and most formulas need none

    settings = {name: literal(node) for name, node in options(call, LEARNED[call.value]).items()}
    _require_modest(call, settings, len(x))
    present = np.isfinite(x)
    values = x if present.all() else x[present]
    if learned is None and len(np.unique(values[:1000])) <= _degree(call, settings):
        _require_variation(call, settings, values)
    try:
        if "knots" in settings:
            settings["knots"] = sorted(np.array(settings["knots"], dtype=float, ndmin=1).tolist())
        state = _thaw(learned or {})
        values = values if len(values) else np.array([state.get("lower_bound", 0)], dtype=float)
        if learned and call.value == "bs" and "extrapolation" not in settings:
            settings["extrapolation"] = "extend"
            _warn_outside(call, values, state["lower_bound"], state["upper_bound"])
        result = TRANSFORMS[call.value](values, **settings, _state=state)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise call.error(f"{call.text} cannot be computed: {error}") from None

    def spread(column: Any) -> Floats:
        full = np.full(len(x), np.nan)
        full[present] = np.asarray(column, dtype=np.float64)[: present.sum()]
        return full

    plain = getattr(result, "__wrapped__", result)
    if isinstance(plain, dict):
        columns = {str(key): spread(column) for key, column in plain.items()}
    elif plain.ndim == 2:
        first = 0 if settings.get("raw") else 1  # as formulaic numbers them
        columns = {str(j): spread(column) for j, column in enumerate(plain.T, first)}
    else:
        return spread(plain), _freeze(state)
    # cr and cc bases sum to one, so beside an intercept one of their columns is redundant.
    cubic = call.value in ("cr", "cc") and "constraints" not in settings
    return Basis(columns, cubic or bool(settings.get("include_intercept"))), _freeze(state)


def _degree(call: Node, settings: dict[str, Any]) -> int:
    return int(settings.get("degree", 1)) if call.value == "poly" else 1


def _require_variation(call: Node, settings: dict[str, Any], values: Floats) -> None:
    needed, found = _degree(call, settings) + 1, len(np.unique(values))
    if found < needed:
        raise call.error(f"{call.text} needs {needed} distinct values; the data have {found}.")


def _require_modest(call: Node, settings: dict[str, Any], n_rows: int) -> None:
    knots = settings.get("knots")
    sizes = {  # the size asked for, its least value, and its limit
        "degree": (settings.get("degree", 3), call.value == "poly", MAX_DEGREE),
        "df": (settings.get("df", 1), 1, MAX_SPLINE_COLUMNS),
        "knots": (len(knots) if isinstance(knots, list) else 0, 0, MAX_SPLINE_COLUMNS),
    }
    for name, (size, least, limit) in sizes.items():
        if not isinstance(size, int) or size < least:
            raise call.error(f"{name} must be a positive whole number, not {size!r}.")
        if size > limit:
            raise LimitError(f"{call.text} asks for {name} of {size:,}; the limit is {limit}.")
    require_room(n_rows, sum(size for size, _, _ in sizes.values()), call.text)


def _warn_outside(call: Node, values: Floats, low: float, high: float) -> None:
    margin = 0.01 * (high - low)  # room for the small steps that slopes take
    if values.min() < low - margin or values.max() > high + margin:
        warn(f"{call.text} is extrapolated beyond its training range, {low:g} to {high:g}.")


def _freeze(value: Any) -> Any:
    """State in plain JSON types."""
    if isinstance(value, dict):
        return {str(key): _freeze(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _thaw(value: Any) -> Any:
    if isinstance(value, dict):
        return {int(key) if key.isdigit() else key: _thaw(item) for key, item in value.items()}
    return np.array(value, dtype=np.float64) if isinstance(value, list) else value
