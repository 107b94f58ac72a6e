"""Recognise terms that nest, whatever the formula's spelling."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from limen._numerics.arrays import Ints, nests_within
from limen.integration.problem import Problem

MOST_EFFECTS = 3
# Where exact integration costs too much beside propagation. These are rough, empirical limits.
_MOST_TRIALS, _MOST_MEDIAN_TRIALS = 2_000, 100  # at one time of a series
_NODES_PER_LEVEL = 16
_MOST_EVALUATIONS = 3e7  # rows times nodes of the levels above them, in deep nestings


@dataclass(frozen=True)
class Hierarchy:
    """Random intercepts from the outermost in, around a leaf.

    The leaf is one series term, or grouped terms that share their groups, as `(1 | g)` and
    `(0 + x | g)` do. All are given by their positions in the problem.
    """

    outer: tuple[int, ...]
    leaf: tuple[int, ...]
    serial: bool = False  # whether the leaf is a series

    @classmethod
    def find(cls, problem: Problem, chosen: Iterable[int] | None = None) -> Hierarchy | None:
        """The hierarchy that the terms (or the chosen ones) form, if they form one."""
        terms = problem.terms
        codes = [rows.codes for rows in problem.sample.rows.terms]
        order = list(range(len(terms)) if chosen is None else chosen)
        order.sort(key=lambda t: (terms[t].markov, codes[t].max()))
        if not all(nests_within(codes[b], codes[a]) for a, b in pairwise(order)):
            return None
        leaf = order[-1:]
        if terms[order[-1]].independent_nodes:
            leaf += [t for t in order[:-1] if nests_within(codes[t], codes[order[-1]])]
            if sum(len(terms[t].effects) for t in leaf) > MOST_EFFECTS:
                return None
        elif not terms[order[-1]].markov:
            return None
        outer = [t for t in order if t not in leaf]
        if not all(terms[t].independent_nodes for t in order[:-1]):
            return None
        if not all(terms[t].intercept_only for t in outer):
            return None
        return cls(tuple(outer), tuple(sorted(leaf)), terms[leaf[0]].markov)

    def keys(self, problem: Problem) -> list[Ints]:
        """Each row's group at every level from the outside in, and then its time for a series."""
        keys = [problem.sample.rows.terms[t].codes for t in (*self.outer, self.leaf[0])]
        if self.serial:
            keys.append(problem.nodes(self.leaf[0]).of_row)
        return keys

    def is_practical(self, problem: Problem) -> bool:
        """Whether exact integration is affordable, and worth more than propagation."""
        sample, depth = problem.sample, len(self.outer) + self.serial
        if self.serial:
            # Many trials at a time need a very fine grid, and make the posterior nearly normal.
            at_once = np.bincount(problem.nodes(self.leaf[0]).of_row, sample.weighted_trials)
            if at_once.max() > _MOST_TRIALS or np.median(at_once) > _MOST_MEDIAN_TRIALS:
                return False
        return depth < 3 or len(sample) * _NODES_PER_LEVEL**depth < _MOST_EVALUATIONS
