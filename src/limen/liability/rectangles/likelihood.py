"""What every likelihood of rectangles returns."""

from typing import NamedTuple

from limen._numerics.arrays import Floats


class Likelihood(NamedTuple):
    """Log probabilities of units' rectangles, with their derivatives.

    The parameters are those in which the limits are linear, then those of the correlations. A unit
    whose probability underflows has a log of minus infinity, and derivatives that mean nothing.
    """

    log_probability: Floats  # of each unit
    error: Floats  # an estimate of the size of the error in each
    by_lower: Floats  # derivatives, shaped like the limits, and 0 at an infinite one
    by_upper: Floats
    by_correlation: Floats  # a row for each unit
    scores: Floats  # each unit's gradient in the parameters, unweighted
    hessian: Floats  # of the weighted sum of the log probabilities
