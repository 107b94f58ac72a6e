"""Terms whose covariance the user gives through `structure=`, such as neighbours or relatives.

All rows form one group, so none is independent of another. A row's one value is the position of
its label in the structure. Every label is a node, with data or without; after them may come
auxiliary nodes, which make the prior sparse and are never reported.
"""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.sparse import SparseRows
from limen.data.sample import Structure, TermRows
from limen.errors import DataError, LimenError
from limen.parameters import Parameter
from limen.terms.base import Interpolation, Nodes, Syntax, Term


class Structured(Term):
    """`sd` times effects with a known covariance.

    A subclass needs a `keyword`, a `description`, `read`, `check_structure` and `entries`, and the
    same covariance as `parents` and `innovations`.
    """

    syntax = Syntax("node")
    structured = True

    @abstractmethod
    def entries(self, first: Ints, second: Ints) -> Floats:
        """The known matrix at pairs of positions, which have the same shape."""

    @property
    def structure(self) -> Structure:
        if self.spec.structure is None:
            raise LimenError(
                f"This needs the structure of {self.label}, and the model was loaded from a file "
                "without it. Save the original fit with groups=True."
            )
        return self.spec.structure

    @property
    def n_nodes(self) -> int:
        return len(self.structure.labels)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter.sd(),)

    @property
    def n_marginal(self) -> int:
        return 1

    def positions(self, rows: TermRows) -> Ints:
        """Each row's node."""
        if len(self.structure.labels) and np.isnan(rows.values).any():
            raise DataError(f"{self.label} needs a value of {self.spec.effects[0]!r} in every row.")
        return rows.values[..., 0].astype(np.int64)

    def nodes(self, rows: TermRows) -> Nodes:
        every = np.arange(self.n_nodes)
        return Nodes(TermRows(0 * every, 1.0 * every[:, None]), self.positions(rows))

    def distance(self, rows: TermRows, others: TermRows) -> Floats:
        """Along a last axis: whether two rows have one node, and their entry of the matrix."""
        first, second = np.broadcast_arrays(self.positions(rows), self.positions(others))
        return np.stack([first == second, self.entries(first, second)], axis=-1)

    def correlation(self, values: Floats, distance: Floats) -> Floats:
        return distance[..., 1]

    def own_variance(self, values: Floats, rows: TermRows) -> Floats:
        return self.covariance(values, rows, rows)

    def interpolate(self, values: Floats, nodes: TermRows, rows: TermRows) -> Interpolation:
        known, index = ~np.isnan(rows.values[:, 0]), np.nan_to_num(rows.values).astype(np.int64)
        weights = SparseRows(index, 1.0 * known[:, None], len(nodes.codes))
        return Interpolation(weights, np.zeros(len(known)), known)
