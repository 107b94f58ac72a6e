"""A hypothesis as text, such as `b1 / b0 = 1`, read by the formulas' parser and allow-list."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from limen._numerics.arrays import Floats
from limen.formula.evaluate import JUMPS, Evaluator, Learned, columns_used, plain_name
from limen.formula.factors import FACTORS
from limen.formula.syntax import Node, parse_tree, spell_column
from limen.formula.transforms import TRANSFORMS

_NOT_SMOOTH = {*JUMPS, *FACTORS, *TRANSFORMS, "interaction", "&", "|"}


@dataclass(frozen=True, eq=False)
class Equation:
    """`quantity` is the left side minus the right. It is zero under the hypothesis."""

    quantity: Node

    @classmethod
    def of(cls, text: str, names: Sequence[str] = ()) -> Equation:
        """Read an equation, or one side alone. Any of `names` may be written without backticks."""
        tree = parse_tree(_as_formula(text, names))
        sides = tree.args if tree.joins("==") and len(tree.args) == 2 else (tree,)
        for side in sides:
            for node in side.walk():
                used = node.value if node.kind == "chain" else [plain_name(node)]
                if node.joins(":"):
                    raise node.error(
                        f"Nothing is named `{node.written}`. Spell it as fit.vcov does."
                    )
                if node.is_condition or (node.args and _NOT_SMOOTH.intersection(used)):
                    raise node.error("A hypothesis is one equation of smooth functions: a / b = 1.")
            columns_used(side, "number")
        if len(sides) == 1 or (sides[1].kind, sides[1].value) == ("constant", 0):
            found = cls(sides[0])
        else:
            left = sides[0].args if sides[0].joins("+", "-") else sides[:1]
            signs = sides[0].value if len(left) > 1 else ()
            found = cls(Node("chain", (*signs, "-"), (*left, sides[1]), tree.source, 0, tree.end))
        if not found.unknowns:
            raise tree.error("This hypothesis names no estimate.")
        return found

    @cached_property
    def unknowns(self) -> dict[str, Node]:
        """The names that it uses."""
        return {node.value: node for node, _ in columns_used(self.quantity, "number")}

    def spelt(self, label: Callable[[str], str]) -> str:
        """The quantity, with a label in place of each `b0`, `b1`, ..."""
        return re.sub(r"\bb\d+\b", lambda found: label(found[0]), self.quantity.text)

    def __call__(self, values: Floats) -> Floats:
        """The quantity at each row of values for its unknowns; NaN where it is undefined."""
        columns = dict(zip(self.unknowns, values.T, strict=True))
        return np.array(Evaluator(columns, len(values), Learned()).numbers(self.quantity))


def _as_formula(text: str, names: Sequence[str]) -> str:
    """With the awkward names quoted, and `=` doubled unless it gives a function's option."""
    awkward = sorted((n for n in names if spell_column(n) != n and n in text), key=len)[::-1]
    bare = "|".join(re.escape(n) for n in awkward if not re.fullmatch(r"[\d.]+", n)) or "(?!)"

    def replacement(found: re.Match[str]) -> str:
        if name := found["name"]:
            return f'Q("{name}")' if "`" in name else f"`{name}`"
        outside = text.count("(", 0, found.start()) == text.count(")", 0, found.start())
        return "==" if found[0] == "=" and outside else found[0]

    return re.sub(rf"(?<![\w.])(?P<name>{bare})(?![\w.])|`[^`]*`|[<>!=]?=", replacement, text)
