"""Gauss rules, as nodes and weights that sum to one."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from limen._numerics.arrays import Floats


@cache
def normal_rule(count: int) -> tuple[Floats, Floats]:
    """For the standard normal."""
    z, weight = hermegauss(count)
    return _without_specks(z, weight)


@cache
def half_normal_rule(count: int) -> tuple[Floats, Floats]:
    """Gauss's rule, as the eigenvalues of multiplication by `z` among orthogonal polynomials."""
    z, weight = np.polynomial.legendre.leggauss(200)
    z = 7 * (z + 1)
    basis = (np.sqrt(weight) * np.exp(-(z**2) / 4))[:, None]
    for _ in range(count - 1):
        basis = np.linalg.qr(np.column_stack([basis, z * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T * z @ basis)
    return _without_specks(nodes, vectors[0] ** 2)


def _without_specks(z: Floats, weight: Floats) -> tuple[Floats, Floats]:
    kept = weight > 1e-9 * weight.sum()
    return z[kept], weight[kept] / weight[kept].sum()
