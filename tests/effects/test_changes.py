"""What a comparison changes, and how the errors of any two rows are related."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from studies import study

import limen
from limen.effects.contrasts import OBSERVED
from limen.effects.estimands import GroupAverages, RowPredictions, level
from limen.effects.grid import AnalysisData
from limen.effects.targets import Target
from limen.inference.delta import IDENTITY, Estimates

NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


@pytest.mark.parametrize(
    "values", [(-0.5, 0.5), (1, 2), (10, 250), pd.to_datetime(["2020-01-01", "2021-03-01"])]
)
def test_any_two_valued_column_compares_its_values(values):
    data, formula = study(groups=40)
    right = limen.avg_comparisons(limen.fit(formula, data), "treated")[NUMBERS]
    fit = limen.fit(formula, data.assign(treated=np.array(values)[data.treated]))
    for analysis in (limen.avg_comparisons, limen.avg_slopes):
        np.testing.assert_allclose(analysis(fit, "treated")[NUMBERS], right, atol=1e-5)


@pytest.mark.parametrize("terms", ["t + ar1(t | g)", "t + (1 | t) + (1 | g)", "x + ar1(t | g)"])
def test_times_and_groups_move_too(terms):
    data = study("ar1", groups=60, size=10, seed=3)[0]
    data["y"] = np.where((data.t == 4) & (data.x > -1), 1, data.y)
    fit = limen.fit(f"y ~ {terms}", data)
    right = fit.predict(data.assign(t=4), "specific") - fit.predict(data.assign(t=1), "specific")
    table = limen.comparisons(fit, {"t": [1, 4]}, target="specific")
    np.testing.assert_allclose(table.estimate, right, atol=1e-12)
    assert limen.avg_slopes(fit, target="specific").std_error.between(0, 0.1).all()


@pytest.mark.parametrize("kind", ["intercept", "slope", "crossed"])
def test_averages_in_many_groups_match_those_in_few(kind):
    data, formula = study(kind, groups=400, seed=1)
    fit, data = limen.fit(formula, data), data.assign(k=data.g // 3)
    many = limen.avg_predictions(fit, data, by="k", target="specific")
    few = limen.avg_predictions(fit, data[data.k < 20], by="k", target="specific")
    pd.testing.assert_frame_equal(many.head(20), few)


@pytest.mark.parametrize("kind", ["intercept", "nested", "field"])
def test_the_covariance_between_rows_gives_the_error_of_their_average(kind):
    data, formula = study(kind, groups=48, seed=3)
    fit, new = limen.fit(formula, data), data.head(40).assign(east=np.linspace(0.2, 0.6, 40))
    target = Target.of(fit, "specific", None)

    def estimates(estimand):
        return Estimates.stack(list(estimand(fit.parameters, fit.covariance_root)))

    halves = [AnalysisData.of(fit, part, target.terms) for part in (new[:15], new[15:])]
    rows = Estimates.stack([estimates(RowPredictions(half, target)) for half in halves])
    right = limen.avg_predictions(fit, new, by="treated", target="specific")
    shares = np.array([(new.treated == k) / (new.treated == k).sum() for k in (0, 1)])
    covariance = shares @ rows.covariance() @ shares.T
    np.testing.assert_allclose(np.sqrt(covariance.diagonal()), right.std_error)
    means = rows.transformed(shares @ rows.value, shares)
    np.testing.assert_allclose(means.covariance(), covariance)
    whole = AnalysisData.of(fit, new, target.terms)
    averages = GroupAverages(
        whole, target, [[OBSERVED]], level, IDENTITY, whole.grouping("treated", None)
    )
    np.testing.assert_allclose(estimates(averages).covariance(), covariance)


def test_only_the_models_own_bootstrap_is_taken(tmp_path):
    data, formula = study(groups=40)
    fit = limen.fit(formula, data)
    refits = limen.bootstrap(fit, n=10)
    for other in (limen.fit(formula, data, "logit"), limen.fit(formula, data[6:])):
        with pytest.raises(limen.LimenError, match="another model"):
            limen.avg_predictions(other, interval=refits)
    fit.save(tmp_path / "m.limen")
    copy = limen.avg_predictions(limen.load(tmp_path / "m.limen"), data, interval=refits)
    pd.testing.assert_frame_equal(copy, limen.avg_predictions(fit, interval=refits))


def test_a_posterior_in_three_dimensions_is_small_and_matches_a_grid():
    rng, group = np.random.default_rng(1), np.arange(1500) // 10
    data = pd.DataFrame({"g": group, "x": rng.normal(size=1500), "z": rng.normal(size=1500)})
    u = rng.normal(size=(150, 2))[group]
    data["y"] = (u[:, 0] + 0.7 * u[:, 1] * data.x + rng.normal(size=1500) > 0).astype(int)
    fit = limen.fit("y ~ x + z + (1 + x + z || g)", data)
    assert len(fit.posterior.tables[0].weight) < 400 * 150
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes)).reshape(3, -1)
    prior = np.prod(np.meshgrid(weights, weights, weights), axis=0).ravel()
    effects = fit.parameters[:3, None] + fit.parameters[3:, None] * grid
    for g in range(5):
        own = data[data.g == g]
        p = ndtr(np.column_stack([np.ones(10), own.x, own.z]) @ effects)
        mass = prior * np.where(own.y.to_numpy()[:, None], p, 1 - p).prod(axis=0)
        np.testing.assert_allclose(fit.predict(own, "specific"), p @ mass / mass.sum(), atol=5e-4)
