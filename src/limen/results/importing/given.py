"""Read coefficients and their covariance as other programs name them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats
from limen.errors import LimenError, suggestion
from limen.formula import Schema

_INTERCEPTS = {"(intercept)", "intercept", "_cons", "const", "constant"}
_PARTS = re.compile(r"[:#](?![^(\[]*[)\]])")
_CODED = re.compile(r"(.*?)\[(?:T\.)?(.*)\]")
_FACTOR = re.compile(r"^(?:as\.factor|factor|C)\(([^(),]*)\)")
_STATA_LEVEL = re.compile(r"(\d+)(?:bn)?\.(\w+)")
_STATA_BASE = re.compile(r"(^|#)(\d+b?o?(?<=[bo])|c?o)\.")


def plain(name: object) -> tuple[str, ...]:
    """A form in which `C(period)[T.2]`, `factor(period)2` and `2.period` agree."""
    parts = []
    for part in _PARTS.split("".join(str(name).split()).replace("^", "**").replace("`", "")):
        if coded := _CODED.fullmatch(part):
            part = coded[1] + coded[2]
        elif level := _STATA_LEVEL.fullmatch(part):
            part = level[2] + level[1]
        part = _FACTOR.sub(r"\1", part).removeprefix("c.")
        part = re.sub("TRUE$", "True", part)
        parts.append("Intercept" if part.lower() in _INTERCEPTS else part)
    return tuple(sorted(parts))


def numbers(values: Any, what: str) -> Floats:
    """Floats, or an error that says which argument is at fault."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(dtype=float, na_value=np.nan)
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise LimenError(f"{what} must be numbers, not {str(values)[:80]!r}.") from None


def locate(given: list[Any], names: list[str], schema: Schema, what: str) -> list[int | None]:
    """The position of each given name; None for a base level, which Stata lists too."""
    # A 0/1 column is 1.smoke in Stata, and a true/false one is smokeTRUE in R.
    binary = [name for name, variable in schema.variables.items() if variable.kind == "binary"]
    same = {name + mark: name for name in binary for mark in ("1", "True")}
    forms = [plain(name) for name in names]
    found: list[int | None] = []
    for name in given:
        form = plain(name)
        form = form if form in forms else tuple(sorted(same.get(part, part) for part in form))
        if name in names:
            j = names.index(name)
        elif forms.count(form) == 1:
            j = forms.index(form)
        elif _STATA_BASE.search(str(name)):
            found.append(None)
            continue
        else:
            raise LimenError(
                f"{what} names {name!r}, which the formula does not give for these data. "
                + suggestion(name, names)
            )
        if j in found:
            raise LimenError(f"{what} gives {names[j]!r} twice.")
        found.append(j)
    return found


def read_coefficients(given: Any, schema: Schema) -> tuple[Floats, list[int | None]]:
    """The coefficients in the model's order, and the position of each as it was given."""
    names = list(schema.coefficient_names)
    if isinstance(given, pd.DataFrame):
        table = given.rename(columns=lambda name: str(name).lower())
        if "estimate" not in table:
            raise LimenError("A frame of coefficients needs the columns 'term' and 'estimate'.")
        given = (table.set_index("term") if "term" in table else table)["estimate"]
    order: list[int | None] = list(range(len(names)))
    if isinstance(given, Mapping):
        given = pd.Series(list(given.values()), list(given), dtype=object)
    if isinstance(given, pd.Series) and given.index.dtype.kind not in "iu":
        order = locate(given.index.tolist(), names, schema, "coefficients=")
        if absent := [name for j, name in enumerate(names) if j not in order]:
            raise LimenError(f"coefficients= has no value for {', '.join(map(repr, absent))}.")
    values = np.atleast_1d(numbers(given, "coefficients="))
    if values.shape != (len(order),):
        raise LimenError(
            f"coefficients= has {values.size} values, but the formula has {len(names)}: "
            f"{', '.join(names)}."
        )
    coefficients = np.empty(len(names))
    for i, (j, value) in enumerate(zip(order, values, strict=True)):
        if j is not None:
            coefficients[j] = value
        elif value != 0:
            raise LimenError(f"{given.index[i]!r} is a base level, but its value is {value:g}.")
    return coefficients, order


def read_covariance(
    given: Any, names: list[str], schema: Schema, order: list[int | None], aliased: list[int]
) -> tuple[Floats, bool]:
    """A square root of the covariance, and whether it covers every parameter."""
    p, size = len(schema.coefficient_names), len(names)
    given = pd.DataFrame(given) if isinstance(given, Mapping) else given
    matrix = numbers(given, "vcov=")
    matrix = np.atleast_2d(matrix) if matrix.size else np.empty((0, 0))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise LimenError(f"vcov= must be a square matrix, but has the shape {matrix.shape}.")
    if isinstance(given, pd.DataFrame) and given.columns.dtype.kind not in "iu":
        order = locate(given.columns.tolist(), names, schema, "vcov=")
        if set(given.index) == set(given.columns):
            matrix = matrix[given.index.get_indexer(given.columns)]
    elif len(matrix) == len(order) + size - p:
        order = [*order, *range(p, size)]
    elif len(matrix) != len(order):
        raise LimenError(
            f"vcov= has {len(matrix)} rows. Give {len(order)} for the coefficients alone, or "
            f"{len(order) + size - p} with the variance parameters after them."
        )
    complete = any(j is not None and j >= p for j in order) or size == p
    if absent := set(range(size if complete else p)) - {*order, *aliased}:
        raise LimenError(f"vcov= has no row for {names[min(absent)]!r}.")
    source = [i for i, j in enumerate(order) if j is not None and j not in aliased]
    target = np.array([order[i] for i in source], dtype=np.int64)
    part = _root(matrix[np.ix_(source, source)])
    root = np.zeros((size, part.shape[1]))
    root[target] = part
    return root, complete


def _root(matrix: Floats) -> Floats:
    if not matrix.size:  # a model of offsets alone, or of no coefficients
        return matrix
    if not np.isfinite(matrix).all() or (np.diag(matrix) < 0).any() or not matrix.any():
        raise LimenError("vcov= must hold finite numbers, with variances on its diagonal.")
    sd = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(*[np.where(sd > 0, sd, 1.0)] * 2)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise LimenError("vcov= is not symmetric. Give the whole matrix, not one triangle.")
    spread, axes = np.linalg.eigh(correlation)
    if spread[0] < -1e-6:
        raise LimenError(
            "vcov= is not a covariance matrix: some combination of the parameters would have a "
            "negative variance. Check its order, and copy it with more digits."
        )
    kept = spread > 1e-15
    return sd[:, None] * axes[:, kept] * np.sqrt(spread[kept])
