"""The prior says the same thing under any coding."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import limen


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    study = rng.choice(list("abcd"), 160, p=[0.4, 0.3, 0.2, 0.1])
    data = pd.DataFrame(
        {"study": study, "arm": rng.integers(2, size=160), "g": np.arange(160) // 8}
    )
    data["x"] = rng.normal(3, 2, 160)
    y = rng.random(160) < special.ndtr(-0.5 + 0.5 * data.arm + 0.2 * (data.x - 3))
    return data.assign(y=y & (study != "a"), other=1 - data.arm, far=1e3 * data.x + 1e6)


@pytest.mark.parametrize(
    "spellings",
    [
        ["arm + study", "arm + relevel(study, ref='c')", "0 + study + arm", "C(study, Sum) + arm"],
        ["arm * study", "other * relevel(study, ref='d')", "study / arm", "0 + study:C(arm)"],
        ["x * study + (1 | g)", "far * relevel(study, ref='b') + (1 | g)"],
        ["study + poly(x, 2)", "study + poly(far, 2)", "study + poly(x, 2, raw=True)"],
    ],
)  # fmt: skip
def test_coding_changes_nothing(trials, spellings):
    first, *others = (limen.fit(f"y ~ {right}", trials, penalty=True) for right in spellings)
    expected = limen.predictions(first)[["estimate", "std_error"]]
    for fit in others:
        assert fit.loglik == pytest.approx(first.loglik, abs=1e-4)
        np.testing.assert_allclose(limen.predictions(fit)[expected.columns], expected, atol=2e-5)


def test_any_two_levels_differ_by_the_prior_sd(trials):
    level = pd.factorize(trials.study, sort=True)[0]

    def negative_log_posterior(b):
        eta = b[level] + b[4] * trials.arm + b[5] * trials.x
        prior = 2 * np.sum((b[:4] - b[:4].mean()) ** 2) + b[4] ** 2
        prior += (b[5] * 2 * trials.x.std(ddof=0)) ** 2
        return prior / (2 * 1.5**2) - special.log_ndtr(np.where(trials.y, eta, -eta)).sum()

    expected = optimize.minimize(negative_log_posterior, np.zeros(6)).x
    fit = limen.fit("y ~ 0 + study + arm + x", trials, penalty=1.5)
    np.testing.assert_allclose(fit.parameters, expected, atol=1e-4)


def test_counts_act_as_copies(trials):
    data = trials.assign(w=1 + 4 * (trials.x > 4))
    formula = "y ~ study + x * arm"
    counted = limen.fit(formula, data, weights="w", weight_type="frequency", penalty=1.0)
    copied = limen.fit(formula, data.loc[data.index.repeat(data.w)], penalty=1.0)
    np.testing.assert_allclose(counted.parameters, copied.parameters, atol=1e-5)
