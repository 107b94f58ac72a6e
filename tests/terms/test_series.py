"""Nothing about a series depends on the unit of time."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import limen

FORMULA = "cbind(y, 5 - y) ~ x + ar1(t | g)"
START = pd.Timestamp("2024-03-01")
CLOCKS = {
    "fortnights in days": lambda k: 14 * k,
    "weeks in days": lambda k: 7 * k,
    "half minutes": lambda k: START + pd.to_timedelta(30 * k, "s"),
    "tenths": lambda k: 0.1 * k,
    "milliseconds": lambda k: 1.7e12 + 86_400_000 * k,
}


def series(rho):
    rng, (g, k) = np.random.default_rng(0), np.divmod(np.arange(600), 6)
    root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(6), range(6))))
    x, effect = rng.normal(size=600), (rng.normal(size=(100, 6)) @ root.T).ravel()
    data = pd.DataFrame({"g": g, "t": k, "x": x, "y": rng.binomial(5, ndtr(0.5 * x + effect))})
    return data.drop(index=range(3, 600, 17))


@pytest.mark.parametrize("rho", [0.6, -0.6])
@pytest.mark.parametrize("clock", CLOCKS)
def test_another_clock_gives_the_same_answers(rho, clock, tmp_path):
    counted = series(rho)
    timed = counted.assign(t=CLOCKS[clock](counted.t))
    plain, fit = limen.fit(FORMULA, counted), limen.fit(FORMULA, timed)
    assert plain.parameters[-1] == pytest.approx(rho, abs=0.1)
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-4)
    fit.save(tmp_path / "m.limen", data=True)
    columns = ["estimate", "conf_low", "conf_high"]
    for model in (fit, limen.load(tmp_path / "m.limen")):
        found, expected = (limen.correlations(m, [0, 0], [1, 2])[columns] for m in (model, plain))
        np.testing.assert_allclose(found, expected, atol=2e-4)
        found, expected = (m.predict(target="specific") for m in (model, plain))
        np.testing.assert_allclose(found, expected, atol=2e-4)
        np.testing.assert_array_equal(model.simulate(2) > 2, plain.simulate(2) > 2)

    row, expected = fit.variance_components.iloc[1], plain.variance_components.iloc[1][columns]
    step = {"fortnights in days": 14, "weeks in days": 7, "tenths": 0.1}.get(clock)
    per_unit = step is not None and (rho > 0 or step == 7)
    assert (row.effect == "t") == per_unit and ("lag" in row.effect) != per_unit
    found = np.sign(rho) * np.abs(row[columns].astype(float)) ** (step if per_unit else 1)
    np.testing.assert_allclose(found, expected.astype(float), atol=2e-4)
