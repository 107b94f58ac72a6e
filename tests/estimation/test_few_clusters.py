"""The adjusted covariance, against the exact results that it reduces to in huge clusters.

With a million trials in a row, the link of its proportion is observed, and the model is linear.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from studies import INVERSE_LINKS, TERMS, study

import limen

TRIALS = 10**6
COLUMNS = ["std_error", "conf_low", "conf_high", "p_value", "df"]


def fitted(right, data, eta, link="probit", **options):
    data = data.assign(y=np.rint(TRIALS * INVERSE_LINKS[link](eta)))
    return limen.fit(f"cbind(y, {TRIALS} - y) ~ {right}", data, link, **options)


def trial(clusters):
    data = pd.DataFrame({"g": range(clusters), "arm": np.arange(clusters) % 2})
    return data, 0.4 * data.arm.to_numpy() + 0.3 * np.random.default_rng(1).normal(size=clusters)


@pytest.mark.parametrize("method", ["auto", "propagation"])
@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("clusters", [4, 8, 30])
def test_a_trial_gets_the_t_test_of_its_clusters(clusters, link, method):
    data, eta = trial(clusters)
    fit, exact = (
        fitted("arm + (1 | g)", data, eta, link, method=method),
        stats.ttest_ind(eta[1::2], eta[::2]),
    )
    row, df = fit.coefficients.iloc[1], clusters - 2
    assert row.df == pytest.approx(df, rel=0.03)
    assert row.estimate / row.std_error == pytest.approx(exact.statistic, rel=0.01)
    reach = np.diff(exact.confidence_interval())[0]
    assert row.conf_high - row.conf_low == pytest.approx(reach, rel=0.03)
    assert fit.parameters[-1] == pytest.approx(
        np.std(eta - np.tile([eta[::2].mean(), eta[1::2].mean()], clusters // 2)), rel=0.01
    )

    profile = limen.confint(fit).iloc[1]
    assert profile.conf_high - profile.conf_low == pytest.approx(reach, rel=0.03)
    test = limen.compare(fitted("(1 | g)", data, eta, link, method=method), fit).iloc[1]
    assert stats.t.isf(test.p_value / 2, df) == pytest.approx(abs(exact.statistic), rel=0.03)


def test_the_sd_gets_the_restricted_likelihoods_limits():
    data, eta = trial(10)
    squares = 5 * (eta[::2].var() + eta[1::2].var())
    excess = lambda r: 8 * (r - 1 - np.log(r)) - stats.chi2.ppf(0.95, 1)  # noqa: E731
    ratios = [optimize.brentq(excess, *ends) for ends in ((1, 20), (0.01, 1))]
    fit = fitted("arm + (1 | g)", data, eta)
    for table in (fit.variance_components, limen.confint(fit, parameters="g")):
        found = table[["conf_low", "conf_high"]].iloc[0]
        np.testing.assert_allclose(found, np.sqrt(squares / 8 / np.array(ratios)), rtol=0.02)


def test_a_split_plot_gets_each_stratums_degrees_of_freedom():
    rng, (g, k) = np.random.default_rng(2), np.divmod(np.arange(32), 4)
    data = pd.DataFrame({"g": g, "k": k, "arm": g % 2, "x": k % 2})
    eta = 0.5 * rng.normal(size=8)[g] + 0.2 * rng.normal(size=32)
    table = fitted("arm + x + (1 | g/k)", data, eta).coefficients.set_index("term")
    assert table.df[["arm", "x"]].tolist() == pytest.approx([6, 23], rel=0.05)


def test_random_slopes_get_the_paired_t_test():
    rng, (g, arm) = np.random.default_rng(3), np.divmod(np.arange(18), 2)
    eta = 0.5 * rng.normal(size=9)[g] + arm * (0.2 + 0.3 * rng.normal(size=9)[g])
    row = fitted("arm + (arm | g)", pd.DataFrame({"g": g, "arm": arm}), eta).coefficients.iloc[1]
    assert row.df == pytest.approx(8, rel=0.05)
    paired = stats.ttest_rel(eta[1::2], eta[::2]).statistic
    assert row.estimate / row.std_error == pytest.approx(paired, rel=0.02)


def test_a_variance_of_zero_still_counts_its_clusters():
    data = pd.DataFrame({"g": range(8), "arm": [0, 1] * 4, "y": [60, 40, 61, 41, 59, 39, 60, 40]})
    fit = limen.fit("cbind(y, 100 - y) ~ arm + (1 | g)", data)
    assert fit.parameters[-1] == 0
    assert limen.avg_comparisons(fit).df.item() == pytest.approx(6, rel=0.02)


@pytest.mark.parametrize("kind", TERMS)
def test_only_the_uncertainty_changes_and_it_is_saved(kind, tmp_path):
    data, formula = study(kind, groups=16, size=8, trials=6, sd=0.6)
    fit, plain = (limen.fit(formula, data, vcov=vcov) for vcov in (None, "model"))
    np.testing.assert_array_equal(fit.parameters, plain.parameters)
    assert (fit.std_errors >= plain.std_errors * (1 - 1e-9)).all()
    table = limen.avg_comparisons(fit, "treated")
    assert 1 <= table.df.item() < np.inf == limen.avg_comparisons(plain, "treated").df.item()
    reach = stats.t.ppf(0.975, table.df) * table.std_error
    np.testing.assert_allclose(table.conf_high - table.estimate, reach)
    fit.save(tmp_path / "m")
    again = limen.load(tmp_path / "m")
    np.testing.assert_allclose(
        limen.avg_comparisons(again, "treated", newdata=data)[COLUMNS], table[COLUMNS]
    )
    assert again.summary() == fit.summary()


def test_many_rows_get_the_quantiles_of_their_own_degrees_of_freedom():
    data, formula = study(groups=10, size=40)
    table = limen.predictions(limen.fit(formula, data), target="typical")
    reach = (
        special.ndtri(table.conf_high) - (eta := special.ndtri(table.estimate))
    ) * stats.norm.pdf(eta)
    np.testing.assert_allclose(reach / table.std_error, stats.t.ppf(0.975, table.df), rtol=1e-5)


def test_coverage_in_small_trials():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        data = pd.DataFrame({"g": range(8), "arm": [0, 1] * 4, "n": rng.integers(10, 90, 8)})
        data["y"] = rng.binomial(data.n, special.ndtr(-0.5 + 0.35 * rng.normal(size=8)))
        covered.append(
            limen.fit("cbind(y, n - y) ~ arm + (1 | g)", data).coefficients.p_value[1] > 0.05
        )
    assert 0.92 < np.mean(covered) < 0.98
