"""Models with the previous outcome as a column."""

import numpy as np
import pandas as pd
import pytest

import limen

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
FORMULA = "y ~ lag + x + (1 | id)"


def panel(seed=0, people=150, waves=6, effect=0.8):
    rng = np.random.default_rng(seed)
    u, x = rng.normal(0, 0.7, people), rng.normal(size=(people, waves))
    y = np.zeros((people, waves + 1), int)
    y[:, 0] = rng.random(people) < 0.4
    for t in range(waves):
        y[:, t + 1] = -0.5 + effect * y[:, t] + 0.4 * x[:, t] + u + rng.normal(size=people) > 0
    person, wave = np.indices(x.shape).reshape(2, -1)
    columns = {"y": y[:, 1:].ravel(), "lag": y[:, :-1].ravel(), "x": x.ravel()}
    return pd.DataFrame({"id": person, "wave": wave + 7, **columns})


def shuffled(data):
    return data.sample(frac=1, random_state=1)


VARIANTS = {
    "row order": lambda d: d.drop(columns="wave"),
    "shuffled": shuffled,
    "words": lambda d: shuffled(d.assign(lag=d.lag.map({0: "well", 1: "ill"}))),
    "other numbers": lambda d: d.assign(lag=2 - d.lag),
    "named waves": lambda d: shuffled(d.assign(wave="w" + d.wave.astype(str))),
    "dates": lambda d: shuffled(d.assign(wave=pd.to_datetime(30 * d.wave + d.id, unit="D"))),
    "gaps": lambda d: d.sample(frac=0.8, random_state=2),
    "missing": lambda d: d.drop(columns="wave").assign(x=d.x.where(d.x < 1)),
    "first dropped": lambda d: d.assign(lag=d.groupby("id").y.shift()),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x * C(lag) + (1 | id)"])
def test_the_column_is_recognised_and_regenerated(variant, formula):
    data = panel(people=60)
    given = VARIANTS[variant](data)
    fit = limen.fit(formula, given)
    lag, sample = fit.lagged_outcome, fit.design.sample
    index = given.index.to_numpy()[fit.design.kept]
    follows = np.isin(index - 1, index) & (index % 6 > 0)
    assert lag.name == "lag"
    np.testing.assert_array_equal(index[lag.previous], index - follows)
    events = fit.simulate()[0]
    coding = fit.design.data.lag[follows].groupby(sample.successes[lag.previous][follows]).first()
    new = fit.design.data.copy()
    new.loc[follows, "lag"] = [coding[k] for k in events[lag.previous][follows]]
    np.testing.assert_allclose(lag.rows_after(sample, events).fixed, fit.encode(new).fixed)


def test_other_columns_are_not_mistaken_for_it():
    data = panel()
    nearly = data.lag.mask(data.index % 50 == 3, 1 - data.lag)
    for column in (nearly, data.groupby("id").y.shift(-1), data.id % 2, data.x > 0):
        assert limen.fit(FORMULA, data.assign(lag=column)).lagged_outcome is None
    assert limen.fit("y ~ lag", panel(people=3)).lagged_outcome is None
    assert limen.fit("y ~ lag + x", data).lagged_outcome.name == "lag"


def test_simulation_matches_a_loop_over_waves():
    data, rng = panel(people=80), np.random.default_rng(1)
    fit = limen.fit(FORMULA, data)
    (intercept, effect, slope, sd), x = fit.parameters, data.x.to_numpy().reshape(80, 6)
    y, u = [np.tile(data.lag[::6], (500, 1))], rng.normal(0, sd, (500, 80))
    for t in range(6):
        y.append(intercept + effect * y[-1] + slope * x[:, t] + u + rng.normal(size=u.shape) > 0)
    looped, simulated = np.stack(y[1:], axis=2).reshape(-1, 6), fit.simulate(500).reshape(-1, 6)
    np.testing.assert_allclose(simulated.mean(axis=0), looped.mean(axis=0), atol=0.012)
    np.testing.assert_allclose(np.corrcoef(simulated.T), np.corrcoef(looped.T), atol=0.025)


@pytest.mark.parametrize("copies", [None, 2])
def test_the_bootstrap_regenerates_it(copies):
    data = panel(people=120)
    weights = {"cluster_weights": np.full(len(data), copies), "weight_type": "frequency"}
    fit = limen.fit(FORMULA, data, **(weights if copies else {}))
    refits = limen.bootstrap(fit, 120, n_jobs=1).parameters
    np.testing.assert_allclose(refits.std(axis=0), fit.std_errors, rtol=0.2)
    assert np.corrcoef(refits[:, 1], refits[:, 3])[0, 1] < -0.25  # the two causes of persistence


def test_a_correct_model_is_seldom_flagged():
    results = [limen.diagnose(limen.fit(FORMULA, panel(seed))) for seed in range(12)]
    flags = pd.concat([result.checks for result in results]).groupby("check").flagged.sum()
    assert len(flags) == 6 and flags.max() <= 3 and flags.sum() <= 8
    assert results[0].tables["independence"].covariate.tolist() == ["x"]
    assert "lag was recognised as the previous outcome" in " ".join(repr(results[0]).split())
