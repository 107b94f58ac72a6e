"""Split a formula into its response, fixed terms, offsets and random terms."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from limen.data.columns import USES, Use
from limen.errors import FormulaError, suggestion
from limen.formula.algebra import Summand, Term, expand, summands
from limen.formula.functions import columns_used, options
from limen.formula.random_terms import (
    RandomPart,
    group_column,
    is_random,
    random_parts,
    refuse_repeats,
)
from limen.formula.syntax import parse_tree
from limen.formula.tree import Node

Role = Literal["response", "fixed", "offset", "slope", "time", "coordinate", "group"]
_ROLES: dict[str, Role] = {"grouped": "slope", "ar1": "time"}


class Mention(NamedTuple):
    """One place where a formula names a column."""

    node: Node
    role: Role
    use: Use


@dataclass(frozen=True)
class Formula:
    """A formula that has passed the allow-list."""

    text: str
    response: Node
    fixed: tuple[Term, ...]
    offsets: tuple[Node, ...]
    random: tuple[RandomPart, ...]
    mentions: tuple[Mention, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column used, the response first."""
        return tuple(self.uses())

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The grouping columns whose values serve only as labels, so must be read as text."""
        groups = {m.node.value for m in self.mentions if m.role == "group"}
        return tuple(name for name, use in self.uses().items() if use == "label" and name in groups)

    def uses(self, *, response: bool = True) -> dict[str, Use]:
        """The most demanding use of each column."""
        uses: dict[str, Use] = {}
        for node, role, use in self.mentions:
            if response or role != "response":
                uses[node.value] = max(use, uses.get(node.value, use), key=USES.index)
        return uses

    def roles(self, column: str) -> tuple[Role, ...]:
        """The parts that a column plays on the right of `~`."""
        roles = (m.role for m in self.mentions if m.node.value == column and m.role != "response")
        return tuple(dict.fromkeys(roles))

    def require(self, needed: Collection[str], present: Collection[object]) -> None:
        """Refuse data that lack a needed column, marking where the formula names it."""
        for node, _, _ in self.mentions:
            if node.value in needed and node.value not in present:
                hint = suggestion(node.value, present) if len(present) else "They have none."
                raise node.error(f"The data have no column {node.value!r}. {hint}")


def parse_formula(text: str) -> Formula:
    """Parse a formula and check it against the allow-list, without any data.

    Examples
    --------
    >>> formula = parse_formula("y ~ log(dose) + (1 | clinic/patient)")
    >>> formula.columns, formula.label_columns
    (('y', 'dose', 'clinic', 'patient'), ('clinic', 'patient'))
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text such as 'y ~ x + (1 | g)', not {type(text).__name__}."
        )
    return _parse(text)


@lru_cache(maxsize=128)
def _parse(text: str) -> Formula:
    tree = parse_tree(text)
    if not tree.joins("~") or len(tree.args) != 2:
        raise tree.error("A formula is a response, one '~', then terms: y ~ x + (1 | g).")
    response = tree.args[0].bare
    fixed: list[Summand] = []
    offsets: list[Node] = []
    random: list[RandomPart] = []
    for added, node in summands(
        tree.args[1].bare if tree.args[1].bare.joins("+") else tree.args[1]
    ):
        if not (is_random(node) or node.bare.calls("offset")):
            fixed.append((added, node))
        elif not added:
            raise node.error("A random term or an offset can be added, but not subtracted.")
        elif is_random(node):
            random += random_parts(node)
        else:
            options(node.bare, ())
            offset = node.bare.args[0]
            if any(offset.text == other.text for other in offsets):
                raise node.error("This offset is given twice.")
            offsets.append(offset)
    refuse_repeats(random)
    terms = expand(fixed)

    mentions = _response_mentions(response)
    mentions += _mentions([factor for term in terms for factor in term], "fixed", "any")
    mentions += _mentions(offsets, "offset", "number")
    for part in random:
        role = _ROLES.get(part.term.kind, "coordinate")
        values = [factor for term in part.values for factor in term]
        mentions += _mentions(values, role, "any" if role == "slope" else "number")
        mentions += _mentions([group_column(factor) for factor in part.group], "group", "label")
    for node, role, _ in mentions:
        if role != "response" and response.kind == "column" and node.value == response.value:
            raise node.error(f"The response {node.value!r} cannot also be a predictor.")
    return Formula(text, response, terms, tuple(offsets), tuple(random), tuple(mentions))


def _response_mentions(response: Node) -> list[Mention]:
    if response.calls("cbind"):
        if len(response.args) != 2:
            raise response.error("cbind() takes two counts: cbind(successes, failures).")
        return _mentions(list(response.args), "response", "number")
    if response.joins("+", "-", "*", "/", "|"):
        raise response.error("The response is one yes/no column, or cbind(successes, failures).")
    return _mentions([response], "response", "label")


def _mentions(nodes: list[Node], role: Role, use: Use) -> list[Mention]:
    mentions = []
    for node in dict.fromkeys(nodes):
        found = columns_used(node, use)
        if not found and role != "offset":
            raise node.error("This names no column. Backticks, not quotes, go about a name.")
        mentions += [Mention(column, role, how) for column, how in found]
    return mentions
