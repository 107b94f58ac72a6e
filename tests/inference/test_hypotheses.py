"""Hypotheses, term tests, adjustments and pooling, against R and against sums done by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import limen
from limen.cli import main
from limen.inference.multiplicity import LargestStatistic, adjusted_p_values

close = np.testing.assert_allclose
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high", "p_value", "df"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(16), 40)
    x, f, arm = rng.normal(size=640), rng.choice(list("abc"), 640), np.where(g % 2, "t", "c")
    eta = 0.5 * x + 0.4 * (f == "b") + 0.3 * (g % 2) + 0.6 * rng.normal(size=16)[g]
    return pd.DataFrame({"y": 1 * (eta > rng.normal(size=640)), "x": x, "f": f, "arm": arm, "g": g})


@pytest.fixture(scope="module")
def fit(data):
    return limen.fit("y ~ x + arm * f + (1 | g)", data)


@pytest.fixture(scope="module")
def refits(fit):
    return limen.bootstrap(fit, n=20, n_jobs=1)


def test_a_ratio_has_the_delta_methods_error(fit):
    names = ["x", "arm[T.t]:f[T.b]"]
    a, b = fit.coefficients.set_index("term").estimate[names]
    slope = np.array([-b / a**2, 1 / a])
    for text in ("arm[T.t]:f[T.b] / x = 1", "`arm[T.t]:f[T.b]`/x==1"):
        row = limen.hypotheses(fit, text).iloc[0]
        close(row.estimate, b / a - 1)
        close(row.std_error**2, slope @ fit.vcov.loc[names, names] @ slope, 1e-6)
        assert row.quantity == "`arm[T.t]:f[T.b]` / x - 1"
    table = limen.hypotheses(fit, list(fit.coefficients.term))
    close(table[NUMBERS], fit.coefficients[NUMBERS], 1e-6)
    row = limen.hypotheses(fit, "log(sd(g: Intercept), base=2) = x - 1").iloc[0]
    close(row.estimate, np.log2(fit.parameters[-1]) - a + 1)
    assert row.quantity.endswith("- (x - 1)")


def test_a_joint_test_counts_dependent_hypotheses_once(fit):
    names = ["f[T.b]", "f[T.c]"]
    b = fit.coefficients.set_index("term").estimate[names]
    for texts in (names, [*names, "f[T.b] = f[T.c]"]):
        row = limen.hypotheses(fit, texts, joint=True).iloc[0]
        close(row.statistic, b @ np.linalg.solve(fit.vcov.loc[names, names], b) / 2, 1e-6)
        close(row.p_value, stats.f.sf(row.statistic, 2, row.df))
    with pytest.raises(limen.LimenError, match="do not follow"):
        limen.hypotheses(fit, ["x = 0", "x = 1"], joint=True)
    each = limen.avg_comparisons(fit, "arm", comparison="ratio")
    close(limen.avg_comparisons(fit, "arm", comparison="ratio", joint=True).p_value, each.p_value)


@pytest.mark.parametrize(
    "text",
    ["x > 0", "x = 1 = 2", "floor(x)", "__import__('os')", "z = 0", "1 = 1", "x:f", "", "scale(x)",
     "x.real", "'x'", [], [1, 2], {"x": 1}, np.zeros(8), ["x", 1], None],
)  # fmt: skip
def test_bad_hypotheses_are_refused(fit, text):
    with pytest.raises(limen.LimenError):
        limen.hypotheses(fit, text)


def test_aliased_and_boundary_parameters_are_refused(data):
    twins = pd.concat([data.assign(g=0), data.assign(g=1), data.assign(g=2)]).eval("z = 2 * x")
    with pytest.warns(limen.LimenWarning):
        fit = limen.fit("y ~ x + z + f + (1 | g)", twins)
    for text, reason in (("z = 0", "aliased"), ("sd(g: Intercept) = 1", "boundary")):
        with pytest.raises(limen.LimenError, match=reason):
            limen.hypotheses(fit, text)
    assert limen.anova(fit).df_num.tolist() == [0, 0, 2]


@pytest.mark.parametrize("target", ["population", "specific"])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_difference_of_rows_is_the_comparison(fit, refits, target, bootstrap):
    options = {"target": target, "interval": refits if bootstrap else "delta"}
    rows = pd.DataFrame({"x": 0.3, "f": "a", "arm": ["c", "t"], "g": 3})
    expected = limen.comparisons(fit, "arm", newdata=rows[:1], **options)[NUMBERS]
    for hypothesis in ("b1 = b0", "pairwise", "reference", "sequential", [-1, 1]):
        found = limen.predictions(fit, rows, hypothesis=hypothesis, **options)
        close(found[NUMBERS], expected, 1e-5)
    expected = limen.avg_comparisons(fit, {"f": ["b", "c"]}, **options)[NUMBERS]
    close(limen.avg_comparisons(fit, "f", hypothesis="b1 - b0", **options)[NUMBERS], expected, 1e-5)


def test_two_clusters_differ_by_their_posteriors_too(fit):
    rows = pd.DataFrame({"x": 0.0, "f": "a", "arm": "c", "g": [2, 4]})
    found = limen.predictions(fit, rows, target="specific", hypothesis="b1 - b0")
    expected = limen.comparisons(fit, {"g": [2, 4]}, newdata=rows[:1], target="specific")
    close(found[NUMBERS], expected[NUMBERS], 1e-5)


@pytest.mark.parametrize(
    "analysis",
    [limen.avg_predictions, limen.avg_comparisons, limen.avg_slopes, limen.icc, limen.correlogram,
     limen.marginal_coefficients, lambda fit, by, **kw: limen.correlations(fit, [0], [1], **kw)],
)  # fmt: skip
def test_every_analysis_takes_hypotheses_across_groups(fit, refits, analysis):
    for interval in ("delta", refits):
        table = analysis(fit, by="arm", interval=interval)
        k = table.estimate.last_valid_index()
        found = analysis(fit, by="arm", interval=interval, hypothesis=[f"b{k} / b1 = 1", f"b{k}"])
        close(found.estimate, [table.estimate[k] / table.estimate[1] - 1, table.estimate[k]])
        close(found.std_error[1], table.std_error[k], 1e-5, 1e-12)
    close(limen.pool([table, table[::-1]]).estimate, table.estimate, atol=1e-12)


def test_rows_are_counted_as_the_table_shows_them(data):
    with pytest.warns(limen.LimenWarning):
        fit = limen.fit("y ~ x + f", data.assign(x=data.x.where(data.index != 1)))
    table = limen.comparisons(fit)
    found = limen.comparisons(fit, hypothesis=["b1", "b2", "b645"])
    close(found[NUMBERS[:2]], table[NUMBERS[:2]].iloc[[1, 2, 645]], 1e-6)
    assert found.quantity[2] == "(f, b - a, rowid=5)"
    with pytest.raises(limen.LimenError, match="the limit is"):
        limen.predictions(fit, hypothesis="pairwise")


def test_anova_matches_lme4(ohio, tmp_path):
    fit = limen.fit("resp ~ C(age) * smoke + (1 | id)", ohio, vcov="model")
    table = limen.anova(fit)
    # Differences of Wald statistics from glmer's vcov, at 25 nodes.
    close(table.statistic * table.df_num, [10.452405, 2.054640, 2.171205], 2e-3)
    fit.save(tmp_path / "m.limen")
    pd.testing.assert_frame_equal(limen.anova(limen.load(tmp_path / "m.limen")), table)


def test_anova_ignores_the_coding(data):
    def table(formula, rows=data):
        return limen.anova(limen.fit(f"y ~ {formula} + (1 | g)", rows)).iloc[:, 1:].to_numpy(float)

    one = table("poly(x, 2) + arm * f")
    close(table("poly(x, 2) + C(arm, Sum) * relevel(f, ref='c')"), one, 2e-3)
    gap = data.query("not (arm == 'c' and f == 'a')")
    with pytest.warns(limen.LimenWarning):
        one, two = table("arm * f", gap), table("C(arm, Sum) * C(f, Helmert)", gap)
    close(one, two, 2e-3)
    assert one[:, 1].tolist() == [1, 2, 1]
    with pytest.warns(limen.LimenWarning, match="no test of f"):
        assert np.isnan(table("0 + f + arm")[0, 0])


def test_adjustments_match_r(fit):
    p = np.array([0.01, 0.04, np.nan, 0.03, 0.005, 0.2])
    close(adjusted_p_values(p, "holm"), [0.04, 0.09, np.nan, 0.09, 0.025, 0.2])
    close(adjusted_p_values(p, "BH"), [0.025, 0.05, np.nan, 0.05, 0.025, 0.2])
    found = limen.avg_comparisons(fit, adjust="bonferroni")
    wide = limen.avg_comparisons(fit, conf_level=1 - 0.05 / 4)
    close(found.conf_low, wide.conf_low)
    close(found.p_value, np.minimum(4 * wide.p_value, 1))


def test_the_single_step_is_tukeys_for_equal_groups(fit):
    pairs = np.array([np.eye(4)[i] - np.eye(4)[j] for i in range(4) for j in range(i)])
    level = LargestStatistic.of(pairs @ pairs.T, 10.0).level_of_each(0.95)
    close(stats.t.ppf(0.5 + level / 2, 10), 3.059356, 1e-3)  # qtukey(0.95, 4, 10) / sqrt(2)
    plain, single, most = (
        limen.avg_predictions(fit, by="f", hypothesis="pairwise", adjust=adjust)
        for adjust in (None, "single-step", "bonferroni")
    )
    assert ((plain.conf_high < single.conf_high) & (single.conf_high < most.conf_high)).all()
    assert ((plain.p_value < single.p_value) & (single.p_value <= most.p_value)).all()


def test_ratios_are_pooled_as_logarithms(data):
    noise = np.random.default_rng(0).normal(size=(3, len(data)))
    fits = [limen.fit("y ~ x + arm + (1 | g)", data.assign(x=data.x + each)) for each in noise]
    tables = [limen.avg_comparisons(each, comparison="ratio") for each in fits]
    found, rows = limen.pool(tables).iloc[0], pd.concat(tables).loc[0]
    logs, within = np.log(rows.estimate), ((rows.std_error / rows.estimate) ** 2).mean()
    total, nu = within + 4 / 3 * logs.var(), rows.df.mean()
    old, observed = 2 / (1 - within / total) ** 2, (nu + 1) / (nu + 3) * nu * within / total
    close(found.df, old * observed / (old + observed))
    close(
        np.log([found.conf_low, found.conf_high]),
        stats.t.interval(0.95, found.df, logs.mean(), total**0.5),
    )
    close(limen.pool(fits).estimate, np.mean([each.parameters[:3] for each in fits], axis=0))
    bare = pd.DataFrame(tables[1].to_dict())
    for other in (
        bare,
        limen.avg_comparisons(fits[1]),
        tables[1][:1],
        tables[1].assign(term="z"),
        fits[1],
    ):
        with pytest.raises(limen.LimenError):
            limen.pool([tables[0], other])
    close(limen.pool([tables[0], bare, tables[2]], scale="log").estimate[0], found.estimate)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_variance_shares_and_median_odds_ratios(data, link):
    fit = limen.fit("y ~ x + (1 | site/g)", data.assign(site=data.g // 2), link=link)
    table, parts = (
        limen.icc(fit, probability=0.2).query("scale == 'liability'"),
        fit.variance_components,
    )
    variance = parts.estimate.to_numpy() ** 2
    close(
        table.variance_share, variance / (variance.sum() + (np.pi**2 / 3 if link == "logit" else 1))
    )
    for end, column in (("", "estimate"), ("_low", "conf_low"), ("_high", "conf_high")):
        gap = 0.9538726 * parts[column].to_numpy()
        low, high = special.logit(special.ndtr(special.ndtri(0.2) + np.array([-gap, gap]) / 2))
        close(
            table[f"median_odds_ratio{end}"], np.exp(gap if link == "logit" else high - low), 1e-3
        )


def test_by_prefers_the_column_with_its_exact_name(data):
    fit = limen.fit("y ~ n", data.assign(n=data.x, N=data.f))
    assert limen.avg_predictions(fit, by="N")["N"].tolist() == list("abc")


def test_the_command(fit, tmp_path, capsys):
    fit.save(path := str(tmp_path / "m.limen"))
    assert main(["test", path]) == 0
    assert "arm:f" in capsys.readouterr().out
    assert main(["test", path, "x = 1", "--json"]) == 0
    close(json.loads(capsys.readouterr().out)["tests"][0]["estimate"], fit.parameters[1] - 1)
    assert main(["test", path, "x >"]) == 2


def test_the_single_step_is_sidaks_far_into_the_tail():
    p = np.array([1e-9, 1e-5, 1e-3, 0.02])
    close(LargestStatistic.of(np.eye(60), np.inf).adjusted(p), 1 - (1 - p) ** 60, 0.02)


def test_the_links_curve_adds_nothing_to_a_joint_test(ohio):
    fit = limen.fit("resp ~ age + smoke + (1 | id)", ohio)
    found = limen.avg_predictions(fit, by="age", hypothesis="pairwise", joint=True).iloc[0]
    assert found.df_num == 1
    close(found.statistic, limen.anova(fit).statistic[0], 0.05)
