"""Lay terms out as the columns of a matrix of full rank, and fill it in place."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import DataError
from limen.formula.algebra import Term
from limen.formula.contrasts import Factor
from limen.formula.evaluate import Table
from limen.formula.limits import require_room
from limen.formula.transforms import Basis

Predictor = Floats | Basis | Factor
# The factors of a run of columns, each with whether it has given up one column to the intercept.
Block = dict[str, bool]
# A column of one factor: its name, and its values in each row, or at each level of a `Factor`.
Piece = tuple[str, Floats, Factor | None]


def model_matrix(terms: tuple[Term, ...], table: Table) -> tuple[Floats, tuple[str, ...]]:
    """The matrix for some terms, stored by column, and the names of its columns."""
    nodes = {node.text: node for term in terms for node in term}
    values = {text: table.predictor(node) for text, node in nodes.items()}
    blocks = list(_blocks(terms, values))
    widths = [prod(_width(values[text]) - less for text, less in b.items()) for b in blocks]
    if blocks:
        require_room(table.n_rows, sum(widths), ":".join(blocks[np.argmax(widths)]) or "1")

    matrix = np.empty((table.n_rows, sum(widths)), order="F")
    names: list[str] = []
    for block in blocks:
        pieces = [_pieces(nodes[text].name, values[text], less) for text, less in block.items()]
        for backwards in product(*reversed(pieces)):  # the first factor varies fastest
            name = ":".join(piece[0] for piece in reversed(backwards)) or "Intercept"
            _fill(matrix[:, len(names)], backwards, name)
            names.append(name)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Two coefficients would be named {twice!r}. Rename the column.")
    return matrix, tuple(names)


def _blocks(terms: tuple[Term, ...], values: dict[str, Predictor]) -> Iterator[Block]:
    """Code each term so that it adds just what the terms before it do not span.

    A factor spans its contrasts and a constant, so an interaction spans one part for each
    subset of its factors. The parts that are new are kept, and joined again where they can be.
    """
    spanned: set[frozenset[str]] = set()
    for term in terms:
        choices = [
            [{node.text: True}, {}] if _spans_intercept(values[node.text]) else [{node.text: False}]
            for node in term
        ]
        parts = [{k: v for each in chosen for k, v in each.items()} for chosen in product(*choices)]
        new = [part for part in parts if frozenset(part) not in spanned]
        spanned.update(map(frozenset, new))
        yield from _rejoin(new)


def _rejoin(parts: list[Block]) -> list[Block]:
    joined: list[Block] = []
    for part in sorted(parts, key=len):
        while pair := _smaller_partner(part, joined):
            joined.remove(pair[0])
            part = {**part, pair[1]: False}
        joined.append(part)
    return joined


def _smaller_partner(part: Block, others: list[Block]) -> tuple[Block, str] | None:
    """A block that lacks only one of the part's reduced factors, and that factor."""
    for other in others:
        if len(other) == len(part) - 1 and other.items() <= part.items():
            (extra,) = part.keys() - other.keys()
            if part[extra]:
                return other, extra
    return None


def _spans_intercept(value: Predictor) -> bool:
    return isinstance(value, Factor) or (isinstance(value, Basis) and value.spans_intercept)


def _width(value: Predictor) -> int:
    if isinstance(value, Factor):
        return len(value.levels)
    return len(value.columns) if isinstance(value, Basis) else 1


def _pieces(name: str, value: Predictor, reduced: bool) -> list[Piece]:
    if isinstance(value, Factor):
        suffixes, coding = value.coding(reduced)
        return [(name + suffix, row, value) for suffix, row in zip(suffixes, coding, strict=True)]
    if isinstance(value, Basis):
        columns = list(value.columns.items())[reduced:]
        return [(f"{name}[{key}]", column, None) for key, column in columns]
    return [(name, value, None)]


def _fill(column: Floats, pieces: tuple[Piece, ...], name: str) -> None:
    if not pieces:
        column[:] = 1.0
    for i, (_, values, factor) in enumerate(pieces):
        if factor is not None:  # a missing level's code, -1, wraps round to the NaN
            out = None if i else column
            values = np.append(values, np.nan).take(factor.codes, out=out, mode="wrap")
        if i == 0:
            column[:] = values
            continue
        try:
            with np.errstate(over="raise", under="ignore"):
                column *= values
        except FloatingPointError:
            raise DataError(f"The product {name} overflows. Rescale its columns.") from None
