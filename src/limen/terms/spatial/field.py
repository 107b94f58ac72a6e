"""Matern fields, of which the exponential is the roughest."""

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen._numerics.sparse import Stencil
from limen.data.sample import TermRows
from limen.terms.base import Interpolation, Nodes, Parameter, Term
from limen.terms.shapes import LogRange, Shape
from limen.terms.spatial.ordering import earlier_neighbours, maximin_order, nearest_neighbours
from limen.terms.spatial.vecchia import matern, regress

EARTH_RADIUS_KM = 6371.0088


class Spatial(Term):
    """`exponential(x, y)` or `matern(x, y, nu=)`, with an independent copy for each group."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("Intercept", "sd"), Parameter(", ".join(self.spec.effects), "range")

    def places(self, nodes: TermRows) -> Floats:
        if not self.spec.lonlat:
            return np.ascontiguousarray(nodes.values)
        # Chords, not arcs: only they give a valid Matern covariance on the sphere.
        east, north = np.radians(nodes.values[..., 0]), np.radians(nodes.values[..., 1])
        unit = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        return EARTH_RADIUS_KM * np.stack(unit, axis=-1)

    def distance(self, rows: TermRows, others: TermRows) -> Floats:
        here, there = self.places(rows), self.places(others)
        return np.sqrt(sum((here[..., a] - there[..., a]) ** 2 for a in range(here.shape[-1])))

    def correlation(self, values: Floats, distance: Floats) -> Floats:
        return matern(self.spec.nu, distance / values[1])[0]

    def nodes(self, rows: TermRows) -> Nodes:
        first, of_row = distinct(rows.codes, *rows.values.T)
        order = maximin_order(self.places(rows[first]), rows.codes[first])
        return Nodes(rows[first[order]], np.argsort(order)[of_row])

    def shape(self, nodes: TermRows) -> Shape:
        places = self.places(nodes)
        nearest = earlier_neighbours(places, nodes.codes, 1)[:, 0]
        gaps = np.linalg.norm(places - places[nearest], axis=1)[nearest >= 0]
        if not gaps.any():
            return LogRange(1.0, 1.0, self.spec.nu)
        # In maximin order the first gap spans about half of a group's sites.
        extent = 2 * float(gaps.max())
        return LogRange(extent, max(float(np.median(gaps)), 1e-4 * extent), self.spec.nu)

    @staticmethod
    def neighbour_count(nodes: TermRows) -> int:
        """How many neighbours each site is regressed on: all of them in a small field."""
        largest = int(np.bincount(nodes.codes).max())
        return max(min(largest, 100 if len(nodes.codes) <= 400 else 30), 1)

    def parents(self, nodes: TermRows) -> Ints:
        earlier = earlier_neighbours(self.places(nodes), nodes.codes, self.neighbour_count(nodes))
        own = np.arange(len(earlier))[:, None]
        return np.hstack([own, np.where(earlier < 0, own, earlier)])

    def innovations(
        self, nodes: TermRows, parents: Ints, shape: Shape | None, phi: float
    ) -> tuple[Floats, Floats]:
        assert shape is not None
        places = self.places(nodes)
        earlier = np.where(parents[:, 1:] == parents[:, :1], -1, parents[:, 1:])
        slopes, variance, d_slopes, d_variance = regress(
            self.spec.nu, shape.reported(phi), places, places, earlier
        )
        scale = 1 / np.sqrt(variance)[:, None]
        weight = np.hstack([scale, -scale * slopes])
        change = weight * (-0.5 * d_variance / variance)[:, None]
        change[:, 1:] -= scale * d_slopes
        return weight, change

    def interpolate(self, values: Floats, nodes: TermRows, rows: TermRows) -> Interpolation:
        places, targets = self.places(nodes), self.places(rows)
        count = min(self.neighbour_count(nodes), 50)
        near = nearest_neighbours(places, nodes.codes, targets, rows.codes, count)
        weight, residual, _, _ = regress(
            self.spec.nu, float(values[1]), np.nan_to_num(targets), places, near
        )
        known = near[:, 0] >= 0
        index = np.where(near < 0, np.maximum(near[:, :1], 0), near)
        return Interpolation(Stencil(index, weight, len(places)), residual * known, known)
