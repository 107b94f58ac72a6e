"""The numbers that a formula takes from a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from limen._numerics.arrays import Bools, Floats, Ints

UNKNOWN_GROUP = -1


@dataclass(frozen=True)
class RandomTerm:
    """One random term, after `(1 | a/b)` has been expanded into `a` and `a:b`."""

    kind: Literal["grouped", "ar1", "exponential", "matern"]
    label: str  # "id", "comm:mom", "ar1(age | id)", "exponential(x, y)"
    group: tuple[str, ...]  # the grouping columns; empty for a shared series or field
    effects: tuple[str, ...]  # names of the columns of `TermRows.values`
    correlated: bool = True
    nu: float = 0.5
    lonlat: bool = False


@dataclass(frozen=True)
class TermRows:
    """What one random term needs to know about some rows.

    `codes` numbers the groups: training levels from 0, then each distinct unseen label, and
    `UNKNOWN_GROUP` where new data give none. It is all zero for a shared series or field.
    `values` holds the effects' covariates, the time, or the coordinates as given.
    """

    codes: Ints  # (n,)
    values: Floats  # (n, len(effects))

    def __getitem__(self, index: Ints | Bools | slice) -> TermRows:
        return TermRows(self.codes[index], self.values[index])


@dataclass(frozen=True)
class Rows:
    """Everything on the right of `~`, for some rows. NaN marks a value that is missing."""

    fixed: Floats  # (n, p)
    offset: Floats  # (n,)
    terms: tuple[TermRows, ...]

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, index: Ints | Bools | slice) -> Rows:
        return Rows(self.fixed[index], self.offset[index], tuple(t[index] for t in self.terms))


@dataclass(frozen=True)
class Sample:
    """The complete rows that a model is fitted to."""

    rows: Rows
    successes: Floats  # (n,)
    trials: Floats  # (n,), all one for a binary response
    weights: Floats | None = None  # positive
    cluster_weights: Floats | None = None  # positive, one value for each row
    sampling: bool = False  # whether the weights are sampling weights, not numbers of copies

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weighted_trials(self) -> Floats:
        """The yes/no outcomes in each row, counting its frequency weight."""
        return self.trials if self.weights is None else self.trials * self.weights

    def subset(self, index: Ints) -> Sample:
        """Some of the rows."""
        own, shared = (w if w is None else w[index] for w in (self.weights, self.cluster_weights))
        counts = self.successes[index], self.trials[index]
        return Sample(self.rows[index], *counts, own, shared, self.sampling)
