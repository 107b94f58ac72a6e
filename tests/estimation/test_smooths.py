"""Penalised splines, against mgcv, direct integration and simulation from known curves."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import limen
from limen.errors import SeparationError


def simulated(groups=60, size=20):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(groups), size)
    (x, z, w), f = rng.random((3, len(g))), rng.choice(list("ab"), len(g))
    eta = np.sin(2 * np.pi * x) * np.where(f == "a", 1, 0.5) + 0.8 * z - 0.5
    liability = eta + 0.7 * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    grade = np.digitize(liability, [-0.7, 0, 0.8])
    return pd.DataFrame(
        {"y": 1 * (liability > 0), "grade": grade, "x": x, "z": z, "w": w, "f": f, "g": g}
    )


DATA = simulated()
NEW = pd.DataFrame({"x": [0.02, 0.2, 0.4, 0.6, 0.8, 0.98], "z": 0.5, "w": 0.5, "f": list("ababab")})
# mgcv's gam(method="ML"), with bs="cr" and s(g, bs="re"): the first curve's edf and chi-square, and
# the linear predictor at NEW with its standard error.
# fmt: off
MGCV = [
    ("y ~ s(x) + z", "logit", 4.947, 109.84,
     [0.6231, 1.001, 0.6356, -0.287, -0.7255, -0.051],
     [0.2305, 0.147, 0.1345, 0.1314, 0.1361, 0.2259]),
    ("y ~ s(x) + z", "cloglog", 4.978, 113.93,
     [0.0358, 0.2777, 0.0554, -0.588, -0.9205, -0.4283],
     [0.145, 0.0862, 0.0849, 0.0975, 0.1064, 0.1655]),
    ("y ~ s(x) + s(z) + s(w)", "probit", 4.981, 115.09,
     [0.3327, 0.5722, 0.3548, -0.2199, -0.4947, -0.0853],
     [0.1487, 0.0992, 0.0936, 0.0928, 0.0956, 0.149]),
    ("y ~ f + s(x, by=f) + z", "logit", 4.720, 80.31,
     [0.9881, 0.8027, 0.7901, -0.059, -0.8929, -0.2174],
     [0.3532, 0.1736, 0.197, 0.1596, 0.2004, 0.2854]),
    ("y ~ s(x) + z + (1 | g)", "probit", 5.133, 130.23,
     [0.3928, 0.7256, 0.5096, -0.2224, -0.5206, -0.0293],
     [0.1801, 0.1332, 0.1282, 0.1275, 0.1288, 0.1785]),
]
# fmt: on


def linear_predictor(fit, rows):
    fixed, p = fit.encode(rows).fixed, fit.model.n_coefficients
    return fixed @ fit.parameters[:p], np.linalg.norm(fixed @ fit.covariance_root[:p], axis=1)


@pytest.mark.parametrize(("formula", "link", "edf", "square", "eta", "se"), MGCV)
def test_agrees_with_mgcv(formula, link, edf, square, eta, se):
    fit = limen.fit(formula, DATA, link, vcov="model")
    (ours, error), first = linear_predictor(fit, NEW), fit.smooths.iloc[0]
    # With a random intercept, mgcv's coefficients are at the joint mode, which is nearer zero.
    assert (np.abs(ours - eta) / se).max() < (0.15 if "|" in formula else 0.03)
    assert first.edf == pytest.approx(edf, abs=0.05)
    assert first.statistic * first.df_num == pytest.approx(square, rel=0.02)
    assert (
        (error > se) & (error < 1.3 * np.array(se))
    ).all()  # mgcv's take the smoothness as known


def test_the_penalty_is_the_integrated_squared_curvature():
    fit = limen.fit("y ~ s(x, k=7)", DATA.assign(x=np.exp(3 * DATA.x)))
    grid = np.linspace(*np.exp(3 * DATA.x).agg(["min", "max"]), 20_001)
    bends = np.diff(fit.encode({"x": grid}).fixed[:, 1:], 2, axis=0)
    products, (curve,) = bends.T @ bends, fit.model.schema.curves
    np.testing.assert_allclose(products / products[1, 1], np.diag(curve.roughness), 1e-3, 1e-2)


def test_maximises_the_exact_penalised_likelihood():
    fit = limen.fit("y ~ s(x) + (1 | g)", DATA)
    fixed, sign = fit.encode().fixed, 2 * DATA.y.to_numpy()[:, None] - 1
    nodes = np.linspace(-6, 6, 241)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()

    def loglik(at):
        each = ndtr(sign * ((fixed @ at[:-1])[:, None] + at[-1] * nodes))
        return np.log(each.reshape(60, 20, -1).prod(axis=1) @ weights).sum()

    at, steps = fit.parameters, 1e-5 * np.eye(len(fit.parameters))
    slope = np.array([(loglik(at + step) - loglik(at - step)) / 2e-5 for step in steps])
    slope[:-1] -= fit.settings.penalty.precisions * at[:-1]
    assert np.abs(slope * fit.std_errors).max() < 0.02
    assert fit.aic == pytest.approx(2 * (2 + fit.smooths.edf[0] - loglik(at)), abs=0.01)


def test_the_test_holds_its_level_and_bands_cover():
    rng, grid, rejected, covered = np.random.default_rng(1), np.linspace(0.1, 0.9, 9), [], []
    for _ in range(150):
        x, z = rng.random((2, 500))
        y = 1 * (x + 0.2 * np.sin(2 * np.pi * x) + rng.normal(size=500) > 0.5)
        fit = limen.fit("y ~ s(x) + s(z)", {"y": y, "x": x, "z": z})
        rejected.append(fit.smooths.p_value[1] < 0.05)
        eta, se = linear_predictor(fit, {"x": grid, "z": grid[::-1]})
        covered.append(np.abs(eta - (grid + 0.2 * np.sin(2 * np.pi * grid) - 0.5)) < 1.96 * se)
    assert 0.01 < np.mean(rejected) < 0.1
    assert 0.93 < np.mean(covered) < 0.99


def test_a_curve_over_few_clusters_does_not_take_their_variance():
    rejected = 0
    for seed in range(40):
        rng, g = np.random.default_rng(seed), np.repeat(np.arange(15), 20)
        x, y = rng.random(15)[g], 0.6 * rng.normal(size=15)[g] + rng.normal(size=300) > 0.3
        fit = limen.fit("y ~ s(x) + (1 | g)", {"y": y, "x": x, "g": g})
        assert fit.converged
        rejected += fit.smooths.p_value[0] < 0.05
    assert rejected <= 5


@pytest.mark.parametrize("options", [{}, {"vcov": "robust"}, {"penalty": True}])
def test_a_straight_line_is_the_linear_model(options):
    smooth, line = (limen.fit(f"y ~ s(x) + {w} + (1 | g)", DATA, **options) for w in ("s(w)", "w"))
    assert "s(w) shows no curvature" in smooth.notes[0]
    assert smooth.aic == pytest.approx(line.aic, abs=0.05)
    np.testing.assert_allclose(smooth.predict(), line.predict(), atol=1e-3)
    assert limen.anova(smooth).p_value[1] == pytest.approx(limen.anova(line).p_value[1], abs=0.005)
    assert (linear_predictor(smooth, NEW)[1] > linear_predictor(line, NEW)[1]).all()


def test_units_and_copies_change_nothing():
    data = DATA.assign(n=1 + DATA.index % 3)
    weighted = limen.fit("y ~ s(x)", data, weights="n", weight_type="frequency")
    written = limen.fit("y ~ s(I(1e9 - 1e3 * x))", data.loc[data.index.repeat(data.n)])
    np.testing.assert_allclose(*(linear_predictor(f, NEW) for f in (weighted, written)), atol=1e-3)
    np.testing.assert_allclose(weighted.smooths.statistic, written.smooths.statistic, 1e-3)


def test_an_ordered_outcome_recovers_the_curve():
    rows = DATA[DATA.f == "a"]
    fit = limen.fit("ordered(grade) ~ s(x) + z + (1 | g)", rows)
    (curve,), truth = fit.model.schema.curves, np.sin(2 * np.pi * rows.x)
    fitted = fit.encode().fixed[:, curve.columns] @ fit.parameters[curve.columns]
    assert np.std(fitted - truth) < 0.15
    assert list(fit.coefficients.term) == ["z"]


def test_each_of_several_outcomes_has_its_own_curve(tmp_path):
    other = DATA.x + np.random.default_rng(2).normal(size=len(DATA)) > 0.5
    data = DATA.assign(other=np.where(DATA.index % 5, other, np.nan))
    limen.fit("mvbind(other, y) ~ s(x) + z", data).save(tmp_path / "m.limen")
    joint, alone = limen.load(tmp_path / "m.limen"), limen.fit("y ~ s(x) + z", data)
    assert list(joint.smooths.term) == ["other:s(x)", "y:s(x)"]
    assert joint.smooths.edf[0] < 2.5
    assert list(limen.anova(joint).term) == ["s(x)", "z"] * 2
    assert joint.outcome("y").smooths.edf[0] == pytest.approx(alone.smooths.edf[0], abs=0.05)
    np.testing.assert_allclose(joint.outcome("y").predict(NEW), alone.predict(NEW), atol=0.005)


def test_beside_its_own_line_only_the_bends_are_tested():
    with pytest.warns(UserWarning, match="Aliased"):
        first, last = (limen.fit(f, DATA) for f in ("y ~ z + s(z)", "y ~ s(z) + z"))
    assert first.smooths.p_value[0] == pytest.approx(last.smooths.p_value[0], rel=1e-3)
    assert first.smooths.p_value[0] > 0.05 > limen.fit("y ~ s(z)", DATA).smooths.p_value[0]


def test_few_values_are_the_knots_and_beyond_them_it_is_straight():
    fit = limen.fit("y ~ s(x)", DATA.assign(x=np.floor(4 * DATA.x)))
    assert fit.model.n_coefficients == 4
    with pytest.warns(UserWarning, match="straight line beyond the data, 0 to 3"):
        eta = linear_predictor(fit, {"x": [2.999, 3, 4, 5, np.nan]})[0]
    np.testing.assert_allclose(
        np.diff(eta) / [0.001, 1, 1, 1], [eta[3] - eta[2]] * 3 + [np.nan], 1e-4
    )


def test_separation_is_refused_until_there_is_a_prior():
    data = DATA.assign(y=abs(DATA.x - 0.5) < 0.2)
    with pytest.raises(SeparationError, match="penalty=True"):
        limen.fit("y ~ s(x)", data)
    assert limen.fit("y ~ s(x)", data, penalty=True).smooths.p_value[0] < 1e-6


@pytest.mark.parametrize("data", [False, True])
def test_saving_and_what_is_shown(tmp_path, data):
    fit = limen.fit("y ~ f + s(x, by=f) + (1 | g)", DATA)
    fit.save(tmp_path / "m.limen", data=data)
    loaded = limen.load(tmp_path / "m.limen")
    assert str(loaded) == str(fit)
    assert str(fit).count("s(x, by=f)[") == 2
    assert list(limen.anova(loaded).term) == ["f", "s(x, by=f)[a]", "s(x, by=f)[b]"]
    pd.testing.assert_frame_equal(limen.predictions(loaded, NEW), limen.predictions(fit, NEW))
    if data:
        ends = [limen.confint(each)[["conf_low", "conf_high"]] for each in (fit, loaded)]
        np.testing.assert_allclose(*ends, atol=0.005)
        assert len(ends[0]) == 3


def test_analyses_run(tmp_path):
    fit = limen.fit("y ~ s(x) + z + (1 | g)", DATA)
    table = limen.compare(limen.fit("y ~ x + z + (1 | g)", DATA), fit)
    assert table.p_value.isna().all()
    assert table.aic[1] < table.aic[0] - 20
    assert not limen.diagnose(fit).checks.p_value.isna().any()
    drawn = limen.confint(fit, "bootstrap", n=60, parameters="z", progress=False)
    assert drawn.std_error[0] == pytest.approx(fit.coefficients.std_error[1], rel=0.3)
    limen.report(fit, tmp_path / "r.html")
    assert "penalised for roughness" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, z)", "one column"),
        ("s(g, bs='re')", "random intercept"),
        ("s(x, k=2)", "from 3 to 50"),
        ("s(x) * f", "term of its own"),
        ("(s(x) | g)", "term of its own"),
        ("s(x, by=z)", "takes a factor"),
        ("s(x > 0.5)", "3 distinct values"),
        ("s(grade) + C(grade)", "other terms already"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.fit(f"y ~ {terms}", DATA)
