"""Continuous mixtures of normals, whose components are a quadrature rule."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv, gammaincinv, ndtr

from limen._numerics.arrays import Floats
from limen.terms.distributions.base import Components, Distribution, Extra
from limen.terms.distributions.rules import half_normal_rule, normal_rule


@dataclass(frozen=True)
class StudentT(Distribution):
    """A normal whose precision is gamma. `psi` is the scale and `df ** -0.5`."""

    count: int = 11
    name, title, exact = "t", "Student t", False
    parameters = (Extra("Intercept", "df", 3.0, 1e6),)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        # Below three degrees of freedom the standard deviation soon ceases to exist.
        return np.array([-np.inf, 1e-3]), np.array([np.inf, 3**-0.5])

    def mixture(self, psi: Floats) -> Components:
        z, weight = normal_rule(self.count)
        half, tail = 0.5 / psi[1] ** 2, ndtr(-np.abs(z))
        precision = np.where(z < 0, gammaincinv(half, tail), gammainccinv(half, tail)) / half
        # Components over 50 times the scale hold under 1e-5 of the mass, and are dear to integrate.
        return Components(weight, 0 * z, psi[0] * (precision**2 + 50.0**-4) ** -0.25)

    def reported(self, psi: Floats) -> Floats:
        return np.array([abs(psi[0]) / math.sqrt(1 - 2 * psi[1] ** 2), psi[1] ** -2])

    def working(self, values: Floats) -> Floats:
        df = max(values[1], 2.5)
        return np.array([values[0] * math.sqrt(1 - 2 / df), df**-0.5])

    def starts(self, sd: float) -> list[Floats]:
        return [np.array([0.95 * sd, 0.25])]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 1e-3])


@dataclass(frozen=True)
class SkewNormal(Distribution):
    """`delta` times a half-normal, plus a normal. `psi` is the standard deviation and `delta`."""

    count: int = 12
    name, title, exact = "skew", "skew-normal", False
    parameters = (Extra("Intercept", "skewness", -0.86, 0.86),)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        # Beyond this the normal part is too narrow to smooth the half-normal's nodes.
        return np.array([-np.inf, -0.98]), np.array([np.inf, 0.98])

    def mixture(self, psi: Floats) -> Components:
        (z, weight), delta = half_normal_rule(self.count), psi[1]
        scale = abs(psi[0]) / math.sqrt(1 - 2 / math.pi * delta**2)
        sd = np.full(len(z), scale * math.sqrt(1 - delta**2))
        return Components(weight, scale * delta * (z - weight @ z), sd)

    def reported(self, psi: Floats) -> Floats:
        ratio = psi[1] / math.sqrt(math.pi / 2 - psi[1] ** 2)
        return np.array([abs(psi[0]), (2 - math.pi / 2) * ratio**3])

    def working(self, values: Floats) -> Floats:
        ratio = np.cbrt(np.clip(values[1], -0.99, 0.99) / (2 - math.pi / 2))
        return np.array([values[0], ratio * math.sqrt(math.pi / 2 / (1 + ratio**2))])

    def starts(self, sd: float) -> list[Floats]:
        return [np.array([sd, 0.7]), np.array([sd, -0.7])]

    def plainest(self, sd: float) -> Floats:
        return np.array([sd, 0.0])
