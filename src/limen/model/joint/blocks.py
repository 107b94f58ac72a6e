"""Sets of rows whose outcomes are confined together, and the probabilities found for them.

A row passes a threshold if its error, less the random terms, is below its predictor there. So an
event confines that difference to an interval in each row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints, members, starts_of, sum_by
from limen.families import Link

EXACT = 1e-7  # a bound on the relative error of the quadrature rules


class Blocks(NamedTuple):
    """Block `b` has the entries `starts[b]:starts[b + 1]`. A row may be in several blocks."""

    starts: Ints
    row: Ints
    limits: Floats  # (2, entries): lower and upper

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owner(self) -> Ints:
        """Each entry's block."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes)

    def take(self, chosen: Ints) -> tuple[Blocks, Ints]:
        """Some blocks, which may repeat, and the entries that they came from."""
        entry = members(self.starts, chosen)[0]
        return Blocks(starts_of(self.sizes[chosen]), self.row[entry], self.limits[:, entry]), entry

    def total(self, values: Floats) -> Floats:
        """Each block's sum over its entries."""
        return np.add.reduceat(values, self.starts[:-1])


class Chances(NamedTuple):
    """Blocks' log probabilities, with their errors and derivatives."""

    log: Floats
    error: Floats
    by_limit: Floats  # (2, entries)
    scores: Floats  # (blocks, parameters of the random terms)

    @classmethod
    def zeros(cls, blocks: Blocks, k: int) -> Chances:
        n = len(blocks.sizes)
        return cls(np.zeros(n), np.zeros(n), np.zeros(blocks.limits.shape), np.zeros((n, k)))

    def put(self, chosen: Ints, entry: Ints, part: Chances) -> None:
        self.log[chosen], self.error[chosen], self.by_limit[:, entry], self.scores[chosen] = part

    def summed(self, blocks: Blocks, group: Ints, entry: Ints, whole: Blocks) -> Chances:
        """The sums of probabilities in groups, which are the blocks of `whole`. `entry` says where
        each entry of `blocks` is among those of `whole`."""
        n = len(whole.sizes)
        np.maximum.at(peak := np.full(n, -1e300), group, self.log)
        share = np.exp(self.log - peak[group])
        total = np.bincount(group, share, n)
        share = np.nan_to_num(share / total[group])
        by_limit = np.nan_to_num(self.by_limit * share[blocks.owner])
        return Chances(
            peak + np.log(total),
            sum_by(group, np.nan_to_num(share * self.error), n),
            sum_by(entry, by_limit.T, len(whole.row)).T,
            sum_by(group, np.nan_to_num(self.scores * share[:, None]), n),
        )


def confined(link: Link, limits: Floats, variance: Floats | float = 0.0) -> tuple[Floats, ...]:
    """Single rows' probabilities, their log's derivatives in the two limits, and their second
    derivative in a shift of both, over the probability."""
    below, above, density, slope = link.average_tails(limits, variance, 2)
    p = np.where(below[1] < above[0], below[1] - below[0], above[0] - above[1]).clip(0)
    inverse = np.where(p > 1e-300, 1 / p, 0.0)
    density[0] *= -1
    return p, density * inverse, (slope[1] - slope[0]) * inverse
