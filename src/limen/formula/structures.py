"""`structure=`: what the terms of known structure are given, and where each row is in it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from limen._numerics.arrays import Floats
from limen.data.labels import match, require_distinct, texts
from limen.data.sample import Structure
from limen.errors import DataError, LimenError, suggestion
from limen.formula.evaluate import Evaluator
from limen.formula.syntax import Node
from limen.terms import KINDS

if TYPE_CHECKING:
    from limen.formula.random_terms import RandomPart


def learn_structures(parts: Sequence[RandomPart], evaluator: Evaluator, given: Any) -> None:
    """Let each term that needs one read its column's structure."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise LimenError('structure= is a dict by column, such as {"county": "neighbors.csv"}.')
    used = set()
    for part in parts:
        if not (kind := KINDS[part.term.kind]).structured:
            continue
        node = part.values[0][0]
        if (name := node.value) not in given:
            raise node.error(
                f"{part.term.label} needs structure={{{name!r}: ...}}, or --structure {name}=FILE "
                "on the command line."
            )
        used.add(name)
        require_distinct(name, labels := evaluator.labels(node))
        evaluator.learned.structures[part.term.label] = kind.read(given[name], name, labels.levels)
    for name in (name for name in given if name not in used):
        raise LimenError(f"structure= names {name!r}, but no term takes a structure for it.")


def positions(node: Node, structure: Structure | None, evaluator: Evaluator) -> Floats:
    """Each row's position in a structure; NaN if its label is missing or none was kept."""
    if structure is None:
        return np.full((evaluator.n_rows, 1), np.nan)
    labels = evaluator.labels(node).compact()
    found = match(labels.levels, structure.labels)
    if lacking := texts(labels.levels[found < 0]):
        more = f", nor are {len(lacking) - 1:,} more" * (len(lacking) > 1)
        raise DataError(
            f"{lacking[0]!r} is in column {node.value!r} but not in its structure{more}. Add it "
            f"there, or leave out its rows. {suggestion(lacking[0], texts(structure.labels))}"
        )
    return np.append(found, np.nan)[labels.codes, None]


def structure_files(given: Any) -> dict[str, str]:
    """The path of each structure that is a file."""
    paths = {k: v for k, v in (given or {}).items() if isinstance(v, str | os.PathLike)}
    full = {k: os.path.abspath(os.path.expanduser(path)) for k, path in paths.items()}
    return {name: path for name, path in full.items() if os.path.isfile(path)}


def structure_names(given: Any) -> dict[str, str] | str | None:
    """The argument as a model keeps it: the names of files, without their folders."""
    names = {name: os.path.basename(path) for name, path in structure_files(given).items()}
    return (names if len(names) == len(given) else "...") if given else None
