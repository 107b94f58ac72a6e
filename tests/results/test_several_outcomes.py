"""`mvbind()`, against a published fit, SciPy's rectangles and the same model written long."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from scipy.stats import multivariate_normal

import limen
from limen.cli import main

# Ashford and Sowden (1970), by age: both symptoms, wheeze alone, breathlessness alone, neither.
MINERS = [
    (9, 95, 7, 1841), (23, 105, 9, 1654), (54, 177, 19, 1863), (121, 257, 48, 2357),
    (169, 273, 54, 1778), (269, 324, 88, 1712), (404, 245, 117, 1324), (406, 225, 152, 967),
    (372, 132, 106, 526),
]  # fmt: skip
COUNTED = {"weights": "w", "weight_type": "frequency"}
MIXED = "mvbind(a, b, ordered(c)) ~ x + z"
CLUSTERED = "mvbind(a, ordered(c)) ~ x + z + (1 | g)"


def study(n=300, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(n) // 10
    x, r = rng.normal(size=n), [[1, 0.5, -0.3], [0.5, 1, 0.1], [-0.3, 0.1, 1]]
    liability = rng.multivariate_normal([0, -0.3, 0], r, n) + np.outer(x, [0.5, -0.3, 0.8])
    liability += 0.6 * rng.normal(size=n)[g, None]
    data = pd.DataFrame(
        {"g": g, "x": x, "z": rng.integers(0, 2, n), "w": rng.integers(1, 4, n)}
    ).assign(
        a=1.0 * (liability[:, 0] > 0),
        b=np.where(liability[:, 1] > 0, "Yes", "No"),
        c=1.0 * np.digitize(liability[:, 2], [-0.7, 0, 0.9]),
    )
    data.loc[1::7, "a"], data.loc[::5, "c"], data.loc[::11, "b"] = np.nan, np.nan, "NA"
    data.loc[data.g == 3, "a"] = np.nan  # a whole cluster lacks one outcome
    return data[data.a.notna() | ((data.b != "NA") & data.c.notna())].reset_index(drop=True)


DATA = study()


@pytest.fixture(scope="module")
def mixed():
    return limen.fit(MIXED, DATA)


@pytest.fixture(scope="module")
def clustered():
    return limen.fit(CLUSTERED, DATA)


def long(data):
    wide = data.assign(id=data.index, b=data.b.map({"Yes": 1.0, "No": 0.0}))
    kept = ["id", "g", "x", "z", "w"]
    return wide.melt(kept, ["a", "b"], "k", "y").dropna().sort_values(["id", "k"])


def test_coal_miners():
    rows = [
        (22 + 5 * i, breathless, wheeze, count)
        for i, counts in enumerate(MINERS)
        for (wheeze, breathless), count in zip(
            itertools.product([1, 0], [1, 0]), counts, strict=True
        )
    ]
    data = pd.DataFrame(rows, columns=["age", "breathless", "wheeze", "w"])
    fit = limen.fit("mvbind(breathless, wheeze) ~ age", data, **COUNTED)
    assert fit.loglik == pytest.approx(-12853.0831, abs=1e-4)
    assert fit.variance_components.estimate[0] == pytest.approx(0.770734, abs=1e-5)
    assert fit.n_obs == 18282
    assert fit.simulate(2).shape == (2, 18282, 2)


@pytest.mark.parametrize(
    ("extra", "options", "as_long"),
    [
        ("", {}, {}),
        (" + offset(0.3 * z)", {"cluster": "g"}, {"cluster": "g"}),
        (" + (1 | g)", {}, {}),
        (
            "",
            {"weights": "w", "weight_type": "sampling"},
            {"cluster_weights": "w", "weight_type": "sampling"},
        ),
    ],
)
def test_it_is_the_long_model(extra, options, as_long):
    wide = limen.fit(f"mvbind(a, b) ~ x{extra}", DATA, **options)
    same = limen.fit(f"y ~ 0 + k + k:x{extra} + errors(k | id)", long(DATA), **as_long)
    order = [0, 2, 1, 3, *range(4, len(wide.parameters))]
    assert wide.loglik == pytest.approx(same.loglik, abs=1e-5)
    assert_allclose(wide.parameters, same.parameters[order], atol=1e-4)
    assert_allclose(wide.std_errors, same.std_errors[order], rtol=2e-3)
    assert wide.n_obs == len(DATA)


def test_effects_are_those_of_the_long_model():
    wide = limen.fit("mvbind(a, b) ~ x + (1 | g)", DATA)
    same = limen.fit("y ~ 0 + k + k:x + (1 | g) + errors(k | id)", long(DATA))
    both = pd.concat([DATA.assign(k=k, id=10_000 + DATA.index) for k in "ab"], ignore_index=True)
    for target, hypothesis in itertools.product(["population", "specific"], [None, "b1 - b0 = 0"]):
        how = {
            "target": target,
            "hypothesis": hypothesis,
            "given": "g" if target == "specific" else None,
        }
        found = limen.avg_slopes(wide, "x", **how)
        wanted = limen.avg_slopes(same, "x", newdata=both, by="k", **how)
        columns = ["estimate", "std_error", "conf_low", "df"]
        assert_allclose(found[columns], wanted[columns], rtol=3e-3)


def test_ordered_likelihood_against_scipy():
    data = DATA[:120]
    fit = limen.fit("mvbind(ordered(c), a) ~ x + nominal(z)", data)
    p, total = dict(zip(fit.model.names, fit.parameters, strict=True)), 0.0
    normal = multivariate_normal(cov=np.where(np.eye(2), 1.0, fit.parameters[-1]))
    for row in data.itertuples():
        cuts = [p[f"c:{k}"] - row.z * p[f"c:z[{k}]"] for k in ("0|1", "1|2", "2|3")]
        edges = [np.subtract([-30, *cuts, 30], p["c:x"] * row.x)]
        edges.append([-30, -p["a:Intercept"] - p["a:x"] * row.x - p["a:z"] * row.z, 30])
        low, high = np.transpose(
            [
                (-30, 30) if np.isnan(y) else own[int(y) : int(y) + 2]
                for y, own in zip([row.c, row.a], edges, strict=True)
            ]
        )
        total += np.log(normal.cdf(high, lower_limit=low))
    assert fit.loglik == pytest.approx(total, abs=2e-3)


@pytest.mark.parametrize(
    ("formula", "options"), [(MIXED, {"cluster": "g"}), (MIXED, {"penalty": 0.5}), (CLUSTERED, {})]
)
def test_counts_are_repeated_rows(formula, options):
    counted = limen.fit(formula, DATA, **COUNTED, **options)
    repeated = limen.fit(formula, DATA.loc[DATA.index.repeat(DATA.w)], **options)
    assert counted.n_obs == repeated.n_obs == DATA.w.sum()
    for name in ("loglik", "parameters", "std_errors", "dfs"):
        assert_allclose(getattr(counted, name), getattr(repeated, name), rtol=2e-3, atol=1e-5)
    assert_allclose(*(limen.avg_predictions(f).estimate for f in (counted, repeated)), atol=1e-5)
    drawn = [limen.bootstrap(f, 2).parameters for f in (counted, repeated)]
    assert_allclose(*drawn, atol=5e-3)


def test_predictions_have_a_column_for_each_event(mixed):
    p = dict(zip(mixed.model.names, mixed.parameters, strict=True))
    eta = {
        k: p.get(f"{k}:Intercept", 0) + p[f"{k}:x"] * DATA.x + p[f"{k}:z"] * DATA.z for k in "abc"
    }
    above = [ndtr(eta["c"] - p[f"c:{k}"]) for k in ("0|1", "1|2", "2|3")]
    wanted = np.column_stack([ndtr(eta["a"]), ndtr(eta["b"]), *above])
    assert_allclose(mixed.predict(cumulative=True), wanted)
    assert_allclose(mixed.predict(DATA)[:, 2:].sum(axis=1), 1)
    table = limen.predictions(mixed, DATA)
    assert_allclose(table.estimate, mixed.predict().T.ravel())
    averages = limen.avg_predictions(mixed)
    assert averages.outcome.tolist() == list("abcccc")
    assert averages.category.tolist() == [None, None, 0, 1, 2, 3]


def test_an_outcome_is_a_model_of_its_own(clustered):
    own, seen = clustered.outcome("a"), DATA.a.notna()
    assert (own.n_obs, own.formula) == (seen.sum(), "a ~ x + z + (1 | g)")
    for target in ("population", "specific"):
        whole = clustered.predict(target=target)[:, 0]
        assert_allclose(own.predict(target=target), np.where(seen, whole, np.nan))
    pd.testing.assert_frame_equal(own.random_effects, clustered.random_effects)
    sd = clustered.variance_components.estimate[0]
    assert limen.icc(own).estimate[0] == pytest.approx(sd**2 / (1 + sd**2))
    marginal = limen.marginal_coefficients(clustered)
    assert marginal.outcome.tolist() == list("aaaccccc")
    assert_allclose(marginal.estimate, clustered.parameters[:8] / np.hypot(1, sd))


def test_tests(mixed):
    terms = limen.anova(mixed).merge(mixed.coefficients, on=["outcome", "term"])
    assert len(terms) == 6
    assert_allclose(terms.p_value_x, terms.p_value_y, rtol=1e-6)
    v, found = mixed.vcov, limen.hypotheses(mixed, "a:x = b:x")
    variance = v.loc["a:x", "a:x"] + v.loc["b:x", "b:x"] - 2 * v.loc["a:x", "b:x"]
    assert found.std_error[0] == pytest.approx(variance**0.5, rel=1e-5)
    small = limen.fit("mvbind(a, b, ordered(c)) ~ x", DATA)
    row = limen.compare(small, mixed).iloc[1]
    assert (row.df, row.statistic) == (3, pytest.approx(2 * (mixed.loglik - small.loglik)))
    with pytest.raises(limen.LimenError, match="different responses"):
        limen.compare(small, limen.fit("mvbind(a, b, I(c > 1)) ~ x", DATA))


def test_simulation_follows_the_model(mixed):
    drawn = mixed.simulate(200)
    shares = [*drawn[..., :2].mean(axis=(0, 1)), *((drawn[..., 2] == k).mean() for k in range(4))]
    assert_allclose(shares, mixed.predict().mean(axis=0), atol=0.008)
    again = pd.concat([DATA] * 20).assign(**dict(zip("abc", np.vstack(drawn[:20]).T, strict=True)))
    refit = limen.fit(MIXED, again)
    assert (np.abs(refit.parameters - mixed.parameters) < 4 * refit.std_errors).all()


@pytest.mark.parametrize("kept", [{}, {"groups": True}, {"data": True}])
def test_saving(clustered, tmp_path, kept):
    clustered.save(tmp_path / "m.limen", **kept)
    loaded = limen.load(tmp_path / "m.limen")
    assert str(loaded) == str(clustered)
    how = {
        "target": "specific" if kept else "population",
        "newdata": None if "data" in kept else DATA,
    }
    pd.testing.assert_frame_equal(*(limen.avg_slopes(f, **how) for f in (loaded, clustered)))
    if "data" in kept:
        assert loaded.require_estimate().loglik == pytest.approx(clustered.loglik, abs=1e-4)


def test_from_estimates(mixed):
    parts = mixed.coefficients, mixed.variance_components, mixed.vcov, "probit"
    given = limen.from_estimates(MIXED, DATA, *parts, thresholds=mixed.thresholds)
    assert given.loglik == pytest.approx(mixed.loglik, abs=1e-6)
    assert given.n_obs == mixed.n_obs
    assert_allclose(*(limen.avg_slopes(f).std_error for f in (given, mixed)))
    bare = limen.from_estimates(
        "mvbind(u, v) ~ x", DATA, [0, 1, 1, 0], {"mvbind": 0.3}, link="probit"
    )
    assert_allclose(bare.predict({"x": [2]}), ndtr([[2, 1]]))


def test_events_and_dropped_rows():
    data = DATA.assign(b=DATA.b.replace({"Yes": "ill", "No": "well"}))
    data.loc[0, ["a", "b"]], data.loc[2, "x"] = np.nan, np.nan
    with pytest.warns(UserWarning, match=r"Dropped 2 .* every outcome \(1\), x \(1\)"):
        fit = limen.fit("mvbind(a, b) ~ x", data, event={"b": "well"})
    plain = limen.fit("mvbind(a, b) ~ x", DATA.drop([0, 2]))
    assert_allclose(fit.parameters, plain.parameters * [1, 1, -1, -1, -1], atol=1e-4)
    assert np.flatnonzero(np.isnan(fit.predict()).any(axis=1)).tolist() == [0, 2]


def test_a_level_that_one_outcome_never_meets():
    with pytest.warns(UserWarning, match="a:I"):
        fit = limen.fit("mvbind(b, a) ~ I(g == 3)", DATA)
    assert np.isnan(fit.predict({"g": [0, 3]})).tolist() == [[False, False], [False, True]]


def test_checks_find_the_outcome_at_fault():
    data = study(1200).assign(
        b=lambda d: (d.x**2 + np.random.default_rng(1).normal(size=len(d))) > 1
    )
    found = limen.diagnose(limen.fit("mvbind(a, b) ~ x + (1 | g)", data))
    p = found.checks.set_index(["outcome", "check"]).p_value
    assert (
        max(p["b", "link"], p["b", "calibration"])
        < 0.01
        < min(p["a", "link"], p["a", "calibration"])
    )
    alone = limen.diagnose(limen.fit("a ~ x + (1 | g)", data.dropna(subset="a"))).checks
    assert p["a", "link"] == pytest.approx(alone.set_index("check").p_value["link"], rel=1e-3)
    assert found.residuals.groupby("outcome").size().tolist() == [data.a.count(), len(data)]
    assert "Checks for b" in str(found)


def test_the_report_takes_each_outcome(clustered, tmp_path):
    page = limen.report(clustered, tmp_path / "r.html", variables="x").read_text(encoding="utf-8")
    for heading in ("Effects for a", "Effects for c", "Checks for a", "Checks for c"):
        assert f"<h2>{heading}</h2>" in page
    assert page.count("not available") == 1  # another link
    assert f"{100 * limen.avg_predictions(clustered).estimate[0]:.1f}%" in page


def test_commands(tmp_path, monkeypatch, capsys, mixed):
    monkeypatch.chdir(tmp_path)
    DATA.assign(c=DATA.c.map({0: "no", 1: "low", 2: "mid", 3: "top"}), d=DATA.c // 2).to_csv(
        "d.csv"
    )
    formula = "mvbind(a, b, ordered(c, levels=['no', 'low', 'mid', 'top'])) ~ x + z"
    assert main(["fit", "d.csv", formula, "--save", "m.limen"]) == 0
    assert "None" not in capsys.readouterr().out
    assert main(["fit", "d.csv", formula, "--json"]) == 0
    assert main(["predict", "m.limen", "d.csv", "-o", "p.parquet"]) == 0
    written = pd.read_parquet("p.parquet")
    assert written.outcome[:7].tolist() == list("abcccca")
    assert_allclose(written.estimate, mixed.predict().ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("mvbind(a, b) ~ x", {"link": "logit"}, "needs the probit link"),
        ("mvbind(a) ~ x", {}, "2 to 20 outcomes, and has 1"),
        (f"mvbind({', '.join(f'y{k}' for k in range(21))}) ~ x", {}, "and has 21"),
        ("mvbind(a, b, ordered(a)) ~ x", {}, "'a' is given twice"),
        ("mvbind(a, b) ~ x + errors(z | g)", {}, "already correlates"),
        ("mvbind(a, one) ~ x", {}, "'one' is constant"),
        ("mvbind(a, none) ~ x", {}, "'none' is missing in every row"),
        ("mvbind(a, b, apart) ~ x", {}, "No row has both 'a' and 'apart'"),
        ("mvbind(a, c) ~ x", {}, r"ordered\(c\)"),
        ("mvbind(a, cbind(z, w)) ~ x", {}, "one answer in each row"),
        ("mvbind(a, z) ~ z", {}, "cannot also be a predictor"),
        ("mvbind(a, b) ~ nominal(z)", {}, "ordered response"),
        ("mvbind(a, b) ~ x", {"event": {"B": "No"}}, "no outcome of mvbind"),
        ("mvbind(a, b) ~ x", {**COUNTED, "cluster": "x"}, "a cluster of its own"),
        ("mvbind(a, I(x > 0)) ~ x", {}, "separation"),
    ],
)
def test_refusals(formula, options, message):
    data = DATA.assign(one=1, none=np.nan, apart=DATA.z.where(DATA.a.isna()))
    with warnings.catch_warnings(), pytest.raises(limen.LimenError, match=message):
        warnings.simplefilter("ignore")
        limen.fit(formula, data, **options)


def test_nothing_answers_for_one_outcome_in_silence(clustered, tmp_path):
    for analysis in (limen.icc, limen.correlogram, limen.plot.curves, limen.plot.calibration):
        with pytest.raises(limen.LimenError, match=r"fit\.outcome\('a'\)"):
            analysis(clustered)
    with pytest.raises(limen.LimenError, match="no outcome 'b'"):
        clustered.outcome("b")
    for use in (limen.bootstrap, limen.confint, lambda own: own.save(tmp_path / "m.limen")):
        with pytest.raises(limen.LimenError, match="joint model"):
            use(clustered.outcome("a"))
