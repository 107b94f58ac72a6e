import random
import warnings

import numpy as np
import pandas as pd
import pytest

from limen.errors import FormulaError, LimenError, LimenWarning, LimitError
from limen.formula import build_design, parse_formula
from limen.results.storage.schemas import schema_from_json, schema_to_json


def test_columns_and_labels():
    formula = parse_formula(
        "cbind(k, n - k) ~ `a b` + class + offset(log(e)) + t + (1 + x | c/d) + (1 | t)"
    )
    assert set(formula.columns) == {"k", "n", "a b", "class", "e", "t", "x", "c", "d"}
    assert formula.label_columns == ("c", "d")  # t is a number too


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "ends where"),
        ("y + x", "one '~'"),
        ("y ~ x ~ z", "one '~'"),
        ("y ~ x +", "ends where"),
        ("y ~ (1 | g", "never closed"),
        ("y ~ `a b", "never closed"),
        ("y ~ my age", "backticks"),
        ("y ~ 'age'", "backticks"),
        ("y ~ x + 1 | g", "in brackets"),
        ("y ~ x * (1 | g)", "in brackets"),
        ("y ~ x - (1 | g)", "not subtracted"),
        ("y ~ x^2", r"I\(x \*\* 2\)"),
        ("y ~ 2 * x", "only numbers"),
        ("y ~ (0 | g)", "no effects"),
        ("y ~ (1 | a + b)", "its own term"),
        ("y ~ (1 | log(g))", "named by columns"),
        ("y ~ (1 | g) + (x | g)", "Intercept of g is given twice"),
        ("y ~ (1 | a/b) + (1 | b:a)", "given twice"),
        ("y ~ exponential(a, b) + matern(b, a, nu=0.5)", "given twice"),
        ("y ~ offset(z) + offset(z)", "given twice"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ exponental(a, b)", "Did you mean 'exponential'"),
        ("y ~ matern(a, nu=2)", "0.5, 1, 1.5 or 2.5"),
        ("y ~ matern(a, b, lonlta=True)", "Did you mean 'lonlat'"),
        ("y ~ exponential(a, lonlat=True)", "two coordinates"),
        ("y ~ exponential(a, b, c, d)", "one to three"),
        ("y ~ exponential(a + b)", "commas"),
        ("y ~ ar1(a, b)", "one time column"),
        ("y ~ ar1(factor(t) | g)", "not as a factor"),
        ("y ~ y", "cannot also be"),
        ("cbind(y) ~ x", "two counts"),
        ("y ~ open('file')", "not a function that formulas allow"),
        ("y ~ np.load('file')", "not a function that formulas allow"),
        ("y ~ I(x.sum())", "not a function that formulas allow"),
        ("y ~ I(x[0])", "Unexpected"),
        ("y ~ log(x, out=z)", "no option 'out'"),
        ("y ~ scale(x, _state=1)", "no option"),
        ("y ~ bs(x, df=z)", "Expected a number"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(FormulaError, match=message):
        parse_formula(formula)


def test_error_marks_the_spot():
    with pytest.raises(FormulaError) as caught:
        build_design("y ~ smokes + age", pd.DataFrame({"y": [0], "smoke": [0], "age": [0]}))
    assert str(caught.value).splitlines() == [
        "The data have no column 'smokes'. Did you mean 'smoke'?",
        "    y ~ smokes + age",
        "        ^^^^^^",
    ]


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("y ~ " + "x + " * 3000 + "x", "10,000"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "25"),
        ("y ~ I(" + "-" * 500 + "x)", "25"),
        ("y ~ I(" + "x**" * 500 + "x)", "25"),
        ("y ~ " + "*".join("abcdefghijkl"), "8"),
        ("y ~ (" + "+".join(f"x{i}" for i in range(900)) + ")^999999999", "2,000"),
    ],
    ids=range(6),
)
def test_limits(formula, limit):
    with pytest.raises(LimitError, match=limit):
        parse_formula(formula)


def test_long_and_deep_formulas_within_the_limits():
    assert len(parse_formula("y ~ " + "+".join(f"x{i}" for i in range(1500))).columns) == 1501
    formula = "y ~ " + "I(x | x & x > x + x * " * 24 + "x" + ")" * 24
    data = pd.DataFrame({"y": [0, 1], "x": [0.0, 1.0]})
    assert build_design(formula, data).sample.rows.fixed.shape == (2, 2)


SEEDS = [
    "y ~ x * f + log ( z ) + ( 1 + x | g / h )",
    "cbind ( y , n - y ) ~ C ( f , contr.treatment ( 'b' ) ) + offset ( z ) + ( 0 + f || g )",
    "y ~ bs ( x , df = 4 ) + poly ( z , 2 ) : f + ar1 ( d | g )",
    "y ~ I ( f == 'a' ) + scale ( x , True ) + matern ( x , z , nu = 1.5 , lonlat = True | h )",
    "I ( x > 0 ) ~ ( z + f + n ) ^ 2 - 1 + cr ( z , knots = [ 1 , 1.5 ] )",
    "y ~ C ( n , contr.sum , levels = [ 1 , 2 ] ) + where ( x > 0 , z , - 1 ) + C ( d )",
]


def test_fuzzed_formulas_give_a_design_or_a_clear_error():
    rng, draw = random.Random(1), np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "y": np.arange(24) % 2,
            "n": draw.integers(1, 3, 24),
            "x": draw.normal(size=24),
            "z": draw.uniform(0.5, 2, 24),
            "f": list("abc") * 8,
            "g": np.arange(24) // 4,
            "h": list("uuvv") * 6,
            "d": pd.date_range("2020-01-01", periods=24),
        }
    )
    extras = "` ' { } ! & % . 1e999 np.pi é \0 cc center"
    words = " ".join([*SEEDS, extras]).split()
    built = 0
    for _ in range(4000):
        tokens = rng.choice(SEEDS).split()
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.sample(words, rng.choice([0, 1, 1]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LimenWarning)
            try:
                design = build_design(" ".join(tokens), data)
            except LimenError:
                continue
            again = schema_from_json(schema_to_json(design.schema)).encode(design.data)
        built += 1
        assert np.isfinite(again.fixed).all(), tokens
        np.testing.assert_allclose(again.fixed, design.sample.rows.fixed, err_msg=str(tokens))
    assert built > 100
