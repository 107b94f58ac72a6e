"""Averages of a link's inverse over a normal variable, with small relative error in both tails.

Each kernel fills rows of `out` for positions `start` to `stop`: the average, its complement and,
if `out` has five rows, the first three derivatives in `eta`. Rows are padded to whole lanes.
"""

import numpy as np

from limen._numerics.addressing import load_edge, store
from limen._numerics.arrays import Floats
from limen._numerics.compile import inline, kernel
from limen._numerics.lanes import (
    WIDTH,
    Lanes,
    any_lane,
    lane_max,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from limen._numerics.special import INV_SQRT_2PI, exp, exp_parts, log, mills_parts, normal_pdf

# A logistic variable is normal with a random variance T, the square of twice a Kolmogorov variable,
# so a logit average is E g(T) with g(t) = Phi(eta / sqrt(t + variance)). By parts this is g(1), the
# probit average, plus integrals of g'(t) against -P(T < t) below 1 and P(T > t) above. These are
# Gauss rules for the two, of 7 nodes in t^0.3 and 23 in t^0.1, good to 1e-13 * exp(-|eta| / 2).
# fmt: off
_LOGISTIC_NODES = np.array([
    0.29263182078547256, 0.40116313465671344, 0.523779874650082, 0.658017217558372,
    0.7923357956562355, 0.90754334718844, 0.9815023912411539, 1.0102411894480252,
    1.0548155653323397, 1.13855232447559, 1.2677622792654948, 1.452031673638752,
    1.704787841656252, 2.0440239569295455, 2.493133907247283, 3.081723125649129,
    3.8462287277222793, 4.830270152565765, 6.084855159950378, 7.668706896991849,
    9.648941064876102, 12.102352145964597, 15.117840279374084, 18.800917026094172,
    23.281924024224157, 28.73127924124378, 35.38959778697839, 43.634649172200206,
    54.163302017169734, 68.71689766353884,
])
_LOGISTIC_WEIGHTS = np.array([
    -4.557731059281462e-08, -4.143680440004173e-06, -7.269583275765813e-05, -0.0004682471948229807,
    -0.0014272785806789614, -0.00224651254151104, -0.001554359221901581, 0.025384483618964535,
    0.06047865997263068, 0.09868663797395015, 0.14078325005511783, 0.18589799464407425,
    0.2304341735291376, 0.2675454555456617, 0.2881731516330263, 0.28415449735409704,
    0.25245854462229833, 0.19826009817896387, 0.13443455910200403, 0.07652205733314772,
    0.03538566562477457, 0.012804370361538425, 0.0034727627605751566, 0.0006710233245603038,
    8.67909150928813e-05, 6.928879311580936e-06, 3.046759885323172e-07, 6.179080575002509e-09,
    4.183571258898805e-11, 4.306134128067045e-14,
])
# fmt: on

_REACH = 8.6  # a normal density falls by exp(-_DROP) in this many standard deviations
_DROP = 37.0
_RUN = 8  # nodes whose normal densities follow by recurrence from the first, within rounding

Averages = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]


@inline
def _write(out: Floats, i: int, values: Averages) -> None:
    stride = out.shape[1]
    store(out, i, values[0])
    store(out, stride + i, values[1])
    if len(out) > 2:
        store(out, 2 * stride + i, values[2])
        store(out, 3 * stride + i, values[3])
        store(out, 4 * stride + i, values[4])


@inline
def _normal(eta: Lanes, variance: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Phi(-|eta| / sd), and the first three derivatives of Phi(eta / sd)."""
    scale = 1.0 / sqrt(variance)
    z = minimum(maximum(eta * scale, -40.0), 40.0)
    density = normal_pdf(z)
    numerator, denominator = mills_parts(abs(z))
    first = density * scale
    third = first * scale * scale * (z * z - 1.0)
    tail = where(abs(z) < 1e-16, 0.5, density * (numerator / denominator))
    return tail, first, -first * scale * z, third


@kernel
def probit_average(start: int, stop: int, eta: Floats, variance: Floats, out: Floats) -> None:
    """The closed form."""
    for i in range(start, stop, WIDTH):
        x = load_edge(eta, i)
        tail, first, second, third = _normal(x, 1.0 + load_edge(variance, i))
        p, q = where(x < 0.0, tail, 1.0 - tail), where(x < 0.0, 1.0 - tail, tail)
        _write(out, i, (p, q, first, second, third))


@kernel
def logit_average(start: int, stop: int, eta: Floats, variance: Floats, out: Floats) -> None:
    """A correction to the probit average, at the same cost for any variance."""
    for i in range(start, stop, WIDTH):
        x, v = load_edge(eta, i), load_edge(variance, i)
        odds = exp(0.5 * v - abs(x))
        likelier = 1.0 / (1.0 + odds)
        tail = odds * likelier
        first = tail * likelier
        second, third = first * (likelier - tail), first * (1.0 - 6.0 * first)
        if any_lane(v > 0.0):
            # A(x) = exp(x + v/2) A(-x - v) maps the far tail to where the rule is accurate.
            far = abs(x) > 0.5 * v
            limit = 40.0 * sqrt(v + 100.0)
            y = minimum(maximum(where(far, abs(x) - v, -abs(x)), -limit), limit)
            a, b, c, d = _normal(y, v + 1.0)
            a = where(y > 0.0, 1.0 - a, a)
            half, m0 = -0.5 * y * y, splat(0.0)
            m1 = m2 = m3 = m0  # the correction's derivatives
            for k in range(len(_LOGISTIC_NODES)):
                precision = 1.0 / (v + _LOGISTIC_NODES[k])
                term = exp(half * precision) * (precision * sqrt(precision) * _LOGISTIC_WEIGHTS[k])
                m0 += term
                if len(out) > 2:
                    square = y * y * precision
                    m1 += term * (square - 1.0)
                    m2 += term * precision * (3.0 - square)
                    m3 += term * precision * (square * (square - 6.0) + 3.0)
            unit = 0.5 * INV_SQRT_2PI
            a, b, c, d = a - unit * y * m0, b + unit * m1, c + unit * y * m2, d + unit * m3
            tail = where(v > 0.0, where(far, odds * a, a), tail)
            first = where(v > 0.0, where(far, odds * (a - b), b), first)
            second = where(v > 0.0, where(far, odds * (a - 2.0 * b + c), c), second)
            third = where(v > 0.0, where(far, odds * (a - 3.0 * (b - c) - d), d), third)
        p, q = where(x < 0.0, tail, 1.0 - tail), where(x < 0.0, 1.0 - tail, tail)
        _write(out, i, (p, q, first, where(x < 0.0, second, -second), third))


@inline
def _cloglog_grid(eta: Lanes, sd: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """First node, last node and spacing, in standard deviations, for the rarer outcome."""
    event, by_parts, v = eta < -0.5, sd > 2.4, sd * sd
    # Without an event the integrand peaks at eta - w, where w is Lambert's W(v exp(eta)).
    level = eta + 2.0 * log(sd)
    w = where(level > 1.0, level, exp(level))
    for _ in range(5):
        w = maximum(w, 1e-300)
        w = w * (1.0 + maximum(level, -690.0) - log(w)) / (1.0 + w)
    w = where(event, 0.0, w)
    rate = maximum(exp(minimum(eta - w, 8.0)), 1e-100)
    decay = _DROP / where(by_parts, 1.0 + rate, rate)
    centre = where(by_parts, log(1.0 + 1.0 / rate), 0.0)
    left = maximum(-_REACH * sd, centre - decay - sqrt(2.0 * decay))
    right = log(1.0 + (_DROP + 9.0 + sqrt(2.0 * _DROP * rate)) / rate)
    low, high = (left - w) / sd, minimum(_REACH / sqrt(1.0 + w), right / sd) - w / sd
    high = where(by_parts, (right - w) / sd, high)
    # With an event the integrand is close to min(1, exp(x)) times the normal density.
    peak, tilted = minimum(-eta / sd, sd), eta / sd + sd
    above = maximum(tilted, 0.0)
    gaussian = sd * (tilted - above - 2.0 * _DROP / (above + sqrt(above * above + 2.0 * _DROP)))
    linear = where(tilted > 0.0, -0.5 * eta * eta / v, eta + 0.5 * v) - _DROP
    start = maximum(where(gaussian > eta, gaussian, linear), -700.0)
    low = where(event, where(by_parts, (start - eta) / sd, peak - _REACH), low)
    high = where(
        event, where(by_parts, minimum((3.9 - eta) / sd, sd + _REACH), peak + _REACH), high
    )
    return low, high, 1.0 / sqrt(1.9 * (1.0 + w) + 13.7 * v)


@inline
def _gumbel(rate: Lanes) -> Averages:
    """The cloglog probability, its complement and its derivatives, where `exp(eta)` is `rate`."""
    power, excess = exp_parts(-rate)
    survival = power + power * excess
    first = rate * survival
    third = first * (1.0 + rate * (rate - 3.0))
    return (1.0 - power) - power * excess, survival, first, first * (1.0 - rate), third


@kernel
def cloglog_average(start: int, stop: int, eta: Floats, variance: Floats, out: Floats) -> None:
    """The trapezoid rule: over the normal variable, or by parts once that is the wider one."""
    for i in range(start, stop, WIDTH):
        x, v = load_edge(eta, i), load_edge(variance, i)
        spread = v > 1e-40
        if not any_lane(spread):
            _write(out, i, _gumbel(minimum(exp(x + 0.0 * v), 1e4)))
            continue
        shrink = minimum(1e13 / sqrt(v), 1.0)  # any wider and only the ratio of the two matters
        x, sd = x * shrink, sqrt(v) * shrink
        x = minimum(maximum(x, -760.0 - 40.0 * sd), 7.0 + 40.0 * sd)
        event, by_parts = x < -0.5, sd > 2.4
        low, high, step = _cloglog_grid(x, maximum(sd, 1e-20))
        needed = (high - low) / step
        count = int(lane_max(where(spread & (needed > 0.0), needed, 0.0))) + 2
        # Without spread, one node at zero carries all the weight and the next has none.
        low = where(spread, low, 0.0)
        weight, step = where(spread, step, 2.5066282746310007), where(spread, step, 40.0)
        rate, growth, bend = exp(x + sd * low), exp(sd * step), exp(-step * step)
        tail = first = second = third = splat(0.0)
        for run in range(0, count, _RUN):
            z = low + run * step
            normal, ratio = normal_pdf(z), exp(-step * (z + 0.5 * step))
            for k in range(run, run + _RUN):
                at = _gumbel(rate)
                term = normal * where(event, at[0], at[1])
                if any_lane(by_parts):
                    z = low + k * step
                    numerator, denominator = mills_parts(abs(z))
                    beyond = normal * numerator / denominator
                    beyond = where(where(event, z, -z) > 0.0, beyond, 1.0 - beyond)
                    term = where(by_parts, sd * at[2] * beyond, term)
                tail += term
                if len(out) > 2:
                    first, second = first + normal * at[2], second + normal * at[3]
                    third += normal * at[4]
                rate, normal, ratio = minimum(rate * growth, 1e4), normal * ratio, ratio * bend
        tail *= weight
        p, q = where(event, tail, 1.0 - tail), where(event, 1.0 - tail, tail)
        _write(out, i, (p, q, weight * first, weight * second, weight * third))
