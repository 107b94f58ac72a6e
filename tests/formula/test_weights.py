from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import limen
from limen.errors import LimenError
from limen.formula import build_design

DATA = pd.read_csv(Path(__file__).parent / "frozen" / "data.csv")
DATA = DATA.assign(c=DATA.g % 3 + 1, s=np.floor(DATA.z * DATA.w))
DATA = DATA.assign(p=(DATA.s / DATA.w).fillna(0).round(6))
LEARNING = [
    "scale(x)", "center(x)", "standardize(x)", "scale(z, center=False)", "poly(x, 3)",
    "bs(x, df=6)", "ns(x, 4)", "cr(x, df=4)", "cc(x, df=4, constraints='center')", "cut(x, 3)",
    "bs(x, df=5, lower_bound=-1, extrapolation='clip')", "I((x - mean(x)) / sd(x) - median(z))",
]  # fmt: skip


@pytest.mark.parametrize("right", LEARNING)
def test_frequency_weights_are_copies(right):
    weights = {"weights": "w", "cluster_weights": "c", "weight_type": "frequency"}
    design = build_design(f"y ~ {right}", DATA, **weights)
    copied = build_design(f"y ~ {right}", DATA.loc[DATA.index.repeat(DATA.w * DATA.c)])
    assert_allclose(design.sample.rows.fixed, copied.schema.encode(design.data).fixed, atol=1e-12)
    assert not design.sample.sampling


def test_the_scale_of_sampling_weights_changes_nothing():
    formula = "y ~ " + " + ".join(LEARNING)
    one, other = (
        build_design(formula, DATA, weights=DATA.w * scale, weight_type="sampling").sample
        for scale in (1, 1e-3)
    )
    assert one.sampling and other.sampling
    assert_array_equal(one.rows.fixed, other.rows.fixed)


@pytest.mark.parametrize("left", ["s / w", "I(s / w)", "p", "I(1 - (1 - p))"])
@pytest.mark.parametrize(
    "more", [{}, {"weight_type": "frequency"}, {"weight_type": "sampling", "cluster_weights": "c"}]
)
def test_a_proportion_is_its_counts(left, more):
    found = build_design(f"{left} ~ scale(x)", DATA, weights="w", **more).sample
    expected = build_design("cbind(s, w - s) ~ scale(x)", DATA, **more).sample
    for part in ("successes", "trials", "weights", "cluster_weights", "sampling"):
        assert_array_equal(getattr(found, part), getattr(expected, part))
    assert_array_equal(found.rows.fixed, expected.rows.fixed)


def test_a_proportion_fits_saves_and_loads(tmp_path):
    fit = limen.fit("s / w ~ x + (1 | g)", DATA, weights="w")
    fit.save(tmp_path / "m.limen", data=True)
    expected = limen.fit("cbind(s, w - s) ~ x + (1 | g)", DATA)
    assert fit.loglik == expected.loglik
    assert_allclose(limen.load(tmp_path / "m.limen").predict(), expected.predict())


@pytest.mark.parametrize(
    ("left", "arguments", "message"),
    [
        ("y", {"weights": "w"}, "frequency.*sampling.*--weight-type"),
        ("y", {"cluster_weights": "c"}, "--weight-type"),
        ("cbind(s, w - s)", {"weights": "z"}, "--weight-type"),
        ("p", {"weights": "w", "cluster_weights": "c"}, "--weight-type"),
        ("y", {"weights": "z", "weight_type": "frequency"}, "in row 1, but frequency"),
        ("y", {"weights": "w", "weight_type": "samplng"}, "Did you mean 'sampling'"),
        ("s / w", {}, "needs its trials"),
        ("p", {}, "give its trials"),
        ("p", {"weights": "w", "weight_type": "sampling"}, "write cbind"),
        ("p", {"weights": "c"}, "p times weights=, is .* in row"),
        ("w / c", {"weights": "c"}, "exceed the trials"),
    ],
)
def test_refusals(left, arguments, message):
    with pytest.raises(LimenError, match=message):
        build_design(f"{left} ~ x", DATA, **arguments)
