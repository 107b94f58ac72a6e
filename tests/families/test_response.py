import numpy as np
import pytest
from scipy import special

from limen.families import outcome_loops as response


def log_cloglog(eta, sign):
    rate = np.exp(eta)
    return np.where(sign > 0, np.log(-np.expm1(-rate)), -rate)


REFERENCE = {
    response.PROBIT: lambda eta, sign: special.log_ndtr(sign * eta),
    response.LOGIT: lambda eta, sign: special.log_expit(sign * eta),
    response.CLOGLOG: log_cloglog,
}


def evaluate(link, eta, sign):
    out = np.empty((3, len(eta)))
    response.log_probabilities(link, eta, sign, *out)
    return out


@pytest.mark.parametrize("link", REFERENCE)
def test_log_probability_and_derivatives_match_scipy(link):
    rng = np.random.default_rng(0)
    eta = rng.normal(size=5003) * rng.choice([0.1, 2, 30], 5003)
    sign = rng.choice([-1.0, 1.0], len(eta))
    value, slope, curvature = evaluate(link, eta, sign)
    np.testing.assert_allclose(value, REFERENCE[link](eta, sign), rtol=1e-14, atol=2e-15)
    step = 1e-5
    difference = (evaluate(link, eta + step, sign) - evaluate(link, eta - step, sign)) / (2 * step)
    np.testing.assert_allclose(slope, difference[0], rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(curvature, -difference[1], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("link", REFERENCE)
def test_far_tails_stay_finite(link):
    eta = np.array([-1e6, -800.0, 800.0, 1e6] * 2)
    assert np.isfinite(evaluate(link, eta, np.repeat([-1.0, 1.0], 4))).all()
