"""The probability of one observed outcome under each link, with its log-derivatives.

An outcome is a `sign`: +1 for an event and -1 for none. Its probability comes back as
`factor * exp(exponent)` with a factor near one, so that a cluster multiplies its rows together
without a logarithm and never underflows.
"""

from limen._numerics.addressing import load_edge, store_edge
from limen._numerics.arrays import Floats
from limen._numerics.compile import inline, kernel
from limen._numerics.lanes import WIDTH, Lanes, maximum, minimum, where
from limen._numerics.special import INV_SQRT_2PI, exp, exp_parts, log, mills_parts, normal_pdf

PROBIT, LOGIT, CLOGLOG = 0, 1, 2

Outcome = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def _probit(eta: Lanes, sign: Lanes) -> Outcome:
    t = sign * eta
    unlikely = t < 0.0
    density = normal_pdf(t)
    numerator, denominator = mills_parts(abs(t))
    top = where(unlikely, INV_SQRT_2PI * numerator, denominator - density * numerator)
    shared = 1.0 / (top * denominator)  # one division serves both ratios
    hazard = where(unlikely, INV_SQRT_2PI, density) * denominator * denominator * shared
    curvature = minimum(maximum(hazard * (t + hazard), 0.0), 1.0)
    return top * top * shared, where(unlikely, -0.5 * t * t, 0.0), sign * hazard, curvature


@inline
def _logit(eta: Lanes, sign: Lanes) -> Outcome:
    t = sign * eta
    odds = exp(-abs(t))
    likelier = 1.0 / (1.0 + odds)
    rarer = odds * likelier
    return likelier, minimum(t, 0.0), sign * where(t < 0.0, likelier, rarer), likelier * rarer


@inline
def _cloglog(eta: Lanes, sign: Lanes) -> Outcome:
    rate = exp(minimum(maximum(eta, -700.0), 200.0))
    power, excess = exp_parts(-rate)
    chance = (1.0 - power) - power * excess
    shared = 1.0 / chance
    slope = rate * shared * (power + power * excess)
    event, rare = sign > 0.0, eta < 0.0
    return (
        where(event, where(rare, chance / rate, chance), 1.0),
        where(event, minimum(eta, 0.0), -rate),
        where(event, slope, -rate),
        where(event, maximum(slope * (rate * shared - 1.0), 0.0), rate),
    )


@inline
def outcome(link: int, eta: Lanes, sign: Lanes) -> Outcome:
    """Factor, exponent, slope and curvature (minus the second derivative) of log P(outcome)."""
    if link == PROBIT:
        return _probit(eta, sign)
    if link == LOGIT:
        return _logit(eta, sign)
    return _cloglog(eta, sign)


@kernel
def log_probabilities(
    link: int, eta: Floats, sign: Floats, value: Floats, slope: Floats, curvature: Floats
) -> None:
    """Fill the log probability of each outcome, its slope and its curvature."""
    for i in range(0, len(eta), WIDTH):
        factor, exponent, first, second = outcome(link, load_edge(eta, i), load_edge(sign, i))
        store_edge(value, i, exponent + log(factor))
        store_edge(slope, i, first)
        store_edge(curvature, i, second)
