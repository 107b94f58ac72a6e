"""The part of a series or field that its nodes leave open, summed over rows between them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints, sum_by, summing
from limen._numerics.sparse import Stencil
from limen.formula import TermRows
from limen.posterior import Posterior
from limen.terms.base import Interpolation

_VALUES = 2e7  # simulated at once


class Gaps(NamedTuple):
    """Rows that are not at a node: where they are, how they are interpolated, and their sums."""

    codes: Ints
    values: Floats
    nodes: Ints
    weight: Floats
    residual: Floats
    pulls: Floats  # (rows, scenarios): the derivative of the group's sum in the row's predictor
    groups: Ints

    @classmethod
    def of(cls, link: Interpolation, rows: TermRows, pulls: Floats, groups: Ints) -> Gaps | None:
        at = np.flatnonzero(link.residual > 1e-7)
        whole = rows.codes, rows.values, link.stencil.index, link.stencil.weight, link.residual
        return cls._make(part[at] for part in (*whole, pulls.T, groups)) if len(at) else None


def gap_variance(posterior: Posterior, t: int, chunks: list[Gaps], slopes: Floats) -> Floats:
    """The variance that term `t` adds to each group's estimate, beyond that of its nodes.

    Nearby rows err together. Their exact covariance would cost the square of the rows, so the
    correlations come from a fixed simulation of the process, and only the variances are exact.
    """
    gaps, size = Gaps(*map(np.concatenate, zip(*chunks, strict=True))), slopes.shape[1]
    term, values, nodes = posterior.terms[t], posterior.values[t], posterior.nodes[t]
    loading = (slopes.T[gaps.groups] * gaps.pulls).sum(axis=1) * np.sqrt(gaps.residual) * values[0]
    if np.bincount(gaps.groups).max() == 1 or values[0] == 0:
        return sum_by(gaps.groups, loading**2, size)
    known, n = len(nodes.codes), len(loading)
    places = TermRows(np.append(nodes.codes, gaps.codes), np.vstack([nodes.values, gaps.values]))
    count = int(np.clip(_VALUES / (known + n), 200, 4000))
    draws = term.draw(values, places, count, np.random.default_rng(0))
    errors = draws[known:]
    errors -= Stencil(gaps.nodes, gaps.weight, known).apply(draws[:known])
    loading /= np.sqrt(np.einsum("nk,nk->n", errors, errors)) + 1e-300
    sums = summing(gaps.groups, size, loading) @ errors
    return np.einsum("gk,gk->g", sums, sums)
