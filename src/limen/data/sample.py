"""The numbers that a formula takes from a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints

UNKNOWN_GROUP = -1


@dataclass(frozen=True)
class RandomTerm:
    """One random term, after `(1 | a/b)` has been expanded into `a` and `a:b`."""

    kind: str  # the keyword of its covariance structure
    label: str  # "id", "comm:mom", "ar1(age | id)", "exponential(x, y)"
    text: str = field(compare=False)  # the piece of the formula that it came from
    group: tuple[str, ...]  # the grouping columns; empty for a shared series or field
    effects: tuple[str, ...] = ()  # names of the columns of `TermRows.values`
    correlated: bool = True
    options: tuple[tuple[str, Any], ...] = ()

    def option(self, name: str) -> Any:
        """The value of an option; None if its kind has no such option."""
        return dict(self.options).get(name)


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
    def has_response(self) -> bool:
        return not np.isnan(self.successes[0])

    @property
    def weighted_trials(self) -> Floats:
        """The yes/no outcomes in each row, counting its frequency weight."""
        return self.trials if self.weights is None else self.trials * self.weights

    @property
    def outcome_weights(self) -> Floats:
        """How many yes/no outcomes each row stands for."""
        weights = self.weighted_trials
        return weights if self.cluster_weights is None else weights * self.cluster_weights

    def subset(self, index: Ints) -> Sample:
        """Some of the rows."""
        own, shared = (w if w is None else w[index] for w in (self.weights, self.cluster_weights))
        counts = self.successes[index], self.trials[index]
        return Sample(self.rows[index], *counts, own, shared, self.sampling)
