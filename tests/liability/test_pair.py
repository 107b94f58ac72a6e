from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

from limen import LimenError, LimenWarning, field_correlation, pair, response_correlation_matrix
from limen.families import LINKS
from limen.liability.pair import pair_distribution
from limen.liability.pair_integrals import _integrate, integrated_cells, series_covariance

REFERENCE = Path(__file__).parents[1] / "reference"
every_link = pytest.mark.parametrize("link", LINKS)
TAILS = {
    "logit": lambda x: (special.expit(x), special.expit(-x)),
    "cloglog": lambda x: (-np.expm1(-np.exp(x)), np.exp(-np.exp(x))),
}


def cases(size, seed, largest=3.4):
    g = np.random.default_rng(seed)
    v1, v2 = 10 ** g.uniform(-3, largest, (2, size))
    eta1, eta2 = g.normal(-0.5, 1.5, (2, size)).clip(max=3) * np.sqrt(1 + np.array([v1, v2]))
    rho = g.choice([-1, 1], size) * np.minimum(g.uniform(0, 1.3, size) ** g.choice([1, 9], size), 1)
    return eta1, eta2, v1, v2, rho


def test_reference_table():
    for link, rows in pd.read_csv(REFERENCE / "pair.csv").groupby("link"):
        found = pair(**rows.loc[:, "eta1":"field_correlation"], link=link)
        for name in ("p1", "p2", "joint"):
            assert_allclose(getattr(found, name), rows[name], rtol=1e-9)
        assert_allclose(found.response_correlation, rows.correlation, rtol=1e-9)


def test_quadrature_reproduces_the_probit_closed_form():
    model = cases(2000, seed=0)
    _, _, exact = pair_distribution(LINKS["probit"], *model)
    assert_allclose(integrated_cells(LINKS["probit"], *model), exact, rtol=1e-9, atol=1e-280)


@pytest.mark.parametrize("link", TAILS)
def test_cells_match_a_product_grid(link):
    model = cases(40, seed=1, largest=1.2)
    z = np.arange(-16, 16, 1 / 32)
    weight, expected = stats.norm.pdf(z) / 32, []
    for eta1, eta2, v1, v2, rho in zip(*model, strict=True):
        second = eta2 + np.sqrt(v2) * (rho * z[:, None] + np.sqrt(1 - rho**2) * z)
        given = [tail @ weight for tail in TAILS[link](second)]
        expected.append(
            [a * b @ weight for a in TAILS[link](eta1 + np.sqrt(v1) * z) for b in given]
        )
    _, _, cells = pair_distribution(LINKS[link], *model)
    assert_allclose(np.transpose(cells[:4]), expected, rtol=1e-9, atol=1e-42)


@every_link
def test_properties(link):
    eta1, eta2, v1, v2, rho = model = cases(500, seed=2)
    found = pair(eta1, eta2, variance1=v1, variance2=v2, field_correlation=rho, link=link)
    swapped = pair(eta2, eta1, variance1=v2, variance2=v1, field_correlation=rho, link=link)
    assert_allclose(swapped.response_correlation, found.response_correlation, rtol=1e-9)
    assert (found.joint <= np.minimum(found.p1, found.p2)).all()
    assert (found.joint >= np.maximum(found.p1 + found.p2 - 1 - 3e-16, 0)).all()
    assert_allclose(found.joint - found.p1 * found.p2, found.covariance, atol=1e-12)
    low, high = found.correlation_bounds
    assert ((low <= found.response_correlation) & (found.response_correlation <= high)).all()
    assert (np.sign(found.response_correlation) == np.sign(rho)).all()
    margins, _, cells = pair_distribution(LINKS[link], *model)
    assert_allclose(cells.p00 + cells.p01, margins.q1, rtol=1e-10)
    assert_allclose(cells.p11 + cells.p01, margins.p2, rtol=1e-10)


@every_link
def test_increasing_in_the_field_correlation_and_invertible(link):
    model = {"eta1": -3, "eta2": 0.5, "variance1": 4, "sd2": 1.5, "link": link}
    rho = np.linspace(-1, 1, 21)
    found = pair(**model, field_correlation=rho)
    assert (np.diff(found.response_correlation) > 0).all()
    assert found.covariance[10] == 0
    assert found.odds_ratio[10] == approx(1, rel=1e-14)
    back = field_correlation(**model, response_correlation=found.response_correlation)
    assert_allclose(back, rho, atol=1e-10)
    with pytest.raises(LimenError, match=r"is 0\.9, .* field can give only values between -0\.\d+"):
        field_correlation(**model, response_correlation=0.9)


@every_link
def test_smooth_in_the_variance(link):
    sd = np.exp(np.linspace(-7, 4, 8001))
    found = pair(-1.3, -0.4, sd1=sd, sd2=sd, field_correlation=1, link=link).response_correlation
    assert np.abs(np.diff(found, 6) / found[3:-3]).max() < 1e-10


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_flipping_both_outcomes(link):
    model = {"variance1": 2, "variance2": 0.5, "field_correlation": [-0.8, 1e-9, 1], "link": link}
    one, other = pair(-14, -9, **model), pair(14, 9, **model)
    assert_allclose(other.response_correlation, one.response_correlation, rtol=1e-12)
    assert_allclose(other.odds_ratio, one.odds_ratio, rtol=1e-12)


@pytest.mark.parametrize(
    ("link", "errors", "e"),
    [("probit", stats.norm, 0.4), ("logit", stats.logistic, 0), ("cloglog", stats.gumbel_l, 0)],
)
def test_against_simulated_liabilities(link, errors, e):
    g, n = np.random.default_rng(3), 200_000
    field = g.multivariate_normal([0, 0], [[4, 1.2], [1.2, 1]], n)
    noise = errors.ppf(special.ndtr(g.multivariate_normal([0, 0], [[1, e], [e, 1]], n)))
    liability = field - noise
    y = liability + np.array([-1, 0.5]) > 0
    found = pair(-1, 0.5, sd1=2, sd2=1, field_correlation=0.6, error_correlation=e, link=link)
    (n00, n01), (n10, n11) = pd.crosstab(*y.T).to_numpy()
    assert found.liability_correlation == approx(np.corrcoef(liability.T)[0, 1], abs=0.008)
    assert found.response_correlation == approx(np.corrcoef(y.T)[0, 1], abs=0.008)
    assert found.odds_ratio == approx(n00 * n11 / (n01 * n10), rel=0.04)
    assert found.response_correlation < found.liability_correlation < 0.6


@every_link
def test_matrix_is_the_pairs(link):
    eta, sd = np.array([-2, 0.3, 1, -0.5]), np.array([1, 2, 0.5, 0])
    rho = np.exp(-np.abs(np.subtract.outer(range(4), range(4))) / 2)
    found = response_correlation_matrix(eta, field_covariance=rho * np.outer(sd, sd), link=link)
    pairs = pair(eta[:, None], eta, sd1=sd[:, None], sd2=sd, field_correlation=rho, link=link)
    assert_allclose(found, np.where(np.eye(4), 1, pairs.response_correlation), rtol=1e-11)


@every_link
def test_scalars_missing_values_and_constant_outcomes(link):
    found = pair(0, 1, sd1=1, sd2=1, field_correlation=0.5, link=link)
    *values, bounds = vars(found).values()
    assert {type(value) for value in (*values, *bounds)} == {float}
    eta, other, sd, rho = np.where(np.eye(4), np.nan, 0.5)
    assert np.isnan(pair(eta, other, sd1=sd, sd2=1, field_correlation=rho, link=link).joint).all()
    assert pair([], 0, sd1=1, sd2=1, field_correlation=1, link=link).joint.shape == (0,)
    with pytest.warns(LimenWarning, match="exactly 0 or 1"):
        found = pair(np.inf, 0, sd1=1, sd2=1, field_correlation=1, link=link)
    assert found.joint == found.p2
    assert np.isnan(found.response_correlation)


def test_bad_input():
    with pytest.raises(LimenError, match="exactly one of variance2= and sd2="):
        pair(0, 0, variance1=1, field_correlation=0)
    with pytest.raises(LimenError, match="field_correlation is 2; it must be between -1 and 1"):
        pair(0, 0, sd1=1, sd2=1, field_correlation=2)
    with pytest.raises(LimenError, match="under the logit link it must be 0"):
        pair(0, 0, sd1=1, sd2=1, field_correlation=0, error_correlation=0.2, link="logit")
    with pytest.raises(LimenError, match="between 0 and 1,000,000"):
        pair(0, 0, sd1=1e6, sd2=1, field_correlation=1, link="logit")
    with pytest.raises(LimenError, match="smallest eigenvalue -1"):
        response_correlation_matrix([0, 0], field_covariance=[[1, 2], [2, 1]])
    with pytest.raises(LimenError, match="must be symmetric"):
        response_correlation_matrix([0, 0], field_covariance=[[1, 0.2], [0.3, 1]])


@pytest.mark.parametrize("link", TAILS)
def test_the_series_is_within_its_own_bound_of_quadrature(link):
    eta1, eta2, v1, v2, rho = cases(1500, seed=4, largest=2)
    eta, variance, link = np.array([eta1, eta2]), np.array([v1, v2]), LINKS[link]
    tails = np.array(link.average_tails(eta, variance))
    kept = (tails > 1e-12).all((0, 1))
    expected = _integrate(link, eta[:, kept], variance[:, kept], tails[..., kept], rho[kept])
    pairs = np.arange(eta.size).reshape(eta.shape)[:, kept]
    found, error = series_covariance(
        link, eta.ravel(), variance.ravel(), tails.reshape(2, -1), pairs, rho[kept]
    )
    rarest = tails.min((0, 1))[kept]
    assert (
        np.abs(found - expected[4]) <= error + 1e-11 * np.abs(expected[4]) + 1e-15 * rarest
    ).all()
    assert np.median(error / rarest) < 1e-13
