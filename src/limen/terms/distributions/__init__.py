"""Distributions other than the normal for a random intercept.

Each is a finite mixture of normals with mean zero, exactly or by quadrature. Its reported `values`
are its standard deviation and then `parameters`; the optimiser has as many working ones, `psi`.
"""

from limen.terms.distributions.base import Components, Distribution
from limen.terms.distributions.continuous import SkewNormal, StudentT
from limen.terms.distributions.finite import MassPoints, TwoNormals

__all__ = ["DISTRIBUTIONS", "Components", "Distribution", "MassPoints", "make_distribution"]

DISTRIBUTIONS = ("normal", "t", "skew", "mixture", "nonparametric")


def make_distribution(name: str, n_parameters: int = 1) -> Distribution:
    """The family with this name; for mass points, with so many `parameters`."""
    families = StudentT(), SkewNormal(), TwoNormals(), MassPoints((n_parameters + 3) // 2)
    return next(family for family in families if family.name == name)
