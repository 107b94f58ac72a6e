"""How far each cluster pulls the coefficients towards itself, which shrinks its residuals.

Leverages come from the linear mixed model that approximates the fit (Breslow and Clayton 1993).
They only size a correction, so series and fields are left out of that model.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from limen._numerics.arrays import Floats, Ints, inner, product, sort_rows, starts_of, sum_by
from limen.integration.problem import Problem

_SLIGHT = 0.01  # a total leverage that changes a cluster's score by under half a percent
_MOST = 200  # clusters whose leverage is taken apart by direction, to bound the time
_FITTED = 1e-4  # a direction with less left over is the cluster's own, and has no residual


def whitened_design(problem: Problem, theta: Floats, basis: Floats) -> Floats:
    """Rows whose cross-products within a cluster are its share of the information on the
    coefficients, in the coordinates of `basis`."""
    sample, p = problem.sample, problem.rank
    fixed = product(sample.rows.fixed, problem.fixed.basis)
    terms = [
        (rows.codes, own.term.design(rows) @ own.basis @ own.factor(theta))
        for own, rows in zip(problem.random, sample.rows.terms, strict=True)
        if own.term.independent_nodes
    ]
    terms.sort(key=lambda term: term[0].max())
    eta = np.einsum("np,p->n", fixed, theta[:p]) + sample.rows.offset
    variance = sum(((z**2).sum(axis=1) for _, z in terms), 0 * eta)
    yes, no, density = problem.link.average_tails(eta, variance, 1)
    scale = np.sqrt(sample.weighted_trials * density**2 / (yes * no + 1e-300))
    columns = np.hstack([product(fixed, basis), *(z for _, z in terms)]) * scale[:, None]
    for codes, z in reversed(terms):  # from the inside out, multiply by (I + Z Z')^(-1/2)
        columns, z = np.hsplit(columns, [-z.shape[1]])
        gram, cross = (
            sum_by(codes, z[:, :, None] * other[:, None], codes.max() + 1) for other in (z, columns)
        )
        size, axes = np.linalg.eigh(gram)
        shrink = axes / (1 + size + np.sqrt(1 + size))[:, None] @ axes.transpose(0, 2, 1)
        columns = columns - np.einsum("nq,nqc->nc", z, (shrink @ cross)[codes])
    for weights in (sample.cluster_weights, *sample.inner_weights.values()):
        columns = columns if weights is None else columns * np.sqrt(weights)[:, None]
    size, axes = np.linalg.eigh(inner(columns, columns))
    return product(columns, axes / np.sqrt(size.clip(1e-12)) @ axes.T)


def correct(scores: Floats, design: Floats, of_row: Ints, copies: Floats) -> tuple[Floats, Floats]:
    """Each cluster's score times `(I - L)^(-1/2)` for its leverage `L` (Kauermann and Carroll
    2001), and Satterthwaite's forms for the resulting variance (after Bell and McCaffrey 2002)."""
    p = design.shape[1]
    total = np.bincount(of_row, np.einsum("np,np->n", design, design)) / copies
    corrected = scores / np.sqrt(1 - np.minimum(total / p, 0.5))[:, None]
    forms = []
    for g, rows in _influential(total, of_row):
        leverage, axes = np.linalg.eigh(inner(design[rows], design[rows]) / copies[g])
        growth = np.where(leverage < 1 - _FITTED, 1 - leverage, 1.0) ** -0.5
        corrected[g] = scores[g] @ axes * growth @ axes.T
        forms.append(np.sqrt(2 * copies[g]) * (axes * leverage * growth @ axes.T).ravel())
    # Only the forms' sum of squares counts. Turned, they are fewer and belong to no one cluster.
    _, size, axes = np.linalg.svd(np.reshape(forms, (len(forms), p * p)), full_matrices=False)
    return corrected, (size[:, None] * axes)[size > 1e-6].reshape(-1, p, p)


def _influential(total: Floats, of_row: Ints) -> Iterator[tuple[int, Ints]]:
    order, starts = sort_rows([of_row]), starts_of(np.bincount(of_row))
    large = np.flatnonzero(total > _SLIGHT)
    for g in large[np.argsort(-total[large], kind="stable")[:_MOST]]:
        yield g, order[starts[g] : starts[g + 1]]
