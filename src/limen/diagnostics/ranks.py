"""Tests that rank the observed data among replicates simulated from the fit.

Every array has one column for each data set, and the observed one comes first.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from limen._numerics.arrays import Floats


def adjust(statistics: Floats, scores: Floats) -> Floats:
    """What is left of the statistics once the parameters' scores have explained what they can.

    The fit has matched the observed data along the scores, but not the replicates. If the scores
    are only approximate, a test of the remainder errs on the side of not flagging.
    """
    scores = scores - scores.mean(axis=1, keepdims=True)
    scores = scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)
    _, size, axes = np.linalg.svd(scores, full_matrices=False)
    axes, centred = axes[size > 1e-6], statistics - statistics.mean(axis=1, keepdims=True)
    leverage = (axes**2).sum(axis=0)  # least for the observed data, whose scores are near zero
    return (centred - centred @ axes.T @ axes) / np.sqrt(np.maximum(1 - leverage, 0.01))


def discrepancy(statistics: Floats, scores: Floats, floor: float = 0.01) -> Floats:
    """Minus the log of a chi-squared p-value for each data set's adjusted statistics.

    Combinations left with less than `floor` of their variance are already fitted, and fade out.
    """
    spread = statistics.std(axis=1)
    varies = spread > 1e-9 * np.abs(statistics).max(axis=1)
    left = adjust(statistics[varies] / spread[varies, None], scores)
    variance, axes = np.linalg.eigh(left @ left.T / left.shape[1])
    freedom = (variance / (variance + floor)).sum()
    if freedom < 0.2:
        return np.zeros(statistics.shape[1])
    distance = (1 / (variance + floor)) @ (axes.T @ left) ** 2
    return -np.log(np.maximum(chdtrc(max(freedom, 1.0), distance), 1e-300))


def rank_among(values: Floats, reference: Floats) -> Floats:
    """The share of `reference` that is at least as large as each value."""
    return 1 - np.searchsorted(np.sort(reference), values - 1e-9) / len(reference)


def worst(discrepancies: Sequence[Floats]) -> tuple[float, int]:
    """The p-value of the largest of several discrepancies, and which one it is."""
    stacked = np.array(discrepancies)
    largest = stacked.max(axis=0)
    return float(rank_among(largest[:1], largest)[0]), int(stacked[:, 0].argmax())


def envelope(statistics: Floats, scores: Floats | None = None) -> dict[str, Floats]:
    """The observed value, the replicates' mean, and the range that holds 95% of them.

    With `scores`, mean and range are for replicates that give the same estimates as the data.
    """
    observed, replicates = statistics[:, 0], statistics[:, 1:]
    if scores is not None:
        left = adjust(statistics, scores)
        replicates = (observed - left[:, 0])[:, None] + left[:, 1:]
    low, high = np.quantile(replicates, [0.025, 0.975], axis=1)
    mean = replicates.mean(axis=1)
    return {"observed": observed, "predicted": mean, "band_low": low, "band_high": high}
