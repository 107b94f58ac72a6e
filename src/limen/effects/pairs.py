"""List pairs of rows by lag or distance, at a cost that is linear in the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats, Ints, members, starts_of
from limen.formula import Sample

MAX_PAIRS = 300_000


@dataclass(frozen=True)
class Pairs:
    """Pairs of rows. A row of several trials is paired with itself too."""

    first: Ints
    second: Ints

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, index: np.ndarray) -> Pairs:
        return Pairs(self.first[index], self.second[index])

    def weights(self, sample: Sample) -> Floats:
        """How many pairs of distinct outcomes each stands for."""
        n = _counts(sample)[1]
        one, two = n[self.first], n[self.second]
        weights = np.where(self.first == self.second, one * (one - 1) / 2, one * two)
        copies = sample.cluster_weights
        return weights if copies is None else weights * copies[self.first]

    def products(self, sample: Sample, p: Floats, q: Floats) -> Floats:
        """The mean product of two outcomes' Pearson residuals, which estimates their response
        correlation."""
        y, n = _counts(sample)
        variance = np.maximum(p * q, 1e-300)
        residual = (y * q - (n - y) * p) / np.sqrt(variance)
        products = residual[self.first] * residual[self.second]
        pairs = n[self.first] * n[self.second]
        if (own := self.first == self.second).any():
            i = self.first[own]
            products[own] -= (y[i] * q[i] ** 2 + (n[i] - y[i]) * p[i] ** 2) / variance[i]
            pairs[own] -= n[i]
        return products / pairs


def _counts(sample: Sample) -> tuple[Floats, Floats]:
    copies = 1.0 if sample.weights is None else sample.weights
    return sample.successes * copies, sample.trials * copies


def list_pairs(
    sample: Sample, groups: Ints, places: Floats | None = None, limit: int = MAX_PAIRS
) -> Pairs:
    """All the pairs within groups, or a fixed sample of about `limit` if there are more.

    With `places`, a column of times or several of coordinates, half of a sample favours near rows.
    """
    n, rng = len(groups), np.random.default_rng(0)
    order = np.lexsort([groups] if places is None else [_locality(places), groups])
    sizes = np.bincount(groups)
    later = starts_of(sizes)[1:][groups[order]] - np.arange(n) - 1  # rows after it in its group
    starts = starts_of(later)
    if starts[-1] <= limit:
        number, first = members(starts, np.arange(n))
    else:
        number = rng.integers(starts[-1], size=limit)
        if places is not None:
            near = rng.choice(np.flatnonzero(later), limit // 2)
            ahead = ((later[near] + 1.0) ** rng.random(len(near))).astype(np.int64)
            number[: len(near)] = starts[near] + np.minimum(ahead, later[near]) - 1
        number.sort()
        number = number[np.append(True, np.diff(number) > 0)]
        first = np.searchsorted(starts, number, side="right") - 1
    second = first + 1 + number - starts[first]
    repeated = np.flatnonzero(_counts(sample)[1] > 1)
    return Pairs(np.append(order[first], repeated), np.append(order[second], repeated))


def _locality(places: Floats) -> np.ndarray:
    """A key that sorts near places together: their coordinates' bits, interleaved."""
    if places.shape[1] == 1:
        return places[:, 0]
    places = places - places.min(axis=0)
    cells = (places * (65535 / (places.max() or 1.0))).astype(np.int64)
    key = np.zeros(len(places), dtype=np.int64)
    for bit in range(15, -1, -1):
        for axis in cells.T:
            key = key << 1 | (axis >> bit) & 1
    return key
