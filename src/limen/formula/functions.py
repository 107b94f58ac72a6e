"""The allow-list: everything that an expression in a formula may call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from limen.data.columns import Use
from limen.errors import suggestion
from limen.formula.tree import COMPARISONS, Node

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide,
    "%": np.mod, "**": np.power, "==": np.equal, "!=": np.not_equal, "<": np.less,
    "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "&": np.logical_and,
    "|": np.logical_or,
}  # fmt: skip
SIGNS: dict[str, Callable[..., Any]] = {"+": np.positive, "-": np.negative, "~": np.logical_not}

_UNARY = (
    "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil round "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh"
)
# Name: (function, number of arguments). Each may be written with or without `np.`.
ELEMENTWISE: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY.split()},
    **{name: (getattr(np, name), 2) for name in ("minimum", "maximum", "power")},
    "pmin": (np.minimum, 2),
    "pmax": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)), 3),
}
ELEMENTWISE["ifelse"] = ELEMENTWISE["where"]
NAMED_NUMBERS = {"np.pi": np.pi, "np.e": np.e}

_BOUNDS = ("lower_bound", "upper_bound")
# The options that follow the first argument, in order.
LEARNED = {
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "center": (),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    "cr": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
    "cc": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
}
FACTORS = {
    "C": ("contrasts", "levels"),
    "factor": ("levels",),
    "as.factor": (),
    "relevel": ("ref",),
}
# These stand only as whole terms, or as the response.
SPECIALS = ("offset", "cbind", "ar1", "exponential", "matern")


def plain_name(call: Node) -> str:
    return str(call.value).removeprefix("np.").removeprefix("numpy.")


def literal(node: Node) -> Any:
    """The value of an option: a number, text, True or False, or a list of them."""
    if node.kind == "constant":
        return node.value
    if node.kind == "list":
        return [literal(item) for item in node.args]
    if node.kind == "sign" and node.value == "-":
        value = literal(node.args[0])
        if isinstance(value, int | float):
            return -value
    raise node.error("Expected a number, quoted text, True, False, or a list of them.")


def options(call: Node, names: tuple[str, ...]) -> dict[str, Node]:
    """The arguments of a call after its first, by name."""
    given = call.positional[1:]
    if not call.positional or len(given) > len(names):
        raise call.error(f"Write {call.value}({', '.join(['x', *(f'{n}=' for n in names)])}).")
    found = dict(zip(names, given, strict=False))
    for name, value in call.keywords.items():
        if name in found:
            raise value.error(f"{name}= is given twice.")
        if name not in names:
            hint = suggestion(name, names) if names else ""
            raise value.error(f"{call.value}() has no option {name!r}. {hint}")
        found[name] = value
    return found


def columns_used(node: Node, use: Use) -> list[tuple[Node, Use]]:
    """Check an expression against the allow-list, and say how it uses each column."""
    inner: Use = "number"
    args = list(node.args)
    if node.kind == "column":
        return [] if node.value in NAMED_NUMBERS else [(node, use)]
    if node.kind == "constant":
        if isinstance(node.value, str) and use != "label":
            raise node.error("Quotes make text. Put a column name in backticks instead.")
    elif node.kind in ("list", "keyword"):
        raise node.error("A list or an option cannot stand here.")
    elif node.kind == "bracket":
        inner = use
    elif node.kind == "chain":
        for operator in node.value:
            if operator not in OPERATORS:
                raise node.error(f"{operator!r} cannot be used inside a calculation.")
        if node.joins(*COMPARISONS) and len(args) > 2:
            raise node.error("Compare two things at a time, as in (1 < x) & (x < 2).")
        if node.joins("==", "!="):
            text = any(a.bare.kind == "constant" and isinstance(a.bare.value, str) for a in args)
            inner = "label" if text else "any"
    elif node.calls("I"):
        options(node, ())
        inner = use
    elif node.calls(*FACTORS):
        options(node, FACTORS[node.value])
        args, inner = node.positional[:1], "label"
    elif node.calls(*LEARNED):
        for option in options(node, LEARNED[node.value]).values():
            literal(option)
        args = node.positional[:1]
    elif node.calls(*SPECIALS):
        place = "the whole response" if node.value == "cbind" else "added as a term of its own"
        raise node.error(f"{node.value}() must be {place}.")
    elif node.kind == "call":
        if plain_name(node) not in ELEMENTWISE:
            known = ["C", "I", *SPECIALS, *LEARNED, *FACTORS, *ELEMENTWISE]
            hint = suggestion({"ns": "cr", "s": "cr"}.get(node.value, plain_name(node)), known)
            raise node.error(f"{node.value}() is not a function that formulas allow. {hint}")
        count = ELEMENTWISE[plain_name(node)][1]
        if len(args) != count:
            raise node.error(f"{node.value}() takes {count} argument{'s' * (count > 1)}.")
    return [found for arg in args for found in columns_used(arg, inner)]
