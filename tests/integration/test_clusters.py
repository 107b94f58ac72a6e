"""Cluster weights and the sandwich under propagation, against quadrature."""

import numpy as np
import pytest
from studies import study

import limen


@pytest.fixture(scope="module")
def weighted():
    data, formula = study(groups=40)
    return formula, data.assign(copies=1 + data.g % 3, other=np.arange(len(data)) % 7)


@pytest.mark.parametrize("vcov", ["model", "robust"])
@pytest.mark.parametrize("copies", [None, "copies"])
def test_propagation_agrees_with_quadrature(weighted, vcov, copies, tmp_path):
    options = {"vcov": vcov, "cluster_weights": copies, "weight_type": copies and "frequency"}
    exact = limen.fit(*weighted, **options)
    fit = limen.fit(*weighted, method="propagation", **options)
    assert (abs(fit.parameters - exact.parameters) < 0.05 * exact.std_errors).all()
    assert fit.n_obs == exact.n_obs and fit.loglik == pytest.approx(exact.loglik, abs=0.1)
    np.testing.assert_allclose(fit.std_errors, exact.std_errors, rtol=0.03)
    assert fit.random_effects.level.equals(exact.random_effects.level)
    fit.save(tmp_path / "m.limen", groups=True)
    found, expected = (
        limen.predictions(model, weighted[1], target="specific")[["estimate", "std_error"]]
        for model in (limen.load(tmp_path / "m.limen"), exact)
    )
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_refusals(weighted):
    formula, data = weighted
    with pytest.raises(limen.LimenError, match="Sampling weights need"):
        limen.fit(
            formula,
            data,
            cluster_weights=data.copies / 2,
            weight_type="sampling",
            method="propagation",
        )
    with pytest.raises(limen.LimenError, match="independent clusters"):
        limen.fit(
            formula + " + (1 | other)",
            data,
            cluster_weights=np.full(len(data), 2),
            weight_type="frequency",
        )
    with pytest.raises(limen.LimenError, match="Sampling weights need"):
        limen.fit(formula + " + (1 | other)", data, weights="copies", weight_type="sampling")


@pytest.mark.parametrize("unit", [1e-7, 1000.1])
def test_sampling_weights_have_no_unit(weighted, unit):
    formula, data = weighted
    usual = limen.fit(formula, data, cluster_weights=data.copies / 2, weight_type="sampling")
    fit = limen.fit(formula, data, cluster_weights=data.copies * unit, weight_type="sampling")
    np.testing.assert_allclose(fit.parameters, usual.parameters, rtol=1e-4)
    np.testing.assert_allclose(fit.std_errors, usual.std_errors, rtol=1e-4)
    whole = limen.fit(formula, data, cluster_weights="copies", weight_type="frequency")
    assert fit.loglik == pytest.approx(whole.loglik / data.copies.mean(), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-160, 1e160])
def test_extreme_units_are_not_aliased(weighted, unit):
    formula, data = weighted
    fit = limen.fit(formula, data.assign(x=data.x * unit))
    assert fit.loglik == pytest.approx(limen.fit(formula, data).loglik)
