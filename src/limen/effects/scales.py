"""The scales on which intervals are symmetric, so that their ends stay in range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from limen._numerics.arrays import Floats
from limen.families import Link


@dataclass(frozen=True)
class Scale:
    """An increasing map to a working scale, the way back, and the way back's slope.

    `null` is the working value of no effect, if there is one to test.
    """

    forward: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    null: float | None = None


PLAIN = Scale(np.asarray, np.asarray, np.ones_like, 0.0)
DIFFERENCE = Scale(np.asarray, lambda x: np.clip(x, -1.0, 1.0), np.ones_like, 0.0)
RATIO = Scale(np.log, np.exp, np.exp, 0.0)
SHARE = Scale(logit, expit, lambda x: expit(x) * expit(-x))
CORRELATION = Scale(np.arctanh, np.tanh, lambda x: np.cosh(x) ** -2.0)
POSITIVE_CORRELATION = Scale(np.arctanh, lambda x: np.tanh(np.maximum(x, 0.0)), CORRELATION.slope)


def link_scale(link: Link) -> Scale:
    """For probabilities. At a random effect of zero it gives the Wald interval of `eta`."""
    return Scale(link.quantile, link.cdf, link.pdf)
