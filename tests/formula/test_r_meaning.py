"""Borrowed syntax means what it does in R, or is refused; saved models keep their own reading."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import limen
from limen.errors import LimenError, LimenWarning, require_choice, suggestion
from limen.formula import build_design
from limen.results.reading import read_design
from limen.results.storage.schemas import schema_from_json, schema_to_json

FROZEN = Path(__file__).parent / "frozen"
DATA = pd.read_csv(FROZEN / "data.csv")
MATRICES = json.loads((FROZEN / "r_matrices.json").read_text())
BEYOND = MATRICES.pop("beyond")
ROWS = [0, 1, 2, 3, 4, 119]


def names(formula, data=DATA):
    return read_design(formula, data).schema.coefficient_names


@pytest.mark.parametrize("right", MATRICES)
def test_matrix_is_rs(right):
    design = build_design(f"y ~ {right}", DATA)
    expected = np.reshape(MATRICES[right], (len(ROWS), -1))
    saved = schema_from_json(json.dumps(schema_to_json(design.schema), allow_nan=False))
    for fixed in (design.sample.rows.fixed[ROWS], saved.encode(DATA.iloc[ROWS]).fixed):
        assert_allclose(fixed, expected, rtol=1e-8, atol=1e-12)


def test_a_natural_spline_goes_on_straight():
    fixed = build_design("y ~ 0 + ns(x, 3)", DATA).schema.encode(pd.DataFrame({"x": [-6, 0.1, 7]}))
    assert_allclose(fixed.fixed.ravel(), BEYOND, rtol=1e-8)


def test_levels_are_named_as_in_r():
    assert names("y ~ 0 + interaction(a, b)")[1] == "interaction(a, b)[q.u]"
    found = names("y ~ 0 + cut(w * 1000, c(0, 2500.5, Inf), include.lowest=T)")
    assert [name.partition("True)")[2] for name in found] == ["[[0,2.5e+03]]", "[(2.5e+03,Inf]]"]


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("source", ["boolean", "object", "text", "csv", "R's csv"])
def test_a_boolean_is_one_wherever_it_came_from(source, gap):
    flag = DATA.flag.astype("boolean").mask(gap & (DATA.index == 0))
    text = flag.astype("string").str.upper()
    data = DATA.assign(flag={"object": flag.astype(object), "text": text}.get(source, flag))
    if "csv" in source:
        data = io.StringIO(data.assign(flag=flag if source == "csv" else text).to_csv(na_rep="NA"))
    design = read_design("y ~ flag/x + (0 + flag | g)", data)
    assert design.schema.coefficient_names[1:] == ("flag", "flag[False]:x", "flag[True]:x")
    assert design.schema.random[0].effects == ("flag[False]", "flag[True]")
    assert_array_equal(design.sample.rows.terms[0].values[:, 0], ~DATA.flag[int(gap) :])


def test_zeros_and_ones_stay_numbers():
    assert names("y ~ flag/x", DATA.astype({"flag": int})) == ("Intercept", "flag", "flag:x")


def test_positions_count_a_factors_unused_levels():
    data = DATA.assign(a=pd.Categorical(DATA.a, ["r", "unused", "p", "q"]))
    design = build_design("y ~ as.numeric(a) + relevel(a, 3)", data)
    assert_array_equal(design.sample.rows.fixed[:, 1], DATA.a.map({"r": 1, "p": 3, "q": 4}))
    assert [name[-2] for name in design.schema.coefficient_names[2:]] == ["r", "q"]
    spelt = build_design("y ~ as.numeric(k)", DATA.astype({"k": str}))
    assert_array_equal(spelt.sample.rows.fixed[:, 1], DATA.k)


@pytest.mark.parametrize("from_file", [False, True])
def test_a_column_wins_over_a_constant(from_file):
    def column(formula, data):
        data = io.StringIO("A title\n\n" + data.to_csv(index=False)) if from_file else data
        return read_design(formula, data).sample.rows.fixed[:, -1]

    assert_allclose(column("y ~ I(T * pi * x)", DATA), np.pi * DATA.x)  # beside a column `t`
    named = DATA.rename(columns={"w": "T", "z": "pi"})
    assert_allclose(column("y ~ I(T * pi + F)", named), DATA.w * DATA.z)
    assert_allclose(column("y ~ . - g + (1 | g)", named.rename(columns={"T": "a b"})), DATA.w)


def test_glmmtmb_spellings():
    for theirs, ours in [
        ("diag(x + a | g)", "(x + a || g)"),
        ("us(0 + a | g/b)", "(0 + a | g/b)"),
        ("(1 | interaction(g, b))", "(1 | g:b)"),
    ]:
        one, other = (build_design(f"y ~ {right}", DATA).schema for right in (theirs, ours))
        assert one.random == other.random
    step = np.arange(len(DATA)) % 4 + 1
    for right, t in [
        ("ar1(factor(t) + 0 | g)", DATA.t),
        ("ar1(t - 1 | g)", DATA.t.astype("category")),
        ("ar1(0 + t | g)", step),
    ]:
        design = build_design(f"y ~ {right}", DATA.assign(t=t))
        again = schema_from_json(schema_to_json(design.schema)).encode(design.data[2:3])
        assert_array_equal(design.sample.rows.terms[0].values[:, 0], step)
        assert again.terms[0].values == 3


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("exp(t + 0 | g)", "Write exponential"),
        ("exp(t | g)", "Write exponential"),
        ("ou(t + 0 | g)", "Write exponential"),
        ("mat(t + 0 | g)", "Write matern"),
        ("cs(a + 0 | g)", "Write us"),
        ("toep(a + 0 | g)", "Write ar1"),
        ("log(t | g)", "not a random term"),
        ("I(1 | g)", "not a random term"),
        ("I(t + 0 | g)", "not a random term"),
        ("ar1(t + 0 | g)", r"ar1\(t \| g\).*ar1\(factor\(t\) \+ 0 \| g\)"),
        ("relevel(factor(k), ref=2)", "ref='3'.*ref='2'"),
        ("relevel(factor(k), ref=10)", "write '10' in quotes"),
        ("C(k, contr.treatment(3))", "ref='2'.*ref='3'"),
        ("C(k, contr.treatment(10))", r"contr.treatment\('10'\)"),
        ("C(relevel(a, 'q'), contr.sum)", "not both"),
        ("z + (x - 1)", "outside any brackets"),
        ("a * (0 + x)", "outside any brackets"),
        ("(1 + x):z", "Leave the 1 out"),
        ("(z + (0 + x) | g)", "outside any brackets"),
        ("log(.)", "only as a term"),
        ("a %in% c('p')", "inside I"),
        ("I(a %in% c('s'))", "never 's'"),
        ("cut(w, c(0, 4, 8))", "row .* w is 0. Widen the breaks"),
        ("max(x, 0)", "pmax"),
        ("lag(x)", "a column of the data"),
    ],
)
def test_other_meanings_are_refused(right, message):
    with pytest.raises(LimenError, match=message):
        build_design(f"y ~ {right}", DATA)


def test_a_logical_or_is_still_one():
    fixed = build_design("y ~ I(flag | w) + exp(x > 0 | z > 0.5)", DATA).sample.rows.fixed
    assert_array_equal(fixed[:, 1], DATA.flag | (DATA.w > 0))
    assert_allclose(fixed[:, 2], np.exp(1.0 * ((DATA.x > 0) | (DATA.z > 0.5))))
    with pytest.warns(LimenWarning, match="never 's'"):
        build_design("y ~ I(a %in% c('p', 's'))", DATA)


def test_only_near_misses_are_suggested():
    known = ["matern", "log", "logit", "age"]
    for typed, meant in [("matren", "matern"), ("aeg", "age"), ("LOGIT", "logit")]:
        assert suggestion(typed, known) == f"Did you mean {meant!r}?"
    assert all("Choose from" in suggestion(typed, known) for typed in ("mean", "lag"))
    with pytest.raises(LimenError, match=r"'log'\. Ask for a ratio"):
        require_choice("link", "log", ["logit"], {"log": "Ask for a ratio."})


@pytest.mark.parametrize(
    ("i", "answer"), list(enumerate(json.loads((FROZEN / "format_1.json").read_text())))
)
def test_format_1_keeps_its_reading(i, answer, tmp_path):
    old = limen.load(FROZEN / f"format_1_{i}.limen")
    old.save(tmp_path / "again.limen")
    new = DATA.assign(T=DATA.t, pi=DATA.z)[:8]
    for fit in (old, limen.load(tmp_path / "again.limen")):
        assert fit.formula == answer["formula"]
        assert list(fit.model.schema.coefficient_names) == answer["names"]
        assert_allclose(fit.predict(new), answer["p"], rtol=1e-10)
