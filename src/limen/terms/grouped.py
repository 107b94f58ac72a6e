"""Intercepts and slopes that vary by group."""

import numpy as np

from limen._numerics.arrays import Floats, distinct
from limen._numerics.sparse import Stencil
from limen.data.sample import TermRows
from limen.terms.base import Interpolation, Nodes, Parameter, Term


class Grouped(Term):
    """`(1 + x | g)`: each group draws its effects from one normal distribution."""

    @property
    def effects(self) -> tuple[str, ...]:
        return self.spec.effects

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        names = self.effects
        pairs = zip(*np.triu_indices(len(names), 1), strict=True) if self.spec.correlated else ()
        return (
            *(Parameter(name, "sd") for name in names),
            *(Parameter(f"{names[a]}, {names[b]}", "correlation") for a, b in pairs),
        )

    def design(self, rows: TermRows) -> Floats:
        return rows.values

    def root(self, values: Floats) -> Floats:
        q = len(self.effects)
        if len(values) == q:
            return np.diag(values)
        correlation = np.eye(q)
        correlation.T[np.triu_indices(q, 1)] = values[q:]
        return values[:q, None] * lower_root(correlation)

    def nodes(self, rows: TermRows) -> Nodes:
        first, of_row = distinct(rows.codes)
        return Nodes(TermRows(rows.codes[first], np.empty((len(first), 0))), of_row)

    def interpolate(self, values: Floats, nodes: TermRows, rows: TermRows) -> Interpolation:
        size = len(nodes.codes)
        index = np.minimum(np.searchsorted(nodes.codes, rows.codes), size - 1)
        known = nodes.codes[index] == rows.codes
        stencil = Stencil(index[:, None], known[:, None].astype(float), size)
        return Interpolation(stencil, np.zeros(len(index)), known)


def lower_root(covariance: Floats) -> Floats:
    """The Cholesky factor of a matrix that may be singular; only its lower triangle is read."""
    root = np.zeros_like(covariance)
    for a in range(len(root)):
        column = covariance[a:, a] - root[a:, :a] @ root[a, :a]
        if column[0] > 1e-14 * covariance[a, a]:
            root[a:, a] = column / np.sqrt(column[0])
    return root
