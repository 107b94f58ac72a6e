"""From a conditional predictor to the population-averaged probability, and back.

p = E F(eta + U), with U normal (Zeger, Liang and Albert 1988, Biometrics 44).
"""

import numpy as np
from numpy.typing import ArrayLike

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.families import Link, get_link
from limen.families.outcome_loops import log_probabilities
from limen.liability import arguments
from limen.liability.arguments import Numbers


def marginal_probability(
    eta: ArrayLike,
    *,
    variance: ArrayLike | None = None,
    sd: ArrayLike | None = None,
    link: str | Link = "probit",
    thresholds: ArrayLike | None = None,
    cumulative: bool = False,
) -> Numbers:
    """The probability of an event or of each category, averaged over a normal random effect.

    Parameters
    ----------
    eta : array_like
        The linear predictor at a random effect of zero.
    variance, sd : array_like
        The spread of the random effect. Give exactly one.
    link : {"probit", "logit", "cloglog"}
    thresholds : array_like, shape (..., categories - 1), optional
        The increasing `c_k` of an ordered outcome with `P(Y > k | U) = F(eta + U - c_k)`.
    cumulative : bool
        With `thresholds`, give `P(Y > k)` for each threshold.

    Returns
    -------
    float or ndarray
        `E F(eta + U)`. Under probit this is `Phi(eta / sqrt(1 + variance))`. With
        `thresholds`, a new last axis runs over the categories, from the lowest.

    Examples
    --------
    >>> round(marginal_probability(0.8, variance=0.36), 4)
    0.7536
    >>> marginal_probability(0.8, variance=0.36, thresholds=[0, 1.5]).round(4)
    array([0.2464, 0.4795, 0.2742])
    """
    eta, variance = arguments.numbers("eta", eta), arguments.spread(variance, sd)
    arguments.require_shapes(eta=eta, variance=variance)
    link = get_link(link)
    if thresholds is None:
        if cumulative:
            raise LimenError("cumulative=True is for an ordered outcome; give its thresholds=.")
        return arguments.result(link.average(eta, variance))
    cuts = _padded_thresholds(thresholds)
    arguments.require_shapes(eta=eta, variance=variance, **{"thresholds[..., 0]": cuts[..., 0]})
    eta, variance = eta[..., None], variance[..., None]
    if cumulative:
        return link.average(eta - cuts[..., 1:-1], variance)
    return link.average_between(eta, variance, cuts[..., :-1], cuts[..., 1:])[0]


def marginal_predictor(
    eta: ArrayLike,
    *,
    variance: ArrayLike | None = None,
    sd: ArrayLike | None = None,
    link: str | Link = "probit",
) -> Numbers:
    """The link of the marginal probability; arguments are as in `marginal_probability`.

    Under probit this is `eta / sqrt(1 + variance)`, so it also turns a conditional coefficient
    into a marginal one. Under the other links it is not linear in `eta`.

    Examples
    --------
    >>> round(marginal_predictor(0.9, variance=0.64), 4)
    0.7028
    """
    link = get_link(link)
    eta, variance = arguments.together(
        eta=arguments.numbers("eta", eta), variance=arguments.spread(variance, sd)
    )
    if link.normal_errors:
        return arguments.result(eta / np.sqrt(1.0 + variance))
    p, q = link.average_tails(eta, variance)
    predictor = np.where(variance == 0, eta, link.quantile_of_tails(p, q))
    underflows = (np.minimum(p, q) < 1e-280) & np.isfinite(eta) & (variance > 0)
    if underflows.any():
        predictor[underflows] = _tail_predictor(link, eta[underflows], variance[underflows])
    return arguments.result(predictor)


def conditional_predictor(
    probability: ArrayLike,
    *,
    variance: ArrayLike | None = None,
    sd: ArrayLike | None = None,
    link: str | Link = "probit",
) -> Numbers:
    """The `eta` that gives a marginal probability: the inverse of `marginal_probability`.

    Examples
    --------
    >>> round(conditional_predictor(0.7536, variance=0.36), 3)
    0.8
    """
    p, variance = arguments.probability("probability", probability), arguments.spread(variance, sd)
    arguments.require_shapes(probability=p, variance=variance)
    return arguments.result(get_link(link).inverse_average(p, variance))


def _padded_thresholds(thresholds: ArrayLike) -> Floats:
    """Checked thresholds, between the infinite ones that close the outer categories."""
    cuts = np.atleast_1d(arguments.numbers("thresholds", thresholds))
    if not cuts.shape[-1]:
        raise LimenError("thresholds is empty; give one fewer than there are categories.")
    bad = np.isinf(cuts) | (cuts < np.fmax.accumulate(cuts, axis=-1))
    if bad.any():
        index, place = arguments.first(bad)
        raise LimenError(
            f"thresholds{place} is {cuts[index]:.15g}; thresholds must be finite and in "
            "increasing order, as the c_k in P(Y > k) = F(eta - c_k)."
        )
    end = np.full_like(cuts[..., :1], np.inf)
    return np.concatenate([-end, cuts, end], axis=-1)


def _tail_predictor(link: Link, eta: Floats, variance: Floats) -> Floats:
    """The marginal predictor where the rarer outcome's probability underflows, from its log."""
    sign, sd = -np.sign(eta), np.sqrt(variance)

    def log_tail(x: Floats) -> Floats:
        out = np.empty((3, len(x)))
        log_probabilities(link.code, x, sign, *out)
        return out

    # Bisect for the mode of the integrand, which lies between eta and just past zero.
    near, far = eta, sign * 50.0
    for _ in range(80):
        mode = 0.5 * (near + far)
        rising = sign * (variance * log_tail(mode)[1] - (mode - eta)) > 0
        near, far = np.where(rising, mode, near), np.where(rising, far, mode)
    value, slope, curvature = log_tail(mode)
    centre = np.where(sd < 1e-3, sd * slope, (mode - eta) / sd)
    step = np.maximum(0.25 / np.sqrt(1.0 + variance * (curvature + 1.0)), 1e-3)
    total, count = np.full(len(eta), -np.inf), min(int(9.0 / step.min()), 9000)
    for k in range(-count, count + 1):
        term = log_tail(mode + sd * k * step)[0] - 0.5 * (centre + k * step) ** 2
        total = np.logaddexp(total, term)
    target = total + np.log(step / np.sqrt(2.0 * np.pi))

    # This far out, the log of minus the log tail is concave and nearly straight.
    x = -sign * np.log(-target)
    for _ in range(12):
        value, slope, _ = log_tail(x)
        x = x - np.log(value / target) * value / slope
    return x
