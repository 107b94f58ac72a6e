"""What every posterior offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints
from limen._numerics.sparse import SparseRows
from limen.data.sample import TermRows
from limen.posterior.latents import Latents
from limen.terms import Term
from limen.terms.base import Interpolation


@dataclass(frozen=True)
class RowMixtures:
    """A mixture of normals for each of some rows; component `k` belongs to row `row[k]`.

    It describes the sum of those terms that are `known[row, term]`. The rest are independent of
    the data, and the caller averages over them as in the population.
    """

    row: Ints
    weight: Floats
    mean: Floats
    variance: Floats
    known: Bools

    @cached_property
    def _one_each(self) -> bool:
        return len(self.row) == len(self.known) and bool((self.row[1:] > self.row[:-1]).all())

    def average(self, values: Floats) -> Floats:
        """Each row's expectation of something that has one value for each component."""
        if self._one_each:
            return values
        return np.bincount(self.row, self.weight * values, len(self.known)).astype(float)

    def moments(self) -> tuple[Floats, Floats]:
        """Each row's mean and variance."""
        mean = self.average(self.mean)
        return mean, self.average(self.variance + (self.mean - mean[self.row]) ** 2)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior at the terms' nodes, at fixed parameter `values`. Alone, it has no terms."""

    terms: tuple[Term, ...]
    values: tuple[Floats, ...]
    nodes: tuple[TermRows, ...]

    @property
    def rows_at_once(self) -> int:
        """How many rows it is best to ask `mixture` for."""
        return 1 << 20

    @cached_property
    def latents(self) -> Latents:
        return Latents(self.terms, self.nodes)

    def loadings(self, links: dict[int, Interpolation], designs: dict[int, Floats]) -> SparseRows:
        """The sum of some terms at some rows, as a combination of the latents."""
        indices, weights = [], []
        for t, link in links.items():
            loading = designs[t] @ self.terms[t].root(self.values[t])
            indices.append(self.latents.index(t, link.sparse_rows.index))
            weights.append(
                (link.sparse_rows.weight[..., None] * loading[:, None]).reshape(len(loading), -1)
            )
        return SparseRows(np.hstack(indices), np.hstack(weights), self.latents.size)

    def means(self, t: int) -> Floats:
        """The mean of term `t`'s effects: one row for each node."""
        raise NotImplementedError

    def variances(self, t: int) -> Floats:
        """Their variances."""
        raise NotImplementedError

    def interpolate(self, rows: Sequence[TermRows], t: int) -> Interpolation:
        """How term `t` at some rows depends on its nodes."""
        return self.terms[t].interpolate(self.values[t], self.nodes[t], rows[t])

    def mixture(self, n: int, rows: Sequence[TermRows], given: Sequence[int]) -> RowMixtures:
        """The distribution of the sum of the `given` terms at each of `n` rows."""
        return self.linked_mixture(n, rows, {t: self.interpolate(rows, t) for t in given})

    def linked_mixture(
        self, n: int, rows: Sequence[TermRows], links: dict[int, Interpolation]
    ) -> RowMixtures:
        """The same, from those terms' interpolations."""
        known, residual = np.zeros((n, len(self.terms)), dtype=bool), np.zeros(n)
        designs = {t: np.nan_to_num(self.terms[t].design(rows[t])) for t in links}
        for t, link in links.items():
            known[:, t] = link.known
            residual += link.residual * self.values[t][0] ** 2
        row, weight, mean, variance = np.arange(n), np.ones(n), np.zeros(n), np.zeros(n)
        if known.any():
            row, weight, mean, variance = self._combine(links, designs)
        return RowMixtures(row, weight, mean, np.maximum(variance, 0.0) + residual[row], known)

    def _combine(
        self, links: dict[int, Interpolation], designs: dict[int, Floats]
    ) -> tuple[Ints, Floats, Floats, Floats]:
        """Row, weight, mean and variance of the components of a linear combination of nodes."""
        raise NotImplementedError
