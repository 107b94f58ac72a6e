"""The one routine that turns a function of the parameters into estimates with intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from limen._numerics import memory
from limen._numerics.arrays import Floats
from limen.effects.scales import Scale
from limen.errors import LimenError, require_choice, warn
from limen.results.fit import Fit
from limen.results.tables import normal_quantile


@dataclass(frozen=True)
class Values:
    """Estimates, and their distribution on the working scale if that was asked for.

    By default it is normal about the estimates, with the standard deviation `std_error / slope`.
    """

    estimate: Floats
    std_error: Floats | None = None
    centre: Floats | None = None
    spread: Floats | None = None
    bend: Floats | None = None  # skewness, as the log standard deviation of a shifted lognormal


# Given a fit, parameters, and whether to work out the uncertainty along its `covariance_root`.
Estimand = Callable[[Fit, Floats, bool], Values]


@dataclass(frozen=True)
class Method:
    """How intervals are made. `draws` has the parameters of each bootstrap refit."""

    conf_level: float
    draws: Floats | None = None

    @classmethod
    def of(cls, fit: Fit, conf_level: float, interval: Any, n: int, seed: Any) -> Method:
        """Check the arguments that all analyses share, and run the bootstrap if it is wanted."""
        normal_quantile(conf_level)
        if not hasattr(interval, "parameters") or isinstance(interval, Fit):
            require_choice("interval", interval, ["delta", "bootstrap"])
            if interval == "delta":
                if fit.covariance_root is None:
                    warn("This model has no covariance matrix, so there are no intervals.")
                return cls(conf_level)
            from limen.inference.bootstrap import bootstrap

            interval = bootstrap(fit, n=n, seed=seed)
        draws = np.asarray(interval.parameters, dtype=np.float64)
        if draws.ndim != 2 or draws.shape[1] != len(fit.parameters) or len(draws) < 2:
            raise LimenError(
                f"interval= holds refits of the shape {draws.shape}, but this model has "
                f"{len(fit.parameters)} parameters. Give it this model's own bootstrap."
            )
        return cls(conf_level, draws)


@np.errstate(all="ignore")
def infer(
    fit: Fit,
    estimand: Estimand,
    scale: Scale,
    method: Method,
    *,
    conditional: bool = False,
    boundary: bool = False,
    threshold: float | None = None,
) -> dict[str, Floats]:
    """The columns of a result.

    A `conditional` estimand depends on the observed responses, which a refit replaces; the
    bootstrap then supplies the parameters' covariance. With `boundary`, variance parameters on or
    near a boundary enter by their profile limits. A `threshold` adds the chance of exceeding it.
    """
    if method.draws is not None and conditional:
        fit = _with_covariance_of(fit, method.draws)
    elif method.draws is not None:
        return _percentiles(fit, estimand, scale, method, threshold)
    values = estimand(fit, fit.parameters, fit.covariance_root is not None)
    z, estimate = normal_quantile(method.conf_level), values.estimate
    std_error = np.full(len(estimate), np.nan) if values.std_error is None else values.std_error
    centre = scale.forward(estimate) if values.centre is None else values.centre
    spread = std_error / scale.slope(centre) if values.spread is None else values.spread
    bend = 1e-9 if values.bend is None else np.where(values.bend == 0, 1e-9, values.bend)
    size = np.sign(bend) * np.sqrt(np.expm1(bend**2))
    table = {"estimate": estimate, "std_error": std_error}
    # An estimate at the very end of its range has no working value, and an interval of no width.
    certain = (std_error == 0) | (np.isinf(centre) & ~np.isnan(std_error))
    for name, reach in (("conf_low", -z), ("conf_high", z)):
        reach = reach if values.bend is None else np.expm1(bend * (reach - bend / 2)) / size
        table[name] = np.where(certain, estimate, scale.back(centre + reach * spread))
    if scale.null is not None:
        table["p_value"] = 2 * ndtr(-np.abs(centre - scale.null) / spread)
    if threshold is not None:
        gap = (scale.forward(np.array(threshold)) - centre) / spread
        beyond = ndtr(-np.log1p(np.maximum(gap * size, -1.0)) / bend - bend / 2)
        table["exceedance"] = np.where(certain, estimate > threshold, beyond)
    if boundary and values.std_error is not None and fit.limits:
        table.update(_with_profile_limits(fit, estimand, scale, method, estimate))
    return table


def _percentiles(
    fit: Fit, estimand: Estimand, scale: Scale, method: Method, threshold: float | None
) -> dict[str, Floats]:
    assert method.draws is not None
    estimate = estimand(fit, fit.parameters, False).estimate
    what = f"A bootstrap of {len(estimate):,} estimates"
    memory.require(32 * len(method.draws) * len(estimate), what, 'Use interval="delta".')
    draws = np.array([estimand(fit, draw, False).estimate for draw in method.draws])
    # A refit may leave a quantity undefined, as a variance of zero leaves the field correlation.
    draws[:, np.isnan(estimate) | np.isnan(draws).all(axis=0)] = np.inf
    usable = np.where(np.isinf(draws).all(axis=0), np.nan, 1.0)
    quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
    low, high = quantile(draws, 0.5 + np.array([-0.5, 0.5]) * method.conf_level, axis=0) * usable
    std_error = np.nanstd(np.nan_to_num(draws, nan=np.nan), axis=0, ddof=1) * usable
    table = {"estimate": estimate, "std_error": std_error, "conf_low": low, "conf_high": high}
    if scale.null is not None:
        null = scale.back(np.array(scale.null))
        rarer = np.minimum((draws <= null).sum(axis=0), (draws >= null).sum(axis=0))
        table["p_value"] = np.minimum(2 * (rarer + 1) / (len(draws) + 1), 1.0) * usable
    if threshold is not None:
        table["exceedance"] = (draws > threshold).mean(axis=0) * usable
    return table


def _with_covariance_of(fit: Fit, draws: Floats) -> Fit:
    """The fit with the draws' covariance, within the span of its own."""
    if fit.covariance_root is None:
        return fit
    free = fit.std_errors > 0
    unit = fit.std_errors[free, None]
    away = np.nan_to_num(draws - draws.mean(axis=0), posinf=0.0, neginf=0.0)[:, free].T / unit
    standard = np.linalg.lstsq(fit.covariance_root[free] / unit, away, rcond=None)[0]
    mix = np.linalg.qr(standard.T).R.T / np.sqrt(len(draws) - 1)
    sensitivity = tuple(moves @ mix for moves in fit.posterior_sensitivity)
    derived = {**fit.derived, "posterior": fit.posterior, "sensitivity": sensitivity}
    return replace(fit, covariance_root=fit.covariance_root @ mix, derived=derived)


def _with_profile_limits(
    fit: Fit, estimand: Estimand, scale: Scale, method: Method, estimate: Floats
) -> dict[str, Floats]:
    """Add, in quadrature, how far each such parameter's limits move the estimates."""
    from limen.estimation.profile import profile_limits

    assert fit.covariance_root is not None
    limits, root = fit.limits, fit.covariance_root.copy()
    if method.conf_level != 0.95 and fit.estimate is not None:
        limits = {j: profile_limits(fit.estimate, j, method.conf_level) for j in limits}
    root[list(limits)] = 0.0
    rest = infer(replace(fit, covariance_root=root), estimand, scale, method)
    below, above = (rest["conf_low"] - estimate) ** 2, (rest["conf_high"] - estimate) ** 2
    for j, ends in limits.items():
        moves = [0 * estimate]
        for end in ends:
            parameters = fit.parameters.copy()
            if not np.isnan(end):  # an unbounded parameter is taken far out
                parameters[j] = end if np.isfinite(end) else 30 * max(parameters[j], 1.0)
            moves.append(np.nan_to_num(estimand(fit, parameters, False).estimate - estimate))
        below, above = below + np.min(moves, axis=0) ** 2, above + np.max(moves, axis=0) ** 2
    lowest, highest = scale.back(np.array([-np.inf, np.inf]))
    return {
        "conf_low": np.maximum(estimate - np.sqrt(below), lowest),
        "conf_high": np.minimum(estimate + np.sqrt(above), highest),
    }
