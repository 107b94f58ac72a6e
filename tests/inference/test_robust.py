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
