"""The sandwich, against one made from a plain Gauss-Hermite likelihood by differences."""

import numpy as np
import pandas as pd
import pytest
from studies import INVERSE_LINKS, study

import limen
from limen.estimation.sandwich import clusterings
from limen.estimation.sandwich import sandwich as own_sandwich

NODES, MASS = np.polynomial.hermite_e.hermegauss(80)


def sandwich(data, link, parameters, weight):
    design = np.column_stack([np.ones(len(data)), data.x, data.treated])

    def each(values):
        eta = (design @ values[:3])[:, None] + values[3:].sum() * NODES
        p = INVERSE_LINKS[link](eta).clip(1e-300, 1 - 1e-16)
        y, n = data.y.to_numpy()[:, None], data.n.to_numpy()[:, None]
        rows = pd.DataFrame(y * np.log(p) + (n - y) * np.log1p(-p))
        return np.log(np.exp(rows.groupby(data.g.to_numpy()).sum().to_numpy()) @ MASS)

    steps = 1e-4 * np.eye(len(parameters))

    def scores(at):
        return weight * np.array([each(at + h) - each(at - h) for h in steps]) / 2e-4

    hessian = [(scores(parameters + h) - scores(parameters - h)).sum(axis=1) / 2e-4 for h in steps]
    half = np.linalg.solve(hessian, scores(parameters))
    return half @ half.T * len(half.T) / (len(half.T) - 1)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("weighted", [False, True])
def test_mixed_model(link, weighted):
    data, formula = study(link=link, groups=50, size=3, trials=2, sd=0.8)
    weight = np.random.default_rng(1).uniform(0.5, 2, 50) if weighted else np.ones(50)
    fit = limen.fit(formula, data, link, cluster_weights=weight[data.g], weight_type="sampling")
    expected = sandwich(data, link, fit.parameters, weight)
    np.testing.assert_allclose(fit.std_errors, np.sqrt(np.diag(expected)), rtol=5e-4)
    # What is left is integration error: a finer rule removes it.
    found = limen.fit(
        formula, data, link, cluster_weights=weight[data.g], weight_type="sampling"
    ).estimate
    found.integrator.refine(found.theta, found.root @ found.root.T)
    root = (
        found.problem.jacobian(found.theta)
        @ own_sandwich(found, clusterings(found.problem, False))[0]
    )
    np.testing.assert_allclose(root @ root.T, expected, atol=3e-5)


def test_without_random_terms_each_row_is_a_cluster():
    data, _ = study(groups=60, size=1, trials=5)
    fit = limen.fit("cbind(y, n - y) ~ x + treated", data, vcov="sandwich")
    np.testing.assert_allclose(fit.vcov, sandwich(data, "probit", fit.parameters, 1), atol=1e-5)


@pytest.mark.parametrize("kind", ["intercept", "nested", "ar1"])
def test_whole_cluster_weights_are_copies(kind):
    data, formula = study(kind, groups=40, trials=3)
    twice = data[data.top < 4]
    copies = pd.concat([data, twice.assign(g=twice.g + 100, top=twice.top + 100)])
    weighted = limen.fit(
        formula, data, vcov="robust", cluster_weights=1 + (data.top < 4), weight_type="frequency"
    )
    np.testing.assert_allclose(
        weighted.vcov, limen.fit(formula, copies, vcov="robust").vcov, atol=3e-5
    )


def test_two_equal_arms_give_the_t_test_of_the_clusters():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": range(10), "arm": [0, 1] * 5, "k": rng.binomial(40, rng.beta(4, 6, 10))}
    )
    fit = limen.fit("cbind(k, 40 - k) ~ arm", data, cluster="g")
    found, rates = limen.avg_comparisons(fit, "arm"), (data.k / 40).groupby(data.arm)
    assert found.std_error[0] == pytest.approx(np.sqrt(rates.var().sum() / 5), rel=1e-4)
    assert found.df[0] == pytest.approx(8, abs=0.1)
    assert "10 clusters of g" in fit.summary()
    alone = limen.fit("cbind(k, 40 - k) ~ arm", data, vcov="robust").summary()
    assert "10 independent rows" in alone and "cluster" not in alone


@pytest.mark.parametrize("term", ["", " + (1 | g)"])
def test_eight_unbalanced_clusters_hold_the_level(term):
    rng, missed = np.random.default_rng(3), 0
    for _ in range(150):
        n = 5 + rng.gamma(2, 20, 8).astype(int)
        k = rng.binomial(n, INVERSE_LINKS["probit"](rng.normal(-0.4, 0.4, 8)))
        data = pd.DataFrame({"g": range(8), "arm": [0, 1] * 4, "k": k, "n": n})
        fit = limen.fit("cbind(k, n - k) ~ arm" + term, data, cluster="g")
        missed += fit.coefficients.p_value[1] < 0.05
    assert 2 <= missed <= 14  # the plain sandwich misses about 25


def crossed():
    rng = np.random.default_rng(2)
    i, j = np.divmod(np.arange(1200) // 2, 20)
    x = rng.normal(size=1200)
    liability = 0.3 * x + rng.normal(0, 0.5, 30)[i] + rng.normal(0, 0.5, 20)[j]
    return pd.DataFrame({"i": i, "j": j, "x": x, "y": liability > rng.normal(size=1200)})


def test_two_ways_add_each_and_take_away_their_cells():
    data = crossed().assign(cell=lambda d: d.i * 20 + d.j)
    both, one, other, cells = (
        limen.fit("y ~ x", data, cluster=way, vcov="sandwich").vcov
        for way in (["i", "j"], "i", "j", "cell")
    )
    np.testing.assert_allclose(both, one + other - cells, rtol=1e-6)


def test_crossed_terms_are_clustered_two_ways(tmp_path):
    model, fit = (
        limen.fit("y ~ x + (1 | i) + (1 | j)", crossed(), vcov=vcov) for vcov in ("model", "robust")
    )
    np.testing.assert_allclose(fit.std_errors, model.std_errors, rtol=0.25)  # the model is true
    assert "20 clusters of j and 30 clusters of i" in fit.summary()
    fit.save(tmp_path / "m")
    pd.testing.assert_frame_equal(limen.load(tmp_path / "m").coefficients, fit.coefficients)


def test_a_cluster_may_enclose_crossed_terms():
    data = crossed().assign(site=lambda d: d.i // 3, j=lambda d: d.j + 20 * (d.i // 3))
    model = limen.fit("y ~ x + (1 | i) + (1 | j)", data, vcov="model")
    fit = limen.fit("y ~ x + (1 | i) + (1 | j)", data, cluster="site")
    np.testing.assert_allclose(fit.std_errors[:2], model.std_errors[:2], rtol=0.5)
    assert fit.df.most == 9
