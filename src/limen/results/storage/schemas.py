"""A schema as plain JSON, and back again with every part checked."""

from __future__ import annotations

import copy
import json
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from limen.data.columns import Column, Storage
from limen.data.labels import Labels, Levels
from limen.errors import LimenError, damage, require_valid
from limen.formula.evaluate import Memory, Table
from limen.formula.groups import Groups
from limen.formula.parse import parse_formula
from limen.formula.schema import Schema, Variable, make_rows


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        "formula": schema.formula,
        "event": schema.event,
        "coefficient_names": list(schema.coefficient_names),
        "variables": {
            name: {"kind": v.kind, "storage": v.storage, "levels": list(v.levels)}
            for name, v in schema.variables.items()
        },
        "levels": {text: levels.tolist() for text, levels in schema.memory.levels.items()},
        "transforms": copy.deepcopy(schema.memory.transforms),
        "groups": [
            {
                "levels": [levels.tolist() for levels in groups.levels],
                "members": None if groups.members is None else groups.members.tolist(),
            }
            for groups in schema.groups
        ],
    }


def schema_from_json(saved: Any) -> Schema:
    try:
        return _rebuild(json.loads(saved) if isinstance(saved, str) else saved)
    except (
        ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
    ) as error:  # fmt: skip
        raise LimenError(f"The saved formula is damaged: {damage(error)}.") from None


def _rebuild(saved: dict[str, Any]) -> Schema:
    formula = parse_formula(saved["formula"])
    require_valid(isinstance(saved["event"], str | None), "the event")
    variables = {}
    for name in formula.uses(response=False):
        entry = saved["variables"][name]
        require_valid(
            entry["kind"] in ("numeric", "binary", "factor", "date"), f"the kind of {name}"
        )
        require_valid(entry["storage"] in get_args(Storage), f"the storage of {name}")
        levels = tuple(levels_from_json(entry["levels"], 0).tolist())
        variables[name] = Variable(entry["kind"], formula.roles(name), levels, entry["storage"])
    memory = Memory(
        {text: levels_from_json(levels, 2) for text, levels in saved["levels"].items()},
        {text: _state(state) for text, state in saved["transforms"].items()},
    )
    require_valid(len(saved["groups"]) == len(formula.random), "the number of random terms")
    groups = tuple(
        _groups(entry, len(part.group))
        for entry, part in zip(saved["groups"], formula.random, strict=True)
    )

    # Coding no rows runs every expression on the saved state, and yields the names.
    none = np.empty(0, dtype=np.int64)
    columns: dict[str, Column] = {
        name: Labels(none, none) if variable.storage == "label" else np.empty(0)
        for name, variable in variables.items()
    }
    _, (names, *effects) = make_rows(formula, Table(columns, 0, memory), lambda *_: none)
    require_valid(list(names) == saved["coefficient_names"], "the list of coefficients")
    random = tuple(replace(p.term, effects=e) for p, e in zip(formula.random, effects, strict=True))
    response = formula.response.name
    return Schema(formula.text, response, saved["event"], names, random, variables, memory, groups)


def levels_from_json(values: Any, fewest: int) -> Levels:
    require_valid(isinstance(values, list) and len(values) >= fewest, "a list of levels")
    kinds = set(map(type, values))
    text = kinds == {str}
    require_valid(text or kinds == {bool} or kinds <= {int, float}, "a list of levels")
    require_valid(len(set(values)) == len(values), "a list of levels")
    if kinds == {int}:
        return np.array(values, dtype=np.int64 if max(values) < 2**63 else np.uint64)
    levels = np.array(values, dtype=object if text else None)
    require_valid(text or bool(np.isfinite(levels).all()), "a list of levels")
    return levels


def _state(state: Any) -> dict[str, Any]:
    require_valid(isinstance(state, dict), "the state of a transform")
    text = json.dumps(state, allow_nan=False)
    require_valid(len(text) < 100_000, "the state of a transform")
    return dict(json.loads(text))


def _groups(entry: dict[str, Any], n_columns: int) -> Groups:
    levels = tuple(levels_from_json(values, 1) for values in entry["levels"])
    require_valid(len(levels) == n_columns, "the number of grouping columns")
    if n_columns < 2:
        return Groups(levels)
    members = np.array(entry["members"])
    sizes = np.array([[len(values)] for values in levels])
    shaped = members.dtype.kind == "i" and members.ndim == 2 and len(members) == n_columns
    require_valid(shaped and bool(((members >= 0) & (members < sizes)).all()), "a list of groups")
    require_valid(np.unique(members, axis=1).shape == members.shape, "a list of groups")
    return Groups(levels, members)
