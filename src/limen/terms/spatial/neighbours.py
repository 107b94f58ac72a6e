"""Which areas are neighbours, from pairs, a labelled matrix, a GAL file or a libpysal graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Ints
from limen.data.labels import Levels, match, read_labels, require_distinct, texts
from limen.data.sample import Structure
from limen.errors import DataError
from limen.terms.structured import labelled_matrix, read_structure_table


def read_neighbours(source: Any, column: str) -> Structure:
    """The areas, and `pairs`: the positions of every two neighbours, once, the lower first."""
    where = f"The structure of {column!r}"
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".gal":
        areas, pairs = _from_lists(_read_gal(Path(source)), column, where)
    elif isinstance(lists := getattr(source, "neighbors", None), Mapping):
        areas, pairs = _from_lists(lists, column, where)
    elif found := labelled_matrix(table := read_structure_table(source), column):
        areas, matrix = found
        for i, j in np.argwhere((matrix != 0) & (matrix != 1)):
            one, other = texts(areas[[i, j]])
            raise DataError(
                f"{where} has {matrix[i, j]:g} in row {one!r}, column {other!r}. Give 1 for "
                "neighbours and 0 for all others."
            )
        pairs = np.argwhere(matrix)
        _require_mutual(areas, pairs, where)
    else:
        areas, pairs = _from_pairs(table, column, where)
    for own in texts(areas[pairs[pairs[:, 0] == pairs[:, 1], 0]]):
        raise DataError(f"{where} makes {own!r} its own neighbour. Remove that entry.")
    if not len(pairs):
        raise DataError(f"{where} has no neighbours. For independent areas, write (1 | {column}).")
    return Structure(areas, {"pairs": np.unique(np.sort(pairs, axis=1), axis=0)})


def _numbered(labels: list[Any], column: str) -> tuple[Levels, Ints]:
    found = read_labels(column, pd.Series(labels, dtype=object))
    require_distinct(column, found)
    return found.levels, found.codes


def _from_pairs(table: pd.DataFrame, column: str, where: str) -> tuple[Levels, Ints]:
    """A pair has no direction, and an area beside a blank has no neighbour in that row."""
    if table.shape[1] != 2:
        raise DataError(
            f"{where} has {table.shape[1]:,} columns. Give two, with a pair of neighbours in each "
            "row, or a square matrix whose rows and columns have the same labels."
        )
    areas, codes = _numbered([*table.iloc[:, 0], *table.iloc[:, 1]], column)
    header = np.array([name for name in table.columns if isinstance(name, str)], dtype=object)
    if len(header) and (match(header, areas) >= 0).any():
        raise DataError(
            f"{where} has the header {header.tolist()}, which names an area, so a pair would be "
            "lost. Add a first line such as area,neighbour."
        )
    pairs = codes.reshape(2, -1).T
    return areas, pairs[(pairs >= 0).all(axis=1)]


def _from_lists(lists: Mapping[Any, Any], column: str, where: str) -> tuple[Levels, Ints]:
    ends = [end for area, others in lists.items() for other in others for end in (area, other)]
    areas, codes = _numbered([*ends, *lists], column)
    if (codes < 0).any():
        raise DataError(f"{where} has an area without a label. Give it one.")
    pairs = codes[: len(ends)].reshape(-1, 2)
    _require_mutual(areas, pairs, where)
    return areas, pairs


def _require_mutual(areas: Levels, pairs: Ints, where: str) -> None:
    forth, back = pairs @ [len(areas), 1], pairs @ [1, len(areas)]
    for pair in pairs[~np.isin(back, forth)]:
        one, other = texts(areas[pair])
        raise DataError(
            f"{where} is not symmetric: {one!r} has the neighbour {other!r}, but {other!r} does "
            f"not have {one!r}. Add the one entry or remove the other."
        )


def _read_gal(path: Path) -> dict[str, list[str]]:
    """GeoDa's format: a header with the number of areas, alone or second; then for each area its
    label, its number of neighbours and their labels."""
    try:
        header, _, body = path.expanduser().read_text(encoding="utf-8-sig").partition("\n")
        count, words = int(header.split()[:2][-1]), body.split()
        lists, at = {}, 0
        for _ in range(count):
            stop = at + 2 + int(words[at + 1])
            lists[words[at]], at = words[at + 2 : stop], stop
        if at != len(words) or len(lists) != count:
            raise ValueError
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except (ValueError, IndexError):
        raise DataError(
            f"{str(path)!r} is not a GAL file in UTF-8 whose counts match its areas and their "
            "neighbours. Write it again, with labels that have no spaces."
        ) from None
    return lists
