"""Factors: their levels, and the columns that stand for them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen.data.labels import Labels, Levels, label_text, match, require_distinct, texts
from limen.errors import DataError, suggestion
from limen.formula.functions import FACTORS, literal, options
from limen.formula.limits import require_room
from limen.formula.tree import Node

_TREATMENT = ("contr.treatment", "Treatment")
# The schemes that formulaic computes, under both of its spellings.
_SCHEMES = {
    "contr.sum": "sum", "Sum": "sum", "contr.helmert": "helmert", "Helmert": "helmert",
    "contr.diff": "diff", "Diff": "diff", "contr.poly": "poly", "Poly": "poly",
    "contr.SAS": "SAS",
}  # fmt: skip


@dataclass(frozen=True)
class Factor:
    """A factor's rows, coded by its training levels."""

    node: Node
    codes: Ints
    levels: Levels

    def coding(self, reduced: bool) -> tuple[list[str], Floats]:
        """The suffix of each column's name, and in each row its value at each level."""
        names = texts(self.levels)
        scheme, reference = _scheme(self.node)
        if not reduced:
            return [f"[{name}]" for name in names], np.eye(len(names))
        if scheme is None:
            base = 0 if reference is None else _position(reference, self.levels)
            others = [f"[T.{name}]" for i, name in enumerate(names) if i != base]
            return others, np.delete(np.eye(len(names)), base, axis=0)

        from formulaic.transforms import ContrastsRegistry

        contrasts = getattr(ContrastsRegistry, scheme)()
        matrix = contrasts.get_coding_matrix(names, reduced_rank=True)
        pattern = contrasts.get_factor_format(names, reduced_rank=True)
        return [pattern.format(name="", field=c) for c in matrix], matrix.to_numpy(float).T


def learn_levels(node: Node, labels: Labels) -> Levels:
    """The levels that the training rows have, in the order that the formula asks for."""
    levels = labels.compact().levels
    require_distinct(_subject(node), replace(labels, levels=levels), declared=node.calls(*FACTORS))
    require_room(0, len(levels), node.name)
    listed = _options(node).get("levels")
    if listed is not None:
        if listed.kind != "list":
            raise listed.error("levels= takes a list, as in levels=['low', 'high'].")
        wanted = np.array([label_text(literal(item)) for item in listed.args], dtype=object)
        order = [i for i in dict.fromkeys(match(wanted, levels).tolist()) if i >= 0]
        if left_out := [text for i, text in enumerate(texts(levels)) if i not in order]:
            raise listed.error(f"levels= leaves out {left_out[0]!r}, which is in the data.")
        levels = levels[order]
    if len(levels) < 2:
        raise DataError(
            f"The factor {_subject(node)!r} has only one level, {texts(levels)[0]!r}, in the rows "
            "used. Remove it from the formula."
        )
    return levels


def code_factor(node: Node, labels: Labels, levels: Levels) -> Factor:
    """Code labels by the training levels, refusing any other."""
    positions = match(labels.levels, levels)
    for unseen in np.flatnonzero(positions < 0):
        if (labels.codes == unseen).any():
            text = texts(labels.levels)[unseen]
            raise DataError(
                f"Column {_subject(node)!r} has the level {text!r}, which the model was not "
                f"fitted to. {suggestion(text, texts(levels))}"
            )
    return Factor(node, labels.recoded(positions), levels)


def find_level(node: Node, levels: Levels) -> int:
    """The position of the level that a constant in the formula names, or -1."""
    return int(match(np.array([label_text(literal(node))], dtype=object), levels)[0])


def _position(node: Node, levels: Levels) -> int:
    position = find_level(node, levels)
    if position < 0:
        hint = suggestion(literal(node), texts(levels))
        raise node.error(f"The rows used have no level {node.text}. {hint}")
    return position


def _subject(node: Node) -> str:
    return _subject(node.positional[0]) if node.calls(*FACTORS) else node.name


def _options(node: Node) -> dict[str, Node]:
    """The options of a factor, with those of any factor that it wraps."""
    if not node.calls(*FACTORS):
        return {}
    return _options(node.positional[0]) | options(node, FACTORS[node.value])


def _scheme(node: Node) -> tuple[str | None, Any]:
    """formulaic's name for the contrasts, None for treatment coding; and the reference level."""
    given = _options(node)
    choice = given.get("contrasts")
    if choice is None:
        return None, given.get("ref")
    known = [*_TREATMENT, *_SCHEMES]
    if choice.kind not in ("call", "column") or choice.value not in known:
        raise choice.error(f"Unknown contrasts. {suggestion(choice.text, known)}")
    if choice.value in _TREATMENT and len(choice.args) <= 1:
        if set(choice.keywords) - {"base", "reference"}:
            raise choice.error(f"Give the reference level, as in {choice.value}('placebo').")
        return None, next(iter([*choice.positional, *choice.keywords.values()]), None)
    if choice.args:
        raise choice.error(f"{choice.value} does not take these arguments.")
    return _SCHEMES[choice.value], None
