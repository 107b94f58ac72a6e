"""Working coordinates for one term's parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.whitening import whiten
from limen.data.sample import TermRows
from limen.errors import IdentificationError
from limen.terms import Term
from limen.terms.grouped import lower_root
from limen.terms.shapes import Shape


@dataclass(frozen=True)
class Chart:
    """The entries of a Cholesky factor on whitened effects, then the shape, if the term has one.

    The entries are unconstrained and the likelihood is even in each column, so a variance of zero
    or a correlation of +-1 is an ordinary maximum.
    """

    term: Term
    first: int  # position of the first entry among all working parameters
    basis: Floats
    row: Ints
    column: Ints
    shape: Shape | None

    @classmethod
    def of(cls, term: Term, rows: TermRows, nodes: TermRows | None, first: int) -> Chart:
        design, q = term.design(rows), len(term.effects)
        if term.effects == ("Intercept",):
            basis = np.ones((1, 1))
        elif (whitening := whiten(design)).aliased:
            raise IdentificationError(
                f"In the random term for {term.label}, the effect "
                f"{term.effects[whitening.aliased[0]]!r} is constant or repeats the others, so its "
                "variance is not identified. Remove it from the term."
            )
        elif term.spec.correlated:
            basis = whitening.basis
        else:
            basis = np.diag(1 / np.linalg.norm(whitening.inverse, axis=0))
        row, column = np.tril_indices(q) if term.spec.correlated else np.diag_indices(q)
        return cls(term, first, basis, row, column, None if nodes is None else term.shape(nodes))

    @property
    def entries(self) -> slice:
        return slice(self.first, self.first + len(self.row))

    @property
    def span(self) -> slice:
        return slice(self.first, self.entries.stop + (self.shape is not None))

    def phi(self, theta: Floats) -> float:
        """The shape's working parameter."""
        return float(theta[self.entries.stop]) if self.shape else 0.0

    def factor(self, theta: Floats) -> Floats:
        """The Cholesky factor on the whitened effects."""
        factor = np.zeros(self.basis.shape)
        factor[self.row, self.column] = theta[self.entries]
        return factor

    def root(self, theta: Floats) -> Floats:
        """A square root of the covariance of the effects as the user wrote them."""
        return self.basis @ self.factor(theta)

    def reported(self, theta: Floats) -> Floats:
        """Standard deviations, then correlations or the shape."""
        root = self.root(theta)
        sd = np.linalg.norm(root, axis=1)
        if self.shape:
            return np.array([sd[0], self.shape.reported(self.phi(theta))])
        if len(self.row) == len(sd):
            return sd
        unit = root / np.where(sd > 0, sd, 1.0)[:, None]
        correlation = (unit @ unit.T)[np.triu_indices(len(sd), 1)]
        perfect = np.abs(correlation) > 1 - 1e-15
        return np.concatenate([sd, np.where(perfect, np.sign(correlation), correlation)])

    def working(self, values: Floats) -> Floats:
        """The inverse of `reported`."""
        root = np.linalg.solve(self.basis, self.term.root(values))
        entries = lower_root(root @ root.T)[self.row, self.column]
        return np.append(entries, self.shape.working(values[-1])) if self.shape else entries

    def start(self, sd: float) -> Floats:
        """Uncorrelated effects, the first with this standard deviation and the rest smaller."""
        entries = np.where(self.row == self.column, np.where(self.row == 0, sd, 0.5 * sd), 0.0)
        return np.append(entries, self.shape.starts[0]) if self.shape else entries
