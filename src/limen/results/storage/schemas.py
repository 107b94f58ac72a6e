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
from limen.formula.evaluate import Evaluator, Learned
from limen.formula.parse import parse_formula
from limen.formula.random_terms import Groups
from limen.formula.schema import MVBIND, Schema, Variable, make_rows


def schema_to_json(schema: Schema, groups: bool = True) -> dict[str, Any]:
    """Without `groups`, only their number is kept, and the labels that name coefficients."""
    groups = groups and schema.has_groups
    coded = [tuple(levels.tolist()) for levels in schema.learned.levels.values()]
    return {
        "formula": schema.formula,
        "event": schema.event,
        "coefficient_names": list(schema.coefficient_names),
        "variables": {
            name: {
                "kind": v.kind,
                "storage": v.storage,
                "levels": list(v.levels)
                if groups or "group" not in v.roles or v.levels in coded
                else [],
                "values": list(v.values),
            }
            for name, v in schema.variables.items()
        },
        "levels": {text: levels.tolist() for text, levels in schema.learned.levels.items()},
        "transforms": copy.deepcopy(schema.learned.transforms),
        "references": dict(schema.learned.references),
        "booleans": sorted(schema.learned.booleans),
        "has_groups": groups,
        "by_code": schema.by_code,
        "groups": [
            {
                "levels": [levels.tolist() for levels in own.levels],
                "members": None if own.members is None else own.members.tolist(),
            }
            if groups and not own.unlabelled
            else len(own)
            for own in schema.groups
        ],
    }


def schema_from_json(saved: Any, version: int = 2) -> Schema:
    """`version` is the format of the file that held it."""
    try:
        saved = json.loads(saved) if isinstance(saved, str) else saved
        return _rebuild(saved if version > 1 else _from_format_1(saved))
    except (
        ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
    ) as error:  # fmt: skip
        raise LimenError(f"The saved formula is damaged: {damage(error)}.") from None


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 took booleans for numbers and every reference for a label, so it learned neither.

    Its text needs no change: what is now refused or resolved is so only as a model is built.
    """
    variables = {
        name: {**entry, "values": [0, 1] if entry["kind"] == "binary" else []}
        for name, entry in saved["variables"].items()
    }
    return {
        "has_groups": True,
        "by_code": True,
        "references": {},
        "booleans": [],
        **saved,
        "variables": variables,
    }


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
        pair = tuple(map(float, levels_from_json(entry["values"], 0)))
        require_valid(
            len(pair) == 2 or (not pair and entry["kind"] != "binary"), f"{name}'s values"
        )
        variables[name] = Variable(
            entry["kind"], formula.roles(name), levels, entry["storage"], pair
        )
    learned = Learned(
        {text: levels_from_json(levels, 2) for text, levels in saved["levels"].items()},
        {text: _state(state) for text, state in saved["transforms"].items()},
        dict(saved["references"]),
        set(saved["booleans"]),
    )
    for text, reference in learned.references.items():
        require_valid(reference in range(len(learned.levels[text])), f"the reference of {text}")
    require_valid(len(saved["groups"]) == len(formula.random), "the number of random terms")
    groups = tuple(
        (_groups if saved["has_groups"] and not part.node.calls("mvbind") else _unlabelled)(
            entry, len(part.group)
        )
        for entry, part in zip(saved["groups"], formula.random, strict=True)
    )

    if formula.outcomes:
        events = learned.transforms[MVBIND]["events"]
        named = all(isinstance(event, str | None) for event in events)
        require_valid(named and len(events) == len(formula.outcomes), "the events")

    # Coding no rows runs every expression on the saved state, and yields the names.
    none = np.empty(0, dtype=np.int64)
    columns: dict[str, Column] = {
        name: Labels(none, none) if variable.storage == "label" else np.empty(0)
        for name, variable in variables.items()
    }
    _, (names, *effects) = make_rows(formula, Evaluator(columns, 0, learned), lambda *_: none)
    require_valid(list(names) == saved["coefficient_names"], "the list of coefficients")
    random = tuple(replace(p.term, effects=e) for p, e in zip(formula.random, effects, strict=True))
    response = formula.response.name
    return Schema(
        formula,
        response,
        saved["event"],
        names,
        random,
        variables,
        learned,
        groups,
        bool(saved["has_groups"]),
        bool(saved["by_code"]),
    )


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


def _unlabelled(count: int, n_columns: int) -> Groups:
    require_valid(type(count) is int and 0 < count < 2**53, "the number of groups")
    none = np.empty((n_columns, 0), dtype=np.int64)
    return Groups(
        tuple(none), none if n_columns > 1 else None, count if n_columns or count > 1 else 0
    )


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
