import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from limen.errors import LimenError
from limen.formula import UNKNOWN_GROUP, build_design
from limen.results.storage.schemas import schema_from_json, schema_to_json

DATA = pd.DataFrame(
    {
        "y": [0, 1] * 4,
        "x": [1.0, 2, 3, 5, 8, 13, 21, 34],
        "f": list("aabbccab"),
        "g": [7, 7, 9, 9, 12, 12, 7, 9],
        "h": list("uvuvuuuv"),
        "t": pd.date_range("2020-01-01", periods=8),
    }
)
FORMULA = "y ~ poly(x, 2) + f + I(x > 4) + offset(log(x)) + (x | g/h) + ar1(t | g)"
SCHEMA = build_design(FORMULA, DATA).schema


def test_population_rows_need_no_group_or_time():
    rows = SCHEMA.encode(DATA[["x", "f"]].iloc[[4]])
    assert_array_equal(rows.fixed, SCHEMA.encode(DATA).fixed[[4]])
    assert [term.codes.tolist() for term in rows.terms] == [[UNKNOWN_GROUP]] * 3
    assert np.isnan(rows.terms[2].values).all()
    with pytest.raises(LimenError, match="no column 'f'"):
        SCHEMA.encode(DATA[["x"]])


def test_missing_values_give_nan_in_their_own_columns():
    rows = SCHEMA.encode(pd.DataFrame({"x": [np.nan, 2, 0], "f": ["a", None, "a"]}))
    assert np.isnan(rows.fixed).astype(int).tolist() == [
        [0, 1, 1, 0, 0, 1],
        [0, 0, 0, 1, 1, 0],
        [0, 0, 0, 0, 0, 0],
    ]
    assert np.isnan(rows.offset).tolist() == [True, False, True]
    assert len(SCHEMA.encode(DATA.iloc[:0])) == 0


@pytest.mark.parametrize(
    "g", [[9, 7, 5, 6, 5, None], ["9", "7.0", "007", "x", "007", ""], [9.0, 7, 7.5, 8, 7.5, np.nan]]
)
def test_groups_are_found_however_they_are_typed(g):
    rows = SCHEMA.encode(pd.DataFrame({"x": 1, "f": "a", "g": g, "h": list("vwuuuu")}))
    outer, inner = rows.terms[0].codes, rows.terms[1].codes
    assert outer[[0, 1, 5]].tolist() == [1, 0, UNKNOWN_GROUP]
    assert sorted(outer[2:4]) == [3, 4] and outer[4] == outer[2]
    assert SCHEMA.levels(1)[inner[0]] == "9:v"
    assert sorted(inner[1:4]) == [5, 6, 7] and inner[4] == inner[2] and inner[5] == UNKNOWN_GROUP


def test_a_known_group_in_another_case_is_not_taken_as_new():
    with pytest.raises(LimenError, match="differ only in case: 'u' and 'U'"):
        SCHEMA.encode(DATA.assign(h="U"))


def test_numbers_are_not_taken_for_dates():
    with pytest.raises(LimenError, match="'t' holds numbers, but the model was fitted to dates"):
        SCHEMA.encode(DATA.assign(t=2020))


@pytest.mark.parametrize(
    "restore",
    [
        lambda s: pickle.loads(pickle.dumps(s)),
        lambda s: schema_from_json(json.dumps(schema_to_json(s))),
    ],
)
def test_round_trip(restore):
    schema = restore(SCHEMA)
    assert (schema.random, schema.variables) == (SCHEMA.random, SCHEMA.variables)
    rows, expected = schema.encode(DATA[::-1]), build_design(FORMULA, DATA).sample.rows[::-1]
    assert_array_equal(rows.fixed, expected.fixed)
    for term, wanted in zip(rows.terms, expected.terms, strict=True):
        assert_array_equal(term.codes, wanted.codes)
        assert_array_equal(term.values, wanted.values)


def test_the_allow_list_holds_on_load():
    with pytest.raises(LimenError, match="not a function that formulas allow"):
        schema_from_json({**schema_to_json(SCHEMA), "formula": "y ~ print(x)"})


@pytest.mark.filterwarnings("ignore:.*extrapolated")
def test_damaged_json_gives_a_clear_error():
    rng, refused = random.Random(0), 0
    text = json.dumps(
        schema_to_json(build_design(FORMULA + " + bs(x, df=4) + scale(x)", DATA).schema)
    )
    for _ in range(400):
        parent = saved = json.loads(text)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8):
                break
            parent = parent[key]
        parent[key] = rng.choice([None, -1, 10**30, float("nan"), "z", [], {}, [[1]], True])
        if rng.random() < 0.2:
            del parent[key]
        try:
            rows = schema_from_json(saved).encode(DATA)
        except LimenError:
            refused += 1
        else:
            assert rows.fixed.shape == (8, 11)
    assert refused > 250


def test_a_schema_without_groups_names_none_and_knows_none():
    data = DATA.assign(g="ward" + DATA.g.astype(str), h="bed" + DATA.h)
    full = build_design("y ~ f + I(h == 'bedu') + (1 | g/h) + (1 | f) + ar1(t)", data).schema
    text = json.dumps(schema_to_json(full, groups=False))
    assert "ward" not in text and "bedv" not in text
    schema = schema_from_json(text)
    assert full.has_groups and not schema.has_groups
    assert not schema_from_json(schema_to_json(schema)).has_groups
    assert schema.variables["f"].levels == ("a", "b", "c")
    rows, known = schema.encode(data), full.encode(data)
    assert_array_equal(rows.fixed, known.fixed)
    for t, count in enumerate([3, 5, 3]):
        assert schema.n_levels(t) == count
        assert_array_equal(rows.terms[t].codes, count + known.terms[t].codes)
    assert not rows.terms[3].codes.any()


def test_two_valued_columns_keep_their_values():
    data = DATA.assign(a=[-0.5, 0.5] * 4, b=[2, 1] * 4, t=pd.to_datetime([3, 10] * 4, unit="D"))
    schema = schema_from_json(schema_to_json(build_design("y ~ a + b + t + x", data).schema))
    assert [(v.kind, v.values) for v in schema.variables.values()] == [
        ("binary", (-0.5, 0.5)), ("binary", (1, 2)), ("date", (3, 10)), ("numeric", ()),
    ]  # fmt: skip
