"""Each integrator against brute force, finite differences and the others."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from studies import INVERSE_LINKS, TERMS, study

import limen
from limen.families import Binomial, get_link
from limen.formula import build_design
from limen.integration.choice import choose_integrator
from limen.integration.problem import Problem
from limen.integration.propagation.plain import Propagation
from limen.integration.propagation.sites import Sites
from limen.integration.quadrature.trapezoid import Rule
from limen.terms import make_terms


def problem_of(formula, data, link="probit"):
    design = build_design(formula, data)
    problem = Problem.of(design.sample, Binomial(get_link(link)), make_terms(design.schema.random))
    theta = np.concatenate(
        [np.linspace(-0.4, 0.5, problem.rank), *(c.start(0.9) for c in problem.random)]
    )
    return problem, theta + 0.1 * np.sin(np.arange(len(theta)))


def brute_force(problem, theta, cluster):
    """Gauss-Hermite over the eigenvectors of each small cluster's covariance."""
    sample, values = problem.sample, problem.reported(theta)
    eta = sample.rows.fixed @ values[: problem.rank]
    nodes, weights = special.roots_hermitenorm(32)
    total = 0.0
    for rows in (np.flatnonzero(cluster == c) for c in np.unique(cluster)):
        i, j = np.meshgrid(rows, rows)
        covariance = sum(
            working.term.covariance(values[working.span], term[i], term[j])
            for working, term in zip(problem.random, sample.rows.terms, strict=True)
        )
        variances, axes = np.linalg.eigh(covariance)
        root = axes[:, variances > 1e-10] * np.sqrt(variances[variances > 1e-10])
        grid = np.array(list(itertools.product(range(32), repeat=root.shape[1])))
        chance = INVERSE_LINKS[problem.link.name](eta[rows] + nodes[grid] @ root.T)
        likelihood = stats.binom.pmf(sample.successes[rows], sample.trials[rows], chance).prod(
            axis=1
        )
        total += np.log(likelihood @ (weights / weights.sum())[grid].prod(axis=1))
    return total


SMALL_CLUSTERS = [
    "(1 | g)",
    "(1 + x | g)",
    "(1 + x || g)",
    "(1 | g) + (0 + x | g)",
    "(1 + x + t | g)",
    "(1 | g/half)",
    "(1 | g/half/t)",
    "(1 | g) + (0 + x | g:half)",
    "ar1(t | g)",
    "ar1(half | g)",
    "exponential(time | g)",
    "(1 | g) + ar1(time | g)",
]


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("terms", SMALL_CLUSTERS)
def test_exact_integrators_match_brute_force(terms, link):
    data, _ = study(link=link, groups=6, size=3, trials=2, seed=1)
    data["half"], data["time"] = data.t // 2, data.t + 0.97 * np.sin(data.x) ** 2
    problem, theta = problem_of(f"cbind(y, n - y) ~ x + {terms}", data, link)
    theta[problem.rank :] *= 0.6
    integrator = choose_integrator(problem)
    integrator.refine(theta, None)
    assert "propagation" not in integrator.description
    expected = brute_force(problem, theta, data.g.to_numpy())
    assert integrator.evaluate(theta).value == pytest.approx(expected, abs=2e-4)


def finite_differences(evaluate, theta, step):
    pairs = [(evaluate(theta + h), evaluate(theta - h)) for h in step * np.eye(len(theta))]
    gradient = np.array([up.value - down.value for up, down in pairs]) / (2 * step)
    return gradient, np.array([up.gradient - down.gradient for up, down in pairs]) / (2 * step)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("terms", SMALL_CLUSTERS)
def test_exact_derivatives_match_finite_differences(terms, link):
    data, _ = study(link=link, groups=5, size=4, seed=2)
    data["half"], data["time"] = data.t // 2, data.t + 0.97 * np.sin(data.x) ** 2
    problem, theta = problem_of(f"y ~ x + {terms}", data, link)
    integrator = choose_integrator(problem)
    integrator.rule = Rule(problem.link, 20.0)
    found = integrator.evaluate(theta)
    gradient, hessian = finite_differences(integrator.evaluate, theta, 1e-3)
    np.testing.assert_allclose(found.gradient, gradient, atol=2e-4)
    np.testing.assert_allclose(found.hessian, hessian, atol=1e-3)


PROPAGATED = [
    "(1 | g) + (1 | item)",
    "(1 + x | g) + (1 + treated || item)",
    "(1 | g) + ar1(t)",
    "exponential(east, north)",
    "(1 | item) + matern(east, north, nu=2.5)",
    "matern(t, x, nu=1.5 | g)",
]


def converged(problem, solver):
    integrator = Propagation(problem, solver)
    integrator.tolerance = 1e-6

    def evaluate(theta):
        for _ in range(3):
            found = integrator.evaluate(theta)
        return found

    return evaluate


@pytest.mark.parametrize("terms", PROPAGATED)
def test_solvers_agree_and_match_finite_differences(terms):
    data, _ = study("crossed", "logit", groups=30, size=5, trials=2)
    problem, theta = problem_of(f"cbind(y, n - y) ~ x + {terms}", data, "logit")
    evaluate = converged(problem, "dense")
    dense = evaluate(theta)
    gradient, hessian = finite_differences(evaluate, theta, 1e-3)
    np.testing.assert_allclose(dense.gradient, gradient, atol=1e-3)
    np.testing.assert_allclose(dense.hessian, hessian, atol=0.02)
    for solver in ("blocked", "sparse"):
        found = converged(problem, solver)(theta)
        assert found.value == pytest.approx(dense.value, abs=1e-5)
        np.testing.assert_allclose(found.gradient, dense.gradient, atol=1e-4)
        np.testing.assert_allclose(found.hessian, hessian, atol=0.01 * np.abs(hessian).max())


@pytest.mark.parametrize("kind", ["intercept", "slope", "nested", "ar1"])
def test_propagation_agrees_with_the_exact_integrators(kind):
    data, formula = study(kind, sd=1.3, seed=3)
    exact, other = limen.fit(formula, data), limen.fit(formula, data, method="propagation")
    assert "propagation" in other.method
    assert "propagation" not in exact.method
    assert np.abs((other.parameters - exact.parameters) / exact.std_errors).max() < 0.1
    assert other.loglik == pytest.approx(exact.loglik, abs=0.3)
    np.testing.assert_allclose(other.std_errors, exact.std_errors, rtol=0.08)


def test_vecchia_stays_near_the_dense_fit():
    data, formula = study("field", groups=600, size=2, seed=4)
    dense, sparse = (
        limen.fit(formula, data, solver="dense"),
        limen.fit(formula, data, solver="sparse"),
    )
    assert "Vecchia" in sparse.summary()
    assert "Vecchia" not in dense.method
    assert np.abs((sparse.parameters - dense.parameters) / dense.std_errors).max() < 0.1


@pytest.mark.parametrize("kind", TERMS)
def test_the_number_of_threads_changes_nothing(kind, monkeypatch):
    data, formula = study(kind, groups=200, size=12, trials=2)
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("LIMEN_NUM_THREADS", threads)
        fits.append(limen.fit(formula, data))
    assert fits[0].loglik == fits[1].loglik
    assert (fits[0].parameters == fits[1].parameters).all()


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize(("inner", "size", "outer_sd"), [(5, 3, 0.6), (12, 6, 1.0), (4, 30, 2.8)])
def test_nested_fits_match_a_much_finer_rule(link, inner, size, outer_sd):
    rng = np.random.default_rng(0)
    row = np.arange(6 * 5 * inner * size)
    groups = {"c": row // size, "b": row // (inner * size), "a": row // (5 * inner * size)}
    x, draws = rng.normal(size=len(row)), rng.normal(size=(3, len(row)))
    eta = (
        0.5 * x
        - 0.5
        + [0.8, outer_sd, 0.6] @ np.take_along_axis(draws, np.array([*groups.values()]), 1)
    )
    data = {"y": rng.random(len(row)) < INVERSE_LINKS[link](eta), "x": x, **groups}
    fit = limen.fit("y ~ x + (1 | a) + (1 | b) + (1 | c)", data, link, vcov="model")
    estimate, root = fit.estimate, fit.estimate.root
    estimate.integrator.rule = Rule(get_link(link), 19.0)
    finer = estimate.objective(estimate.theta)
    assert finer.value == pytest.approx(fit.loglik, abs=1e-3)
    assert np.linalg.norm(root.T @ finer.gradient) < 0.005
    np.testing.assert_allclose(np.linalg.eigvalsh(-root.T @ finer.hessian @ root), 1, atol=0.03)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize("trials", [3_000, 100_000])
def test_nested_standard_errors_survive_huge_counts(link, trials):
    rng = np.random.default_rng(0)
    row, groups = np.arange(240), 20
    a, b = row // 12, row // 2
    eta = 0.6 * rng.normal(size=groups)[a] + rng.normal(size=120)[b] * 1.5 / trials**0.5 - 0.7
    data = {"y": rng.binomial(trials, INVERSE_LINKS[link](eta)), "a": a, "b": b}
    fit = limen.fit(f"cbind(y, {trials} - y) ~ 1 + (1 | a/b)", data, link, vcov="model")
    # The outer effects are as good as observed, so these are a normal sample's standard errors.
    expected = fit.parameters[1] / np.sqrt([groups, 2 * groups])
    np.testing.assert_allclose(np.sqrt(np.diag(fit.vcov))[:2], expected, rtol=0.005)


def test_false_floating_point_flags_do_not_stop_propagation(monkeypatch):
    """Apple's Accelerate raises them in products whose results are finite."""
    data, formula = study("crossed")
    expected, tilt = limen.fit(formula, data).loglik, Sites.tilt

    def flagged(*arguments):
        with np.errstate(over=np.geterr()["over"].replace("warn", "ignore")):
            np.full(1, 1e300) * 1e300
        return tilt(*arguments)

    monkeypatch.setattr(Sites, "tilt", flagged)
    assert limen.fit(formula, data).loglik == expected
