"""The distribution of each row's probability, on the link scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from limen._numerics.arrays import Floats
from limen.effects.evaluation import Evaluation, Target
from limen.effects.intervals import Values
from limen.formula import Rows
from limen.model import prediction
from limen.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The estimand of `predictions`."""

    rows: Rows
    target: Target

    def __call__(self, fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        out = np.zeros((5, len(self.rows)))

        def work(part: slice) -> None:
            (found,) = Evaluation.of(fit, parameters, self.target, [self.rows[part]], uncertain)
            out[0, part] = found.averages.p
            if uncertain:
                out[1:, part] = _distribution(found)

        list(self.target.map_chunks(fit, len(self.rows), work))
        return Values(*out) if uncertain else Values(out[0])


def _distribution(found: Evaluation) -> Floats:
    """The standard error, and the centre, spread and bend on the link scale."""
    link, (p, q, *_) = found.fit.structure.link, found.averages
    std_error = np.linalg.norm(found.moves(), axis=1)
    centre = link.quantile_of_tails(p, q)
    out = np.array([std_error, centre, std_error / link.pdf(centre), 0.0 * p])
    known = found.mixture.known.any(axis=1)
    if found.target.terms and known.any():
        out[:, known] = _posterior(found)[:, known]
    return out


def _posterior(found: Evaluation) -> Floats:
    """Three moments of the link of the probability, over the known terms and the parameters."""
    fit, mixture, link = found.fit, found.mixture, found.fit.structure.link
    mean, variance = mixture.moments()
    away, sd = mixture.mean - mean[mixture.row], np.sqrt(variance)
    skew = np.nan_to_num(mixture.average(away**3 + 3 * away * mixture.variance) / sd**3)

    def at(known_sum: Floats, gradient: bool = False) -> prediction.Averages:
        held = replace(prediction.at_zero(mixture.known), mean=known_sum)
        return prediction.averages(fit.structure, fit.parameters, found.rows, held, gradient)

    # With the other terms averaged, the link is nearly linear in the known ones: take a parabola.
    central = at(mean, gradient=True)
    low, middle, high = (
        link.quantile_of_tails(*a[:2]) for a in (at(mean - sd), central, at(mean + sd))
    )
    b, c = (high - low) / 2, (high + low) / 2 - middle
    moved = np.linalg.norm(replace(found, averages=central).moves(), axis=1) / link.pdf(middle)
    spread = np.sqrt(b**2 + 2 * c * (c + b * skew) + moved**2)
    skew = np.nan_to_num(b**2 * (b * skew + 6 * c) / spread**3)
    bend = np.sign(skew) * np.sqrt(np.log1p((2 * np.sinh(np.arcsinh(skew / 2) / 3)) ** 2))

    # The probability's own standard deviation, by Gauss-Hermite quadrature over that distribution.
    z, weight = np.polynomial.hermite_e.hermegauss(15)
    size = np.where(bend == 0, 1e-9, bend)[:, None]
    standard = np.expm1(size * (z - size / 2)) * np.sign(size) / np.sqrt(np.expm1(size**2))
    p, q = link.average_tails((middle + c)[:, None] + spread[:, None] * standard, 0.0)
    rare, weight = np.where(middle[:, None] < 0, p, q), weight / weight.sum()
    std_error = np.sqrt((rare - (rare @ weight)[:, None]) ** 2 @ weight)
    certain = np.isinf(low) | np.isinf(high)
    return np.array([np.where(certain, 0.0, std_error), middle + c, spread, bend])
