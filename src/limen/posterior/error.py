"""The error of estimates that condition on the random terms, at known parameters.

A probability is expanded to second order in the random terms about their posterior mean. The
error of a sum of probabilities then has three uncorrelated parts: one linear in the nodes, one
linear in what a process does between its nodes, and a quadratic one. Each is kept as a sparse
matrix of loadings with a row for each estimate, so estimates combine by a matrix product. Groups
that the fit never saw add their whole effects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct, summing
from limen._numerics.sparse import SparseRows
from limen.data.sample import TermRows
from limen.posterior.gaussian import GaussianPosterior

Sparse = Any  # a SciPy array. SciPy's module is imported late, since that takes as long as a fit

_NARROW = 128  # a sum of this few latents takes its variance from the selected inverse
_FEW = 64  # so few estimates are quicker to solve for than to analyse a new pattern for
_SOLVES = 16  # right-hand sides at once
_SIMULATED_VALUES = 2e7  # held at once: 160 MB
_DRAWS = 200, 4000  # a simulated variance errs by sqrt(2 / draws): from 10% down to 2%


class Loadings(NamedTuple):
    """Loadings on errors of unit variance. Columns with the same row of `keys` are one error."""

    matrix: Sparse
    keys: Floats

    @classmethod
    def of_rows(cls, rows: Ints, size: int, values: Floats, keys: Floats) -> Loadings:
        """An error for each of `rows`, among `size` estimates."""
        return cls(summing(rows, size, values), keys)

    def merged(self, width: int | None = None) -> Loadings:
        """With one column for each error, which the first `width` keys are enough to tell."""
        first, code = distinct(*self.keys.T[:width])
        return Loadings((self.matrix @ summing(code, len(first)).T).tocsr(), self.keys[first])


@dataclass(frozen=True, eq=False)
class PosteriorError:
    """The errors of some estimates. `normal` gives the posterior of the latents, and a factor that
    corrects each latent's standard deviation."""

    normal: Callable[[], tuple[GaussianPosterior, Floats]]
    latents: Sparse
    between_nodes: dict[int, Loadings]  # for each term, keyed by group, place, nodes and weights
    quadratic: Loadings  # independent, but for rows at the same groups, times and places
    unseen: Loadings  # new groups' effects and their products, keyed by effect and group twice
    bias: Floats  # how far each estimate is from the mean of this posterior

    def combined(self, matrix: Any) -> PosteriorError:
        """The errors of the linear combinations in the rows of a matrix."""
        from scipy.sparse import csr_array

        left = csr_array(matrix)

        def times(part: Loadings) -> Loadings:
            return Loadings(left @ part.matrix, part.keys)

        between = {t: times(part) for t, part in self.between_nodes.items()}
        rest = times(self.quadratic), times(self.unseen), left @ self.bias
        return PosteriorError(self.normal, left @ self.latents, between, *rest)

    @staticmethod
    def stack(parts: Sequence[PosteriorError], add: bool = False) -> PosteriorError:
        """The errors of one set of estimates after another; or, with `add`, of the sets' sum."""
        from scipy import sparse

        def join(each: list[Loadings]) -> Loadings:
            matrices = [part.matrix for part in each]
            whole = sparse.hstack(matrices) if add else sparse.block_diag(matrices)
            return Loadings(whole, np.vstack([part.keys for part in each]))

        own = [part.latents for part in parts]
        return replace(
            parts[0],
            latents=sum(own[1:], own[0]) if add else sparse.vstack(own, format="csr"),
            between_nodes={
                t: join([part.between_nodes[t] for part in parts]) for t in parts[0].between_nodes
            },
            quadratic=join([part.quadratic for part in parts]),
            unseen=join([part.unseen for part in parts]),
            bias=(np.add.reduce if add else np.concatenate)([part.bias for part in parts]),
        )

    def variance(self) -> Floats:
        """Each estimate's variance."""
        squares = ((root * root).sum(axis=1) for root in self._roots(jointly=False))
        return sum(squares, _quadratic_forms(*self._on_latents()))

    def covariance(self) -> Floats:
        """The covariance between all the estimates."""
        normal, matrix = self._on_latents()
        factor = normal.factor()
        starts = range(0, matrix.shape[0], _SOLVES)
        linear = [matrix @ factor.solve(matrix[k : k + _SOLVES].toarray().T) for k in starts]
        return np.asarray(sum((root @ root.T for root in self._roots(True)), np.hstack(linear)))

    def _on_latents(self) -> tuple[GaussianPosterior, Sparse]:
        normal, correction = self.normal()
        matrix = self.latents.tocsr(copy=True)
        matrix.data = np.nan_to_num(matrix.data) * correction[matrix.indices]
        matrix.eliminate_zeros()
        return normal, matrix

    def _roots(self, jointly: bool) -> list[Any]:
        """Loadings on independent errors, for the parts that are not linear in the nodes."""
        roots = [self.quadratic.merged().matrix, self.bias[:, None]]
        if len(self.unseen.keys):
            roots.append(self.unseen.merged().matrix)
        for t, part in self.between_nodes.items():
            posterior = self.normal()[0]
            matrix, keys = part.merged(1 + posterior.nodes[t].values.shape[1])
            shared = len(keys) > 1 if jointly else np.diff(matrix.indptr).max(initial=0) > 1
            roots.append(matrix @ _kriging_errors(posterior, t, keys) if shared else matrix)
        return roots


def _kriging_errors(posterior: GaussianPosterior, t: int, keys: Floats) -> Floats:
    """Draws of a process less its interpolation from the nodes, scaled to length one at each place.

    Nearby places err together. Their exact covariance would cost the square of their number, so
    the correlations come from a fixed simulation, and only the variances are exact.
    """
    term, values, nodes = posterior.terms[t], posterior.values[t], posterior.nodes[t]
    codes, at, kriging = np.hsplit(keys, [1, 1 + nodes.values.shape[1]])
    (index, weight), known = np.hsplit(kriging, 2), len(nodes.codes)
    places = TermRows(np.append(nodes.codes, codes.astype(np.int64)), np.vstack([nodes.values, at]))
    count = int(np.clip(_SIMULATED_VALUES / len(places.codes), *_DRAWS))
    draws = term.draw(values, places, count, np.random.default_rng(0))
    errors = draws[known:]
    errors -= SparseRows(index.astype(np.int64), weight.copy(), known).apply(draws[:known])
    errors /= np.sqrt(np.einsum("nk,nk->n", errors, errors))[:, None] + 1e-300
    return errors


def _quadratic_forms(normal: GaussianPosterior, matrix: Sparse) -> Floats:
    """The posterior variance of each row's combination of the latents."""
    counts, variance = np.diff(matrix.indptr), np.zeros(matrix.shape[0])
    wide = counts > (_NARROW if len(counts) > _FEW else 0)
    if (narrow := np.flatnonzero((counts > 0) & ~wide)).size:
        slots = np.arange(counts[narrow].max())
        filled = slots < counts[narrow, None]
        at = matrix.indptr[narrow, None] + slots * filled
        index = matrix.indices[at].astype(np.int64)
        variance[narrow] = normal.variance_of(
            SparseRows(index, matrix.data[at] * filled, matrix.shape[1])
        )
    if wide.any():
        factor, rest = normal.factor(), np.flatnonzero(wide)
        for chosen in np.array_split(rest, -(-len(rest) // _SOLVES)):
            columns = matrix[chosen].toarray().T
            variance[chosen] = (columns * factor.solve(columns)).sum(axis=0)
    return np.maximum(variance, 0.0)
