"""Branch-free special functions on lanes, each within a few units in the last place."""

from limen._numerics.compile import inline
from limen._numerics.lanes import (
    Lanes,
    exponent_to_low_bits,
    low_bits_to_exponent,
    mantissa,
    maximum,
    minimum,
    polynomial,
    where,
)

INV_SQRT_2PI = 0.3989422804014327
LOG_SQRT_2PI = 0.9189385332046728

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits
_ATANH = tuple(2.0 / (2 * k + 1) for k in range(10))
# Chebyshev fit of (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2, then a rational least-squares
# fit of Mills' ratio on [0, inf), both made in 80-digit arithmetic.
_EXP = (
    0.5000000000000001,
    0.16666666666666669,
    0.041666666666624136,
    0.008333333333330063,
    0.001388888891720967,
    0.00019841269863050506,
    2.4801521302241082e-05,
    2.7557268464831627e-06,
    2.7620085455018414e-07,
    2.510038319586702e-08,
)
_MILLS_NUMERATOR = (
    1.2533141373155003,
    2.0082968880145122,
    1.5862097855065715,
    0.7956537304093936,
    0.2769558566286981,
    0.06915735426061073,
    0.012397792634364545,
    0.0015456372169381613,
    0.00012273906395740745,
    4.816530208074363e-06,
)
_MILLS_DENOMINATOR = (
    1.0,
    2.4002736412580443,
    2.680753578113483,
    1.8395964181523765,
    0.8617680199313726,
    0.2891081697771884,
    0.0706933584447539,
    0.012520531697982272,
    0.0015504537471484018,
    0.0001227390639574021,
    4.816530208074366e-06,
)


@inline
def exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two and a small excess with exp(x) = power * (1 + excess)."""
    x = minimum(maximum(x, -709.0), 709.0)  # -709 rounds to the exponent of zero
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LOG2_HIGH) - k * _LOG2_LOW
    return low_bits_to_exponent(shifted), r + r * r * polynomial(r, _EXP)


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x); zero below -708.7, and held at exp(709) above that."""
    power, excess = exp_parts(x)
    return power + power * excess


@inline
def expm1(x: Lanes) -> Lanes:
    """exp(x) - 1, accurate near zero."""
    power, excess = exp_parts(x)
    return (power - 1.0) + power * excess


@inline
def log(x: Lanes) -> Lanes:
    """log(x) for positive, normal x."""
    m = mantissa(x)
    high = m > 1.4142135623730951
    k = exponent_to_low_bits(x) - where(high, 2.0**52 + 1022, 2.0**52 + 1023)
    m = where(high, 0.5 * m, m)
    s = (m - 1.0) / (m + 1.0)
    return k * _LOG2_HIGH + (s * polynomial(s * s, _ATANH) + k * _LOG2_LOW)


@inline
def mills_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """Numerator and denominator of Phi(-x) / phi(x), for x >= 0."""
    x = minimum(x, 1e12)
    return polynomial(x, _MILLS_NUMERATOR), polynomial(x, _MILLS_DENOMINATOR)


@inline
def normal_pdf(x: Lanes) -> Lanes:
    """The standard normal density."""
    return INV_SQRT_2PI * exp(-0.5 * x * x)
