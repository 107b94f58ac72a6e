"""Survey designs, against R's survey package and a pseudo-likelihood summed by brute force."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, logsumexp

import limen
from limen.cli import main

NODES, MASS = np.polynomial.hermite_e.hermegauss(40)
SAMPLING = {"weight_type": "sampling"}
DESIGN = {"weights": "w", "strata": "stratum", "cluster": "psu", **SAMPLING}
LEVELS = {"weights": "w", "cluster_weights": {"top": "top_w", "g": "g_w"}, **SAMPLING}
NESTED = "y ~ x + (1 | top) + (1 | g)"


def survey(seed=0, tops=30):
    """Rows in groups in primary units (`top`), which `psu` numbers within four strata."""
    rng = np.random.default_rng(seed)
    top_of = np.repeat(np.arange(tops), rng.integers(2, 6, tops))
    g = np.repeat(np.arange(len(top_of)), rng.integers(3, 9, len(top_of)))
    top, x = top_of[g], rng.normal(size=len(g))
    eta = -0.3 + 0.6 * x + rng.normal(0, 0.8, tops)[top] + rng.normal(0, 0.8, len(top_of))[g]
    columns = {"y": (rng.random(len(g)) < expit(eta)) * 1, "x": x, "top": top, "g": g}
    columns |= {"stratum": top % 4, "psu": top // 4, "w": rng.uniform(0.5, 2.5, len(g))}
    columns |= {"g_w": rng.uniform(0.5, 2, len(top_of))[g], "top_w": rng.uniform(5, 30, tops)[top]}
    return pd.DataFrame(columns)


DATA = survey()
# svyglm(y ~ x, svydesign(ids, strata, weights = ~w, nest = TRUE), family = quasibinomial):
# the coefficients, their standard errors and degf.
SVYGLM = {
    "both": [-0.35277933, 0.47647897, 0.16694833, 0.11688409, 26],
    "units": [-0.35277933, 0.47647897, 0.16878528, 0.11839825, 29],
    "strata": [-0.35277933, 0.47647897, 0.088617643, 0.094082349, 626],
    "neither": [-0.35277933, 0.47647897, 0.08934191, 0.094312176, 629],
}
OPTIONS = {"both": {"strata": "stratum", "cluster": "psu"}, "units": {"cluster": "top"}}
OPTIONS |= {"strata": {"strata": "stratum"}, "neither": {}}


@pytest.mark.parametrize("design", SVYGLM)
def test_a_regression_matches_svyglm(design):
    table = limen.fit(
        "y ~ x", DATA, "logit", weights="w", **SAMPLING, **OPTIONS[design]
    ).coefficients
    found = [*table.estimate, *table.std_error, table.df[0]]
    np.testing.assert_allclose(found, SVYGLM[design], rtol=1e-5)


def scaled(weights, within, scaling):
    by = weights.groupby(within)
    if scaling == "size":
        return weights / by.transform("mean")
    return weights * (by.transform("sum") / (weights**2).groupby(within).transform("sum")) ** (
        scaling == "effective"
    )


@pytest.mark.parametrize("scaling", ["size", "effective", "none"])
def test_three_levels_match_brute_force(scaling):
    fit = limen.fit(NESTED, DATA, "logit", **LEVELS, weight_scaling=scaling, strata="stratum")
    groups, tops = DATA.groupby("g").first(), DATA.groupby("top").first()
    w, g_w = scaled(DATA.w, DATA.g, scaling), scaled(groups.g_w, groups.top, scaling)
    rows = np.equal.outer(groups.index.to_numpy(), DATA.g.to_numpy()) * w.to_numpy()
    inner = np.equal.outer(tops.index.to_numpy(), groups.top.to_numpy()) * g_w.to_numpy()
    x, sign, mass = DATA.x.to_numpy(), 2 * DATA.y.to_numpy() - 1, MASS / MASS.sum()

    def each(v):
        eta = (v[0] + v[1] * x)[:, None, None] + v[2] * NODES[:, None] + v[3] * NODES
        given = np.tensordot(rows, log_expit(sign[:, None, None] * eta), 1)
        own = logsumexp(inner @ logsumexp(given, axis=2, b=mass), axis=1, b=mass)
        return own * tops.top_w.to_numpy() / DATA.top_w.mean()

    at, steps = fit.parameters, 1e-4 * np.eye(4)
    up, centre = np.array([each(at + h) for h in steps]), each(at)
    scores = (up - [each(at - h) for h in steps]).T / 2e-4
    corners = np.array([[each(at + h + k).sum() for h in steps] for k in steps])
    hessian = (corners - np.add.outer(up.sum(axis=1), up.sum(axis=1)) + centre.sum()) / 1e-8
    assert fit.loglik == pytest.approx(centre.sum(), abs=2e-3)
    assert (abs(np.linalg.solve(hessian, scores.sum(axis=0))) < 0.01 * fit.std_errors).all()
    influence = pd.DataFrame(np.linalg.solve(hessian, scores.T).T).groupby(tops.stratum.to_numpy())
    variance = (influence.var() * influence.count()).sum()
    np.testing.assert_allclose(fit.std_errors, np.sqrt(variance), rtol=3e-3)
    assert fit.coefficients.df[0] == 30 - 4


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", DESIGN),
        ("y ~ x + (1 | g)", DESIGN),
        (NESTED, {"weights": "w", **SAMPLING}),
        (NESTED, LEVELS),
    ],
)
def test_rescaling_changes_nothing(formula, options):
    def numbers(data):
        fit = limen.fit(formula, data, **options)
        table = limen.sensitivity(fit, distributions=[])
        assert table.df.eq(fit.df.most).all()
        return [*fit.parameters, *fit.std_errors, fit.aic, fit.bic, *table.aic, *table.std_error]

    other = DATA.assign(w=DATA.w * 1e4, g_w=DATA.g_w / 7, top_w=DATA.top_w * 300)
    np.testing.assert_allclose(numbers(DATA), numbers(other), rtol=1e-6)


def test_averages_use_the_full_weights():
    fit = limen.fit(NESTED, DATA, **LEVELS)
    expected = np.average(fit.predict(), weights=DATA.w * DATA.g_w * DATA.top_w)
    assert limen.avg_predictions(fit).estimate[0] == pytest.approx(expected)


def test_likelihoods_that_weigh_rows_differently_are_not_compared():
    plain, full, other = (
        limen.fit(formula, DATA, **LEVELS, weight_scaling=scaling)
        for formula, scaling in [
            (NESTED.replace("x + ", ""), "size"),
            (NESTED, "size"),
            (NESTED, "effective"),
        ]
    )
    table = limen.compare(plain, full)
    assert table.aic.notna().all() and table.p_value.isna().all()
    assert limen.compare(full, other).aic.isna().all()


def test_the_design_is_saved_only_with_the_data(tmp_path):
    fit = limen.fit(
        NESTED,
        DATA,
        **LEVELS,
        strata="stratum",
        cluster="psu",
        vcov="robust",
        weight_scaling="effective",
    )
    for data in (False, True):
        fit.save(tmp_path / "m", data=data)
        loaded = limen.load(tmp_path / "m")
        assert loaded.summary() == fit.summary() and (loaded.design is not None) == data
    assert "30 clusters of psu in 4 strata" in fit.summary()
    assert loaded.require_estimate().loglik == pytest.approx(fit.loglik, abs=1e-3)
    pd.testing.assert_frame_equal(limen.sensitivity(loaded), limen.sensitivity(fit), atol=1e-5)


def test_the_command_line(tmp_path, capsys):
    DATA.to_csv(tmp_path / "d.csv")
    flags = "--weights w --level-weights top top_w --level-weights g g_w --weight-type sampling "
    flags += "--weight-scaling effective --strata stratum --cluster psu --json"
    main(["fit", str(tmp_path / "d.csv"), NESTED, *flags.split()])
    found = pd.DataFrame(json.loads(capsys.readouterr().out)["coefficients"])
    fit = limen.fit(NESTED, DATA, **(LEVELS | DESIGN), weight_scaling="effective")
    np.testing.assert_allclose(found.std_error, fit.coefficients.std_error, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {**DESIGN, "strata": DATA.top.clip(0, 1)}, "Stratum 0 of 'strata' has one"),
        ("y ~ x + (1 | psu)", DESIGN, "strata 'stratum' cut across 'psu'"),
        (NESTED, {"cluster": "g"}, "'g' cuts across 'top'"),
        (NESTED, {**LEVELS, "cluster_weights": {"gg": "g_w"}}, "'gg', which is no random term"),
        (NESTED, {**LEVELS, "cluster_weights": {"g": "w"}}, "vary within a level of 'g'"),
        ("y ~ x", {"cluster": "stratum"}, "at least 6 clusters, and there are 4"),
        ("y ~ x", {"cluster": "top", "vcov": "model"}, "would ignore cluster="),
        ("y ~ x", {"cluster": ["top", "g", "psu"]}, "list of 3"),
        ("y ~ x", {"weight_scaling": "none"}, "weight_scaling= is for"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.fit(formula, DATA, **options)


def test_a_format_1_file_keeps_its_units_and_quantiles():
    fit = limen.load(Path(__file__).parents[1] / "results/format1/sampling.limen")
    table = limen.sensitivity(fit, distributions=[])
    assert np.isinf(table.df).all()
    np.testing.assert_allclose(table.loglik, [-78.6293, -78.82, -77.0273], atol=1e-3)  # limen 0.2


@pytest.mark.parametrize("check", ["link", "calibration"])
def test_a_check_follows_the_design(check):
    rng, p_values = np.random.default_rng(5), []
    for bend in [0.0] * 40 + [0.4]:
        psu, x = np.arange(3000) // 75, rng.normal(size=3000)
        y = 0.5 * x + bend * x**2 + 0.1 * x**2 * rng.normal(size=40)[psu] > rng.normal(size=3000)
        chance = np.where(y & (x > 0.5), 0.3, 0.9)  # which bends the sample's own curve
        data = pd.DataFrame({"y": y, "x": x, "psu": psu, "w": 1 / chance})[
            rng.random(3000) < chance
        ]
        checks = limen.diagnose(
            limen.fit("y ~ x", data, weights="w", cluster="psu", **SAMPLING)
        ).checks
        p_values.append(checks.set_index("check").p_value[check])
    assert (np.array(p_values[:-1]) < 0.05).sum() <= 6 and p_values[-1] < 0.001
