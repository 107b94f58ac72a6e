import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from limen import LimenError, marginal_probability
from limen.families import get_link

every_link = pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])


def conditional(link, x, width):
    """F(x) - F(x - width), in forms that subtract nothing."""
    if link == "logit":
        return special.expit(x) * special.expit(width - x) * -np.expm1(-width)
    if link == "cloglog":
        return np.exp(-np.exp(x - width)) * -np.expm1(np.exp(x) * np.expm1(-width))
    nodes, weights = np.polynomial.legendre.leggauss(60)
    return stats.norm.pdf(x[:, None] - width * (1 + nodes) / 2) @ weights * width / 2


@every_link
@pytest.mark.parametrize("variance", [0, 0.5, 9])
def test_narrow_and_remote_categories_keep_their_digits(link, variance):
    z, step = np.linspace(-25, 25, 2001, retstep=True)
    for eta in (-30, -2, 0.3, 3, 5.5 if variance < 1 else 30):
        for width in (1e-10, 0.01, 0.15, 2):
            given = conditional(link, eta + np.sqrt(variance) * z, width)
            found = marginal_probability(eta, variance=variance, link=link, thresholds=[0, width])
            assert_allclose(found[1], step * stats.norm.pdf(z) @ given, rtol=2e-12)
            assert_allclose(found.sum(), 1, rtol=1e-14)


@every_link
@pytest.mark.parametrize("width", [1e-9, 1.0, np.inf])
def test_derivatives_of_a_category(link, width):
    eta = np.array([-3, 0.2, 2]) + np.array([[-1e-5], [0], [1e-5]])
    found = np.array(get_link(link).average_between(eta, 1.5, 0.5, 0.5 + width, order=2))
    assert_allclose(found[1:, 1], (found[:2, 2] - found[:2, 0]) / 2e-5, rtol=1e-6)


@every_link
def test_shapes_and_the_binary_case(link):
    eta, model = np.array([-np.inf, -1, 0.4, np.inf, np.nan]), {"sd": [[0], [2]], "link": link}
    each = marginal_probability(eta, thresholds=[-1, 0, 2], **model)
    above = marginal_probability(eta, thresholds=[-1, 0, 2], cumulative=True, **model)
    assert each.shape == (2, 5, 4)
    assert_allclose(above, each[..., :0:-1].cumsum(-1)[..., ::-1])
    binary = marginal_probability(eta, **model)
    assert_allclose(above[..., 1], binary)
    assert_allclose(marginal_probability(eta, thresholds=0, **model)[..., 1], binary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [1, 0]}, r"thresholds\[1\] is 0"),
        ({"thresholds": [0, np.inf]}, "is inf"),
        ({"thresholds": []}, "empty"),
        ({"thresholds": np.zeros((3, 1))}, "broadcast"),
        ({"cumulative": True}, "give its thresholds"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(LimenError, match=message):
        marginal_probability([0, 1], sd=1, **options)
