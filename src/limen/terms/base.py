"""What every random term offers.

A term adds `design(rows) @ root(values) @ v` to the linear predictor. `v` holds independent
copies of a unit-variance process, which has one value at each *node*: a group, a group's time or
a site. `values` are the term's parameters as they are reported.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Literal

import numpy as np

from limen._numerics.arrays import Bools, Floats, Ints
from limen._numerics.sparse import Stencil
from limen.data.sample import UNKNOWN_GROUP, RandomTerm, TermRows
from limen.terms.shapes import Shape


@dataclass(frozen=True)
class Parameter:
    """One row of the variance components."""

    effect: str
    kind: Literal["sd", "correlation", "rho", "range"]


@dataclass(frozen=True)
class Nodes:
    """The distinct places where a term has a value, and the one that each row uses."""

    rows: TermRows
    of_row: Ints

    def __len__(self) -> int:
        return len(self.rows.codes)


@dataclass(frozen=True)
class Interpolation:
    """The process at new rows: a weighted sum of its nodes, plus independent `residual` variance.

    A row that is not `known` has nothing to learn from the nodes, and zero weights.
    """

    stencil: Stencil
    residual: Floats
    known: Bools


@dataclass(frozen=True)
class Term(ABC):
    """A covariance structure."""

    spec: RandomTerm

    @property
    def label(self) -> str:
        return self.spec.label

    @property
    def effects(self) -> tuple[str, ...]:
        """The names of the effects at each node."""
        return ("Intercept",)

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """The standard deviations, then whatever else the term has."""

    def design(self, rows: TermRows) -> Floats:
        """What each effect multiplies, one row for each of `rows`."""
        return np.ones((*rows.codes.shape, 1))

    def root(self, values: Floats) -> Floats:
        """A square root of the covariance of one node's effects."""
        return np.array([[values[0]]])

    def variance(self, values: Floats, rows: TermRows) -> Floats:
        """The variance that the term adds to each row."""
        effects = np.moveaxis(self.design(rows), -1, 0)
        # Column by column: there are too few for a matrix product to pay.
        loadings = (reduce(add, map(mul, effects, column)) for column in self.root(values).T)
        return reduce(add, map(np.square, loadings))

    def covariance(self, values: Floats, rows: TermRows, others: TermRows) -> Floats:
        """The covariance of `rows` with `others`, row against row; leading axes broadcast."""
        root = self.root(values)
        shared = np.einsum("...b,...b->...", self.design(rows) @ root, self.design(others) @ root)
        together = (rows.codes == others.codes) & (rows.codes != UNKNOWN_GROUP)
        correlation = self.correlation(values, self.distance(rows, others))
        return np.where(together, shared * correlation, 0.0)

    def distance(self, rows: TermRows, others: TermRows) -> Floats:
        """The lag or distance between rows, whatever their groups."""
        return np.zeros(np.broadcast_shapes(rows.codes.shape, others.codes.shape))

    def correlation(self, values: Floats, distance: Floats) -> Floats:
        """The process's correlation at a distance, within one group."""
        return np.ones_like(distance)

    @abstractmethod
    def nodes(self, rows: TermRows) -> Nodes:
        """The distinct nodes of some rows, in an order that does not depend on the rows'."""

    def shape(self, nodes: TermRows) -> Shape | None:
        """The working form of the parameter, if any, that sets how correlation decays."""
        return None

    def places(self, nodes: TermRows) -> Floats | None:
        """Cartesian coordinates, for a term that lives in space."""
        return None

    def parents(self, nodes: TermRows) -> Ints:
        """Each node, followed by the earlier nodes that it is regressed on."""
        return np.arange(len(nodes.codes))[:, None]

    def innovations(
        self, nodes: TermRows, parents: Ints, shape: Shape | None, phi: float
    ) -> tuple[Floats, Floats]:
        """Weights on `parents` that give independent standard normals, with their derivative in
        the shape's working parameter `phi`."""
        return np.ones(parents.shape), np.zeros(parents.shape)

    @abstractmethod
    def interpolate(self, values: Floats, nodes: TermRows, rows: TermRows) -> Interpolation:
        """The process at `rows`, given its values at `nodes`."""

    def whitening(self, values: Floats, nodes: TermRows, parents: Ints) -> Stencil:
        """The innovations at reported parameter values."""
        shape = self.shape(nodes)
        phi = shape.working(values[-1]) if shape else 0.0
        return Stencil(parents, self.innovations(nodes, parents, shape, phi)[0], len(parents))

    def draw(self, values: Floats, rows: TermRows, n: int, rng: np.random.Generator) -> Floats:
        """`n` draws of the term, as the columns of an array with one row for each of `rows`."""
        nodes, q = self.nodes(rows), len(self.effects)
        noise = rng.standard_normal((len(nodes), q * n))
        whitening = self.whitening(values, nodes.rows, self.parents(nodes.rows))
        process = whitening.forward_solve(noise).reshape(-1, q, n)
        return np.einsum("rb,rbn->rn", self.design(rows) @ self.root(values), process[nodes.of_row])
