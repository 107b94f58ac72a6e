"""Finite mixtures: two normals, and mass points."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats
from limen.terms.distributions.base import Components, Distribution, Extra
from limen.terms.distributions.rules import normal_rule


@dataclass(frozen=True)
class TwoNormals(Distribution):
    """Two normals of equal width. `psi` is the width, the gap, and the second's log odds."""

    count: int = 2
    name, title = "mixture", "mixture of two normals"
    parameters = (Extra("upper component", "weight"), Extra("between components", "share"))

    def mixture(self, psi: Floats) -> Components:
        return _centred(psi[1:2], psi[2:], psi[0])

    def reported(self, psi: Floats) -> Floats:
        weight, mean, _ = self.mixture(psi)
        between = weight @ mean**2
        total = between + psi[0] ** 2
        return np.array([math.sqrt(total), weight[int(psi[1] >= 0)], between / (total or 1.0)])

    def working(self, values: Floats) -> Floats:
        weight, share = np.clip(values[1], 1e-12, 1 - 1e-12), np.clip(values[2], 0, 1)
        width, gap = values[0] * np.sqrt([1 - share, share / (weight * (1 - weight))])
        return np.array([width, gap, math.log(weight / (1 - weight))])

    def starts(self, sd: float) -> list[Floats]:
        shapes = (0.5, 0.7), (0.12, 0.5), (0.88, 0.5)
        return [self.working(np.array([sd, *shape])) for shape in shapes]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 0.0, 0.0])


@dataclass(frozen=True)
class MassPoints(Distribution):
    """`psi` is the other points' distances from the first, and then their log odds against it.

    Reported in order from the lowest: the weights of all but the first, and how far each inner
    point lies along the way from the first to the last.
    """

    count: int = 2
    name, title = "nonparametric", "mass points"

    @property
    def parameters(self) -> tuple[Extra, ...]:
        points = [f"point {k}" for k in range(2, self.count + 1)]
        return *(Extra(p, "weight") for p in points), *(Extra(p, "position") for p in points[:-1])

    def mixture(self, psi: Floats) -> Components:
        return _centred(psi[: self.count - 1], psi[self.count - 1 :], 0.0)

    @staticmethod
    def at(weight: Floats, mean: Floats) -> Floats:
        """The working values of these points."""
        return np.append(mean[1:] - mean[0], np.log(weight[1:] / weight[0]))

    def reported(self, psi: Floats) -> Floats:
        weight, mean, _ = self.mixture(psi)
        order = np.argsort(mean, kind="stable")
        position = (mean[order[1:-1]] - mean.min()) / (np.ptp(mean) or 1.0)
        return np.concatenate([[math.sqrt(weight @ mean**2)], weight[order[1:]], position])

    def working(self, values: Floats) -> Floats:
        weight = np.append(1 - values[1 : self.count].sum(), values[1 : self.count]).clip(1e-14)
        position = np.concatenate([[0.0], values[self.count :], [1.0]])
        spread = math.sqrt(weight @ (position - weight @ position) ** 2)
        return self.at(weight, position * values[0] / spread)

    def starts(self, sd: float) -> list[Floats]:
        return [self.plainest(sd)]

    def plainest(self, sd: float) -> Floats:
        z, weight = normal_rule(self.count)
        return self.at(weight, sd * z)


def _centred(distance: Floats, log_odds: Floats, sd: float) -> Components:
    log_odds, mean = np.append(0.0, log_odds), np.append(0.0, distance)
    weight = np.exp(log_odds - np.logaddexp.reduce(log_odds))
    return Components(weight, mean - weight @ mean, np.full(len(mean), sd))
