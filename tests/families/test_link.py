import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from limen import LimenError
from limen.families import LINKS, get_link

ERRORS = {"probit": stats.norm, "logit": stats.logistic, "cloglog": stats.gumbel_l}
every_link = pytest.mark.parametrize("link", LINKS.values(), ids=list(LINKS))


def hard_cases(size, seed):
    generator = np.random.default_rng(seed)
    variance = 10 ** generator.uniform(-5, 3.5, size)
    reach = generator.choice([0.3, 1, 4, 10], size)
    return generator.normal(size=size) * np.sqrt(2 + variance) * reach, variance


def fine_grid(name, eta, variance):
    step = 2.0 ** np.floor(np.log2(min(0.04, 0.1 / np.sqrt(variance))))
    z = np.arange(-38, 38, step)
    x, weight = eta + np.sqrt(variance) * z, step * stats.norm.pdf(z)
    with np.errstate(over="ignore"):
        return [
            (f(x) * weight).sum() for f in (ERRORS[name].cdf, ERRORS[name].sf, ERRORS[name].pdf)
        ]


@every_link
def test_distribution_matches_scipy(link):
    x, errors = np.linspace(-30, 5, 141), ERRORS[link.name]
    found = link.cdf(x), link.average_tails(x, 0.0)[1], link.pdf(x)
    assert_allclose(found, [errors.cdf(x), errors.sf(x), errors.pdf(x)], rtol=1e-12)
    p = special.expit(x)
    assert_allclose(link.quantile(p), errors.ppf(p), atol=1e-13)
    assert_allclose(link.upper_quantile(p), errors.isf(p), atol=1e-13)
    assert link.error_variance == pytest.approx(errors.var())


@every_link
def test_both_tails_and_slope_match_a_fine_grid(link):
    eta, variance = hard_cases(400, seed=1)
    expected = np.array([fine_grid(link.name, *case) for case in zip(eta, variance, strict=True)])
    assert_allclose(link.average_tails(eta, variance, 1), expected.T, rtol=2e-12, atol=1e-270)


@every_link
@pytest.mark.parametrize("variance", [0.01, 1, 5.76, 30, 2500])
def test_derivatives_match_differences(link, variance):
    scale = np.sqrt(1 + variance)
    eta, h = np.linspace(-6, 3, 37) * scale, 1e-5 * scale
    below, at, above = (
        np.array(link.average_derivatives(eta + d, variance, 3)) for d in (-h, 0, h)
    )
    for k in range(3):
        assert_allclose(at[k + 1], (above - below)[k] / (2 * h), atol=1e-8 / scale ** (k + 1))
    change = link.average(eta, variance + h * scale) - link.average(eta, variance - h * scale)
    assert_allclose(at[2] / 2, change / (2 * h * scale), atol=1e-8 / scale**2)


@every_link
def test_inverse_recovers_eta_from_either_tail(link):
    eta, variance = hard_cases(2000, seed=2)
    p, q = link.average_tails(eta, variance)
    kept = np.minimum(p, q) > 1e-280
    assert_allclose(link.inverse_average(p, variance, q)[kept], eta[kept], rtol=1e-11, atol=1e-11)
    assert_array_equal(link.inverse_average([0, 1, np.nan], 2), [-np.inf, np.inf, np.nan])


@every_link
def test_special_values_leave_their_neighbours_alone(link):
    eta = [np.nan, 1, np.inf, -np.inf, 1e300, -1e300, 0.3, 0.3, 0.3]
    found = link.average(eta, [1, np.nan, 1, 9, 0, 100, 0, 400, 1e300])
    expected = [np.nan, np.nan, 1, 0, 1, 0, link.cdf(0.3), link.average(0.3, 400), 0.5]
    assert_allclose(found, expected, rtol=1e-13)
    assert link.average([], 1).shape == (0,)


@every_link
def test_any_array_shares_one_compilation_and_any_thread_count_one_answer(link, monkeypatch):
    eta = np.linspace(-5, 5, 80_000).reshape(2, -1)
    expected = link.average(eta, 2.0)
    monkeypatch.setenv("LIMEN_NUM_THREADS", "1")
    assert_array_equal(link.average(np.asfortranarray(eta), np.broadcast_to(2, (2, 1))), expected)
    assert_allclose(link.average(eta[:, ::997], np.float32(2)), expected[:, ::997], rtol=1e-14)
    assert len(link.kernel.signatures) == 1


@every_link
def test_links_pickle_by_name(link):
    assert pickle.loads(pickle.dumps(link)) is link


def test_misspelt_link():
    with pytest.raises(LimenError, match="Did you mean 'logit'"):
        get_link("logti")
