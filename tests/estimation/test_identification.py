"""What yes/no outcomes cannot reveal is refused before any optimising, with a model that works."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import limen
from limen.errors import IdentificationError, LimitError, SeparationError
from limen.estimation import maximum_likelihood


def panel(times, units=300, trials=1, seed=0):
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * times), times)
    data = pd.DataFrame({"id": unit, "t": t, "x": rng.normal(size=len(t)), "n": trials})
    slope = rng.normal(size=units)[unit] * (t - t.mean())
    eta = 0.2 * t + 0.7 * data.x + rng.normal(size=units)[unit] + 0.7 * slope
    data["y"] = rng.binomial(trials, ndtr(eta))
    return data.assign(f=np.array(list("abcdef"))[t], twin=unit + 1000, arm=unit % 2, top=unit // 6)


@pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])
@pytest.mark.parametrize(
    ("times", "right", "instead"),
    [
        (2, "t + (t | id)", "t + (1 | id)"),
        (2, "t + x + (t | id)", "t + x + (1 | id)"),
        (2, "t + (t || id)", "t + (1 | id)"),
        (2, "0 + f + (0 + f | id)", "0 + f + (1 | id)"),
        (3, "f + (f | id)", "f + (1 | id)"),
        (4, "f * x + (0 + f | id)", "f * x + (1 | id)"),
        (2, "t + ar1(t | id)", "t + (1 | id)"),
        (3, "t + (1 | id) + ar1(t | id)", "t + (1 | id)"),
        (2, "t + (1 | top) + (t | id)", "t + (1 | top) + (1 | id)"),
        (4, "arm + (arm | id)", "arm + (1 | id)"),
        (4, "t + (1 | id) + (1 | twin)", "t + (1 | id)"),
    ],
)
def test_refused_at_once_with_a_model_that_fits(times, right, instead, link, monkeypatch):
    data = panel(times)
    with monkeypatch.context() as patch:
        patch.delattr(maximum_likelihood, "starting_values")
        with pytest.raises(
            IdentificationError, match=r"not identified: the terms? .*\| id\)"
        ) as caught:
            limen.fit(f"y ~ {right}", data, link)
    assert str(caught.value).endswith(f"instead: y ~ {instead}")
    assert limen.fit(f"y ~ {instead}", data, link).converged


@pytest.mark.parametrize(
    ("times", "trials", "right"),
    [
        (2, 4, "t + (t | id)"),  # repeated trials show each time's own variance
        (3, 1, "t + (t | id)"),
        (3, 1, "f + (t | id)"),
        (2, 1, "t + x + (t || id)"),  # a common slope shows the ratio of the two scales
        (3, 3, "f + (0 + f | id)"),
        (2, 3, "t + ar1(t | id)"),
        (4, 1, "arm + (arm || id)"),
    ],
)
def test_their_identified_neighbours_are_fitted(times, trials, right):
    data = panel(times, 800, trials, seed=1)
    assert limen.fit(f"cbind(y, n - y) ~ {right}", data).converged


@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1e6, 1e9)])
def test_the_verdict_does_not_depend_on_units(unit, origin):
    two, three = (panel(k).eval("t = t * @unit + @origin", level=1) for k in (2, 3))
    with pytest.raises(IdentificationError, match="not identified"):
        limen.fit("y ~ t + (t | id)", two)
    assert limen.fit("y ~ t + (t | id)", three).converged


def test_a_few_repeats_in_large_data_are_found():
    data = panel(2, 3000)
    late = data[data.id >= 2900]
    again = pd.concat([data, late.assign(y=np.where(late.x > 1, 1 - late.y, late.y))])
    assert limen.fit("y ~ t + (t | id)", again).converged


@pytest.mark.parametrize("terms", ["(1 | id)", "(1 | id) + (1 | t)", "(1 | top/id)"])
@pytest.mark.parametrize("link", ["probit", "logit"])
def test_near_separation_names_the_covariate(terms, link):
    data = panel(6, 40)
    cut = np.random.default_rng(1).normal(0, 0.15, 40)[data.id]
    data = data.assign(dose=data.x, y=data.x > cut, noise=data.x.to_numpy()[::-1])
    limen.fit("y ~ dose + noise", data, link)  # which alone is not separated
    with pytest.raises(SeparationError, match=r"by 'dose' .*penalty=True"):
        limen.fit(f"y ~ dose + noise + {terms}", data, link)
    assert limen.fit(f"y ~ dose + noise + {terms}", data, link, penalty=True).converged


def test_a_cluster_level_covariate_that_separates_is_named():
    data = panel(4, 40).eval("dose = id / 10")
    with pytest.raises(SeparationError, match="'dose'"):
        limen.fit("I(dose > 2) ~ dose + (1 | id)", data)


@pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])
@pytest.mark.parametrize("terms", ["(1 | id)", "(1 | top/id)"])
def test_huge_clusters_have_the_errors_of_a_linear_model_or_are_refused(link, terms):
    from studies import INVERSE_LINKS

    rng, data = np.random.default_rng(0), panel(1, 36)
    eta = 0.3 * data.arm + 0.4 * rng.normal(size=36) + 0.4 * rng.normal(size=6)[data.top]
    formula = f"cbind(y, n - y) ~ arm + {terms}"
    data = data.assign(n=10**7, y=np.rint(1e7 * INVERSE_LINKS[link](eta)))
    fit = limen.fit(formula, data, link, vcov="model")
    sd, design = fit.parameters[2:], np.column_stack([np.ones(36), data.arm])
    covariance = sd[-1] ** 2 * np.eye(36) + sd[:-1].sum() ** 2 * np.equal.outer(
        *[data.top.values] * 2
    )
    exact = np.sqrt(np.diag(np.linalg.inv(design.T @ np.linalg.solve(covariance, design))))
    np.testing.assert_allclose(fit.std_errors[:2], exact, rtol=0.01)
    with pytest.raises(LimitError, match="trials, and the limit is"):
        limen.fit(formula, data.assign(n=data.n * 1000, y=data.y * 1000), link)
