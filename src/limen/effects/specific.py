"""The posterior variance of sums over rows, whose errors are shared through the terms' nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct, sum_by
from limen._numerics.sparse import Stencil
from limen.effects.evaluation import Evaluation
from limen.effects.gaps import Gaps, gap_variance
from limen.errors import LimenError
from limen.posterior import GaussianPosterior
from limen.posterior.latents import Latents
from limen.results.fit import Fit
from limen.results.overview import row_weights
from limen.terms import Grouped

if TYPE_CHECKING:
    from scipy import sparse

_NARROW = 128  # a sum of this few latents takes its variance from the selected inverse


@dataclass
class PosteriorError:
    """Collects chunks of rows, in each scenario, and gives each group's variance.

    The probabilities are expanded to second order in the random terms. The linear part has the
    nodes' whole posterior covariance. It also has that of a process between its nodes. The
    quadratic part is shared by rows at one node, time or place, and independent otherwise.
    """

    loadings: list[list[sparse.coo_array]] = field(default_factory=list)
    cells: list[Floats] = field(default_factory=list)
    local: list[Floats] = field(default_factory=list)
    gaps: dict[int, list[Gaps]] = field(default_factory=dict)

    def add(self, found: list[Evaluation], weights: Floats, groups: Ints) -> None:
        from scipy import sparse

        posterior, rows = found[0].fit.posterior, found[0].rows
        latents, links = _normal_posterior(found[0].fit)[0], found[0].links
        index = np.hstack([latents.index(t, link.stencil.index) for t, link in links.items()])
        where = np.repeat(groups, index.shape[1]), index.ravel()
        pulls = np.array([weights * each.averages.first for each in found])
        for t, link in links.items():
            if (gaps := Gaps.of(link, rows.terms[t], pulls, groups)) is not None:
                self.gaps.setdefault(t, []).append(gaps)
        loadings, local = [], []
        for each, slope in zip(found, pulls, strict=True):
            parts = []
            for t, link in links.items():
                loading = each.design(t) @ posterior.terms[t].root(posterior.values[t])
                loading = link.stencil.weight[..., None] * (slope[:, None] * loading)[:, None]
                parts.append(loading.reshape(len(slope), -1))
            entries = np.nan_to_num(np.hstack(parts)).ravel()
            matrix = sparse.coo_array((entries, where), shape=(groups.max() + 1, latents.size))
            loadings.append(matrix.tocsr().tocoo())
            curvature = weights * each.averages.second * each.mixture.moments()[1]
            local.append(curvature)
        places = [rows.terms[t].values for t in links if posterior.nodes[t].values.shape[1]]
        codes = [rows.terms[t].codes for t in links]
        self.cells.append(np.nan_to_num(np.column_stack([groups, *codes, *places]).astype(float)))
        self.loadings.append(loadings)
        self.local.append(np.array(local))

    def variance(self, fit: Fit, slopes: Floats) -> Floats:
        """`slopes[s, g]` is the derivative of estimate `g` in its sum under scenario `s`."""
        from scipy import sparse

        size, cells = slopes.shape[1], np.vstack(self.cells)
        groups = cells[:, 0].astype(np.int64)
        first, cell = distinct(*cells.T)
        local = np.einsum("sn,sn->n", slopes[:, groups], np.hstack(self.local))
        variance = sum_by(groups[first], sum_by(cell, local, len(first)) ** 2 / 2, size)
        for t, gaps in self.gaps.items():
            variance = variance + gap_variance(fit.posterior, t, gaps, slopes)
        parts = [
            (np.nan_to_num(slope)[m.row] * m.data, m.row, m.col)
            for chunk in self.loadings
            for slope, m in zip(slopes, chunk, strict=True)
        ]
        entries, row, column = map(np.concatenate, zip(*parts, strict=True))
        latents, normal, stretch = _normal_posterior(fit)
        matrix = sparse.csr_array((entries * stretch[column], (row, column)), (size, latents.size))
        matrix.eliminate_zeros()
        return variance + _quadratic_forms(normal, matrix)


def _quadratic_forms(normal: GaussianPosterior, matrix: sparse.csr_array) -> Floats:
    """The posterior variance of each row's combination of the latents."""
    counts, variance = np.diff(matrix.indptr), np.zeros(matrix.shape[0])
    wide = counts > (_NARROW if len(counts) > 64 else 0)
    if (narrow := np.flatnonzero((counts > 0) & ~wide)).size:
        slots = np.arange(counts[narrow].max())
        filled = slots < counts[narrow, None]
        at = matrix.indptr[narrow, None] + slots * filled
        query = Stencil(matrix.indices[at], matrix.data[at] * filled, matrix.shape[1])
        variance[narrow] = (normal.factor(query).covariances(1) * query.weight).sum(axis=1)
    if wide.any():
        factor, rest = normal.factor(), np.flatnonzero(wide)
        for chosen in np.array_split(rest, -(-len(rest) // 16)):
            columns = matrix[chosen].toarray().T
            variance[chosen] = (columns * factor.solve(columns)).sum(axis=0)
    return np.maximum(variance, 0.0)


def _normal_posterior(fit: Fit) -> tuple[Latents, GaussianPosterior, Floats]:
    """A normal posterior, and a factor for each latent that gives it the exact variance."""
    if "normal posterior" not in fit.derived:
        posterior = fit.posterior
        latents = Latents(posterior.terms, posterior.nodes)
        stretch = np.ones(latents.size)
        if isinstance(posterior, GaussianPosterior):
            normal = posterior
        else:
            normal = _from_information(fit)
            for t in range(len(posterior.terms)):
                exact, own = posterior.variances(t)[:, :1], normal.variances(t)[:, :1]
                factor = np.sqrt(np.where(own > 0, np.maximum(exact, 0.0) / own, 1.0))
                stretch[latents.span(t)] = np.repeat(factor, latents.widths[t])
        fit.derived["normal posterior"] = latents, normal, stretch
    return fit.derived["normal posterior"]


def _from_information(fit: Fit) -> GaussianPosterior:
    """Quadrature keeps no covariances between nodes; the rows' information supplies them."""
    posterior, structure = fit.posterior, fit.structure
    arguments = posterior.terms, posterior.values, posterior.nodes
    if [(type(term), len(term.effects)) for term in structure.terms] == [(Grouped, 1)]:
        nothing = np.zeros(1)  # the groups are independent, as in the prior
        sites = [np.zeros(1, dtype=np.int64)], [np.ones((1, 1))]
        return GaussianPosterior.of_sites(*arguments, *sites, nothing, nothing)
    if fit.design is None:
        raise LimenError(
            'For this model, averages and contrasts with target="specific" need the fitted rows. '
            "Save it with data=True, or fit it again."
        )
    sample = fit.design.sample
    eta, nodes, designs = structure.predictor(fit.parameters, sample.rows), [], []
    for t, (term, rows) in enumerate(zip(structure.terms, sample.rows.terms, strict=True)):
        stencil = posterior.interpolate(sample.rows.terms, t).stencil
        nodes.append(stencil.index[np.arange(len(eta)), np.abs(stencil.weight).argmax(axis=1)])
        designs.append(term.design(rows))
        eta += np.einsum("na,na->n", designs[t], posterior.means(t)[nodes[t]])
    p, q, density = structure.link.average_tails(eta, 0.0, 1)
    copies = 1.0 if sample.cluster_weights is None else sample.cluster_weights
    precision = row_weights(sample) / copies * density**2 / np.maximum(p * q, 1e-300)
    return GaussianPosterior.of_sites(*arguments, nodes, designs, precision, np.zeros(len(eta)))
