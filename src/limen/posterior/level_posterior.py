"""The joint posterior of a node's effects and those that enclose it, as a mixture of normals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct, runs, starts_of, sum_by

_NEGLIGIBLE = 1e-11  # the weight of an atom that is dropped
_BIN = 0.35  # in posterior standard deviations: it holds 1% of the variance
_SIDE = 40  # bins on each side of the mean
_CROWDED = 256  # atoms in a unit, which a lattice in two dimensions seldom passes
_CORE = 2.0  # standard deviations from the mean, past which cells widen
# An axis that keeps this share of its prior variance is taken as normal. With this and the cells,
# probabilities moved by at most 0.0006 in simulated groups of ten rows.
_UNINFORMED = 0.9


@dataclass(frozen=True)
class Atoms:
    """Weighted points of standardised effects. `spread` is extra variance in the last effect."""

    unit: Ints
    weight: Floats
    effects: Floats
    spread: Floats | None = None

    @staticmethod
    def join(parts: Sequence[Atoms]) -> Atoms:
        fields = zip(*((p.unit, p.weight, p.effects, p.spread) for p in parts), strict=True)
        return Atoms(*(None if field[0] is None else np.concatenate(field) for field in fields))  # type: ignore[arg-type]


@dataclass(frozen=True)
class LevelPosterior:
    """Unit `u` has the components `starts[u]:starts[u + 1]`, which share `covariance[u]`.

    The dimensions are the effects of each of `terms` in turn, at the nodes `lineage[u]`. A series
    appears twice: at this time and at the next (node -1 if there is none).
    """

    terms: tuple[int, ...]
    lineage: Ints
    starts: Ints
    weight: Floats
    mean: Floats
    covariance: Floats

    @classmethod
    def of(
        cls, terms: tuple[int, ...], lineage: Ints, atoms: Atoms, root: Floats
    ) -> LevelPosterior:
        """Scale atoms by `root`. Where they are many, neighbours are merged, which keeps all means
        and covariances: those of a nested level by their total effect, and others by cell."""
        n, kept = len(lineage), atoms.weight > _NEGLIGIBLE
        unit, weight = atoms.unit[kept], atoms.weight[kept]
        effects = np.einsum("ab,kb->ka", root, atoms.effects[kept])
        weight = weight / np.bincount(unit, weight, n)[unit]
        covariance = np.zeros((n, len(root), len(root)))
        if atoms.spread is not None:
            covariance[:, -1, -1] = (
                np.bincount(unit, weight * atoms.spread[kept], n) * root[-1, -1] ** 2
            )
        bins = None
        if (np.diff(unit) < 0).any() or np.bincount(unit).max() > 64 * 4 ** len(root):
            total = effects[:, : len(set(terms))].sum(axis=1)
            total -= np.bincount(unit, weight * total, n)[unit]
            sd = np.sqrt(np.bincount(unit, weight * total**2, n))[unit]
            bins = np.rint(total / (_BIN * sd + 1e-300)).clip(-_SIDE, _SIDE)[:, None]
        elif len(root) > 2 and len(unit) > _CROWDED * n:
            bins = _cells(unit, weight, atoms.effects[kept], n)
        if bins is not None:
            key = unit
            for column in bins.T.astype(np.int64):
                key = key * (2 * _SIDE + 1) + column + _SIDE
            first, component = distinct(key)
            mass = sum_by(component, weight, len(first))
            centres = sum_by(component, effects * weight[:, None], len(first)) / mass[:, None]
            away = effects - centres[component]
            for a in range(len(root)):
                covariance[:, a] += sum_by(unit, away * (away[:, a] * weight)[:, None], n)
            unit, weight, effects = unit[first], mass, centres
        starts = starts_of(np.bincount(unit, minlength=n))
        return cls(terms, lineage, starts, weight, effects, covariance)

    @classmethod
    def join(cls, parts: Sequence[LevelPosterior]) -> LevelPosterior:
        fields = ((p.lineage, np.diff(p.starts), p.weight, p.mean, p.covariance) for p in parts)
        lineage, sizes, *rest = map(np.concatenate, zip(*fields, strict=True))
        return cls(parts[0].terms, lineage, starts_of(sizes), *rest)

    @cached_property
    def units(self) -> Ints:
        """For each of `terms` whose nodes are this table's units, the unit at each node."""
        return np.argsort(self.lineage.T, axis=1)

    def project(self, unit: Ints, loading: Floats) -> tuple[Ints, Floats, Floats, Floats]:
        """A linear combination at each of some units: its number of components, their weights and
        means, and the variance that they share."""
        sizes = self.starts[unit + 1] - self.starts[unit]
        k = runs(self.starts[unit], sizes)
        mean = np.zeros(len(k))
        for values, factor in zip(self.mean.take(k, axis=0).T, loading.T, strict=True):
            mean += values * factor.repeat(sizes)
        variance = np.einsum("ra,rab,rb->r", loading, self.covariance[unit], loading)
        return sizes, self.weight.take(k), mean, variance

    def moments(self, dimensions: slice) -> tuple[Floats, Floats]:
        """Each unit's mean and variance in some dimensions."""
        values, weight = self.mean[:, dimensions], self.weight[:, None]
        mean = np.add.reduceat(values * weight, self.starts[:-1])
        away = values - np.repeat(mean, np.diff(self.starts), axis=0)
        within = np.diagonal(self.covariance, axis1=1, axis2=2)[:, dimensions]
        return mean, np.add.reduceat(away**2 * weight, self.starts[:-1]) + within


def _cells(unit: Ints, weight: Floats, effects: Floats, n: int) -> Floats:
    """Each atom's cell on the principal axes of its unit's standardised effects.

    Along an axis of which the data say little, such as that of a variance of zero, the posterior
    is the normal prior, and one cell is enough.
    """
    away = effects - sum_by(unit, effects * weight[:, None], n)[unit]
    covariance = np.stack([sum_by(unit, away * (a * weight)[:, None], n) for a in away.T], axis=1)
    variance, axes = np.linalg.eigh(covariance)
    axes *= ((variance < _UNINFORMED) / np.sqrt(np.maximum(variance, 1e-300)))[:, None]
    z = sum(column[:, None] * axes[unit, a] for a, column in enumerate(away.T))
    return np.rint(np.arcsinh(z / _CORE) * _CORE / _BIN).clip(-_SIDE, _SIDE)
