import numpy as np
import pytest
from scipy import stats
from studies import study

import limen


@pytest.fixture(scope="module")
def data():
    return study(groups=60, sd=0.5, trials=2)[0]


def fit(right, data, **options):
    return limen.fit(f"cbind(y, n - y) ~ {right}", data, **{"vcov": "model", **options})


@pytest.mark.parametrize(
    ("small", "large", "shares"),
    [
        ("x + (1 | g)", "x + treated + (1 | g)", {1: 1}),
        ("x + (1 | g)", "poly(x, 3) + (1 | g)", {2: 1}),
        ("offset(x) + (1 | g)", "x + (1 | g)", {1: 1}),
        ("x", "x + (1 | g)", {1: 0.5}),
        ("x + (1 | g)", "x + (1 + x | g)", {1: 0.5, 2: 0.5}),
        ("x + (1 + x || g)", "x + (1 + x | g)", {1: 1}),
        ("x + (1 | g)", "x + treated + (1 | top/g)", {1: 0.5, 2: 0.5}),
        ("x", "x + (1 | g) + (1 | item)", {1: 0.5, 2: 0.25}),
        ("x + (1 | g)", "x + ar1(t | g)", {1: 0.5}),
        ("x", "x + ar1(t | g)", {1: 0.5, 2: 0.5}),
    ],
)
def test_reference_distributions(data, small, large, shares):
    small, large = fit(small, data), fit(large, data)
    statistic = max(2 * (large.loglik - small.loglik), 0)
    expected = sum(share * stats.chi2.sf(statistic, df) for df, share in shares.items())
    table = limen.compare(large, small)
    assert table.against[0] == 2 and table.df[0] == max(shares) and np.isnan(table.p_value[1])
    assert table.p_value[0] == pytest.approx(
        expected if statistic > 1e-4 else 1, abs=0.01 * expected
    )


def test_a_zero_variance_is_rejected_at_the_nominal_rate():
    studies = (study(groups=60, sd=0.0, seed=seed)[0] for seed in range(200))
    p = np.array(
        [
            limen.compare(fit("x + treated", d), fit("x + treated + (1 | g)", d)).p_value[1]
            for d in studies
        ]
    )
    assert 0.13 < (p < 0.2).mean() < 0.26 and 0.42 < (p == 1).mean() < 0.65


def test_models_that_do_not_nest_get_criteria_only(data):
    base = fit("x + (1 | g)", data)
    for other in (
        fit("treated + t + (1 | g)", data),
        fit("x + t + (1 | item)", data),
        fit("x + t + (1 | g)", data, link="logit"),
        fit("x + t + (1 | g)", data, penalty=True),
    ):
        table = limen.compare(base, other)
        assert table.p_value.isna().all() and table.test[1].startswith("none")
        assert table.aic.tolist() == [base.aic, other.aic]


def test_rows_and_responses_must_be_the_same(data, tmp_path):
    same = data.index[data.y == data.y[0]]
    gappy = data.assign(a=data.x.mask(data.index == same[0]), b=data.x.mask(data.index == same[1]))
    with pytest.warns(limen.LimenWarning, match="Dropped"):
        a, b = fit("a", gappy), fit("b", gappy)
    a.save(tmp_path / "a.limen")
    for a in (a, limen.load(tmp_path / "a.limen")):  # noqa: B020
        for other in (
            b,
            fit("x", data),
            fit("a", gappy.dropna(subset="a").assign(y=lambda d: 2 - d.y)),
        ):
            with pytest.raises(limen.LimenError, match="fitted to different"):
                limen.compare(a, other)
        assert limen.compare(a, fit("a + (1 | g)", gappy.dropna(subset="a"))).p_value[1] < 0.05
