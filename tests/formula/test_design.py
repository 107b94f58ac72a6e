from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from limen.errors import DataError, LimenWarning
from limen.formula import build_design

Y = [0, 1, 1, 0, 1, 0]


def frame(**columns):
    return pd.DataFrame({"y": Y, "x": [0.5, 1.5, 2, 3, 5, 8], "g": list("bbaacc"), **columns})


@pytest.mark.parametrize(
    ("no", "yes"),
    [(0.0, 1.0), (False, True), ("No", "Yes"), ("n", " Y"), ("FALSE", "TRUE"), ("0", "1.0")],
)
@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_response_spellings(no, yes, dtype):
    data = frame(y=pd.Series([yes if y else no for y in Y], dtype=dtype))
    assert_array_equal(build_design("y ~ x", data).sample.successes, Y)
    assert_array_equal(build_design("y ~ x", data, event="0").sample.successes, 1 - np.array(Y))


def test_other_pairs_need_an_event():
    data = frame(y=np.array(Y) + 1.0)
    with pytest.raises(DataError, match=r"'1' and '2'.*event="):
        build_design("y ~ x", data)
    for event in (2, 2.0, "2", "2.0"):
        design = build_design("y ~ x", data, event=event)
        assert (design.schema.event, design.sample.successes.tolist()) == ("2", Y)
    with pytest.raises(DataError, match="not a value"):
        build_design("y ~ x", data, event=0)


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ x", {"y": [0, 1, 2, 0, 1, 0]}, "two values"),
        ("y ~ x", {"y": [1] * 6}, "constant"),
        ("cbind(y, n - y) ~ x", {"n": [1, 0, 1, 1, 1, 1]}, "row 2. The successes exceed"),
        ("cbind(x, y) ~ 1", {}, "0.5 in row 1"),
        ("cbind(y, 0 * y) ~ x", {}, "no failures"),
        ("y ~ x", {"x": [1, 2, np.inf, 3, 4, 5]}, "'x' has an infinite value in row 3"),
        ("y ~ C(x)", {"x": [1, 2, np.inf, 3, 4, 5]}, "'x' has an infinite value in row 3"),
        ("y ~ x", {"x": [None] * 6}, "'x' is missing in every row"),
        ("y ~ x", {"x": ["1", "2", "3", "oops", "1", "2"]}, "'oops' in row 4"),
        ("y ~ x", {"x": ["1,5", "2,5"] * 3}, "'1,5' in row 1"),
        ("y ~ x", {"x": [[1]] * 6}, "containers"),
        ("y ~ g", {"g": list("aAbbcc")}, "differ only in case"),
        ("y ~ (1 | g)", {"g": list("aAbbcc")}, "differ only in case"),
        ("y ~ (1 | g)", {"g": [1e18, 2e18] * 3}, "as text"),
        ("y ~ ar1(t)", {"t": ["01/02/2020", "03/04/2020"] * 3}, "day or the month"),
        ("y ~ ar1(t)", {"t": ["13/02/2020", "02/14/2020"] * 3}, "day or the month"),
        ("y ~ ar1(t)", {"t": ["21-03-15", "21-04-02"] * 3}, "day or the month"),
        ("y ~ ar1(t)", {"t": [20200131, 20200201] * 3}, "dates written as numbers"),
        ("y ~ ar1(t)", {"t": ["2020-02-30", "2020-02-01"] * 3}, "not a real date"),
        ("y ~ exponential(x, t, lonlat=True)", {"t": [0, 0, 95, 0, 0, 0]}, "95 in row 3"),
    ],
)
def test_bad_data(formula, columns, message):
    with pytest.raises(DataError, match=message):
        build_design(formula, frame(**columns))


def test_missing_values_are_counted_once_by_column():
    data = frame(x=[np.nan, np.nan, 2, 3, 5, 8], g=[None, "b", " ", "a", "c", "c"], unused=None)
    with pytest.warns(LimenWarning, match=r"3 of 6 rows.*x \(2\), g \(2\)") as caught:
        design = build_design("y ~ x + (1 | g)", data)
    assert len(caught) == 1
    assert (design.kept.tolist(), design.n_input) == ([3, 4, 5], 6)
    assert design.dropped == {"x": 2, "g": 2}
    assert design.schema.levels(0) == ("a", "c")
    assert design.data.to_dict("list") == {"y": [0, 1, 0], "x": [3, 5, 8], "g": list("acc")}


def test_rows_without_weight_or_trials_are_left_out():
    data = frame(n=[0, 2, 2, 2, 2, 2], w=[1, 0, 2, 3, 4, 5])
    design = build_design(
        "cbind(y, n - y) ~ g", data, weights="w", cluster_weights=[9] * 6, weight_type="frequency"
    )
    assert design.kept.tolist() == [2, 3, 4, 5]
    assert design.sample.weights.tolist() == design.data.w.tolist() == [2, 3, 4, 5]
    assert design.sample.cluster_weights.tolist() == [9] * 4
    assert design.schema.coefficient_names == ("Intercept", "g[T.c]")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of the 6 rows"),
        ([1, 1, -1, 1, 1, 1], "-1 in row 3"),
        ([0] * 6, "No rows are left"),
        ("xx", "Did you mean 'x'"),
        (pd.Series(range(6))[::-1], "another order"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(DataError, match=message):
        build_design("y ~ x", frame(), weights=weights)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "uint8", object, "int64[pyarrow]"])
def test_numeric_types(dtype):
    if "pyarrow" in str(dtype):
        pytest.importorskip("pyarrow")
    column = pd.Series([200, 1, 2, 3, 2, 1], dtype=dtype)
    design = build_design("y ~ I(x * x) + (1 | g)", frame(x=column, g=column))
    assert design.sample.rows.fixed[:, 1].tolist() == [40000, 1, 4, 9, 4, 1]
    assert design.schema.levels(0) == ("1", "2", "3", "200")


def test_text_is_numbers_or_a_factor_as_it_should_be():
    def names(values, right="x"):
        return build_design(f"y ~ 0 + {right}", frame(x=values)).schema.coefficient_names

    assert names(["0", "1", "3+"] * 2) == ("x[0]", "x[1]", "x[3+]")
    assert names(["10", "2"] * 3) == ("x[2]", "x[10]")
    assert names(["None", "NA"] * 3) == ("x[NA]", "x[None]")
    assert names([" 1.5", "2 "] * 3) == names([Decimal("1.5"), Decimal(2)] * 3) == ("x",)
    assert names(["1"] * 5 + ["more"], "C(x)") == ("C(x)[1]", "C(x)[more]")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["007", "7", " 7"], ("007", "7")),
        (["7", "7.0", "10"], ("7", "10")),
        (["é", "e\u0301", "a\xa0b"], ("a b", "é")),
        ([2**62, 2**62 + 1, 2**62], (str(2**62), str(2**62 + 1))),
        ([7, "7", "x"], ("7", "x")),
    ],
)
def test_group_labels(labels, expected):
    assert build_design("y ~ (1 | g)", frame(g=labels * 2)).schema.levels(0) == expected


def test_declared_levels_may_differ_in_case():
    with pytest.warns(LimenWarning, match="kept apart"):
        design = build_design("y ~ C(g)", frame(g=["AA", "Aa", "aa"] * 2))
    assert len(design.schema.coefficient_names) == 3


def test_random_terms():
    design = build_design(
        "y ~ (1 + log(x) || g/h/k) + (0 + h | k) + ar1(x | g:h) + matern(x, k, nu=2.5 | g)",
        frame(h=list("uvuuuv"), k=[1, 1, 1, 2, 1, 1]),
    )
    terms, rows = design.schema.random, design.sample.rows.terms
    assert [t.label for t in terms] == [
        "g", "g:h", "g:h:k", "k", "ar1(x | g:h)", "matern(x, k, nu=2.5 | g)",
    ]  # fmt: skip
    assert (terms[1].effects, terms[1].correlated) == (("Intercept", "log(x)"), False)
    assert (terms[3].effects, terms[3].correlated) == (("h[u]", "h[v]"), True)
    assert (terms[5].option("nu"), terms[5].group, terms[5].effects) == (2.5, ("g",), ("x", "k"))
    labels = np.array(design.schema.levels(2))[rows[2].codes].tolist()
    assert labels == ["b:u:1", "b:v:1", "a:u:1", "a:u:2", "c:u:1", "c:v:1"]
    assert_array_equal(rows[4].codes, rows[1].codes)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d%b%Y", "%B %d, %Y",
     "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "zone", "date"],
)  # fmt: skip
def test_dates_are_days(spelling):
    lags = [0, 1, 14, 30, 31, 400]
    dates = pd.Timestamp("2021-03-01") + pd.to_timedelta(lags, "D")
    special = {"zone": dates.tz_localize("Europe/Paris"), "date": dates.date}
    column = special[spelling] if spelling in special else dates.strftime(spelling)
    design = build_design("y ~ ar1(t | g)", frame(t=column))
    assert (design.sample.rows.terms[0].values[:, 0] - 18687).tolist() == lags
    assert design.schema.variables["t"].kind == "date"


def test_variables_are_described():
    data = frame(v=[1, 2, 3] * 2, s=[1, 0] * 3, e=1.0)
    design = build_design("y ~ C(v) + s + x + offset(e) + (x | g) + ar1(v)", data)
    assert {k: (v.kind, v.roles, v.levels) for k, v in design.schema.variables.items()} == {
        "v": ("factor", ("fixed", "time"), (1, 2, 3)),
        "s": ("binary", ("fixed",), ()),
        "x": ("numeric", ("fixed", "slope"), ()),
        "e": ("binary", ("offset",), ()),
        "g": ("factor", ("group",), ()),
    }


def test_later_edits_of_the_frame_change_nothing():
    data = frame(k=[1, 1, 2, 2, 3, 3], t=pd.date_range("2020", periods=6))
    before = data.copy(deep=True)
    design = build_design("y ~ x + offset(x) + (0 + x | k) + ar1(t)", data)
    data.loc[0, ["y", "x", "k", "t"]] = [1, 99.0, 9, pd.Timestamp("2000")]
    for name in design.data:
        assert design.data[name].tolist() == before[name].tolist()
    rows = design.sample.rows
    assert rows.fixed[0, 1] == rows.offset[0] == rows.terms[0].values[0, 0] == 0.5


def test_without_a_response():
    design = build_design("cbind(a, b) ~ x + (1 | g)", frame(), response=False)
    assert np.isnan(design.sample.successes).all() and list(design.data) == ["x", "g"]


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("copied_cells", [0, 100])
def test_later_edits_of_a_frames_array_change_nothing(dtype, copied_cells, monkeypatch):
    monkeypatch.setattr("limen.formula.design._COPIED_CELLS", copied_cells)
    array = np.column_stack([Y, [128, 0, 3, 4, 5, 6], [-129, 2, 3] * 2, Y]).astype(dtype)
    data = pd.DataFrame(array, columns=["y", "x", "z", "other"], copy=False)
    before = data.copy(deep=True)
    design = build_design("y ~ x + abs(z)", data)
    assert design.source.other.tolist() == Y
    array[:] = 7
    pd.testing.assert_frame_equal(design.data[["x", "z"]], before[["x", "z"]])
    assert design.source.other.tolist() == Y if copied_cells else design.source is None
