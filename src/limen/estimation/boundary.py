"""Recognise a maximum on the boundary, and parameters that the data leave undetermined."""

from __future__ import annotations

import numpy as np

from limen._numerics.arrays import Bools, Floats
from limen.errors import IdentificationError
from limen.estimation.identification import check_finite, indistinguishable
from limen.integration.problem import Problem

_VAGUE = 1e-4  # curvature, in working units, of a direction with no usable standard error
_VAGUE_SHAPE = 0.02


def snap(problem: Problem, theta: Floats, hessian: Floats) -> tuple[Floats, Bools]:
    """Move parameters that are all but on a boundary onto it. Also says which to hold there."""
    theta, held = theta.copy(), np.zeros(len(theta), dtype=bool)
    bend = np.abs(np.diag(hessian))

    def negligible(j: slice | int, edge: float) -> Bools:
        gap = np.abs(theta[j] - edge)
        return (gap < 0.03) & (gap**2 * bend[j] < 1e-3)

    for chart in problem.charts:
        small, factor = negligible(chart.entries, 0.0), chart.factor(theta)
        dead = np.array([small[chart.column == a].all() for a in range(len(factor))])
        held[chart.entries] = dead[chart.column]
        theta[chart.entries] *= ~dead[chart.column]
        if chart.shape:
            j, edge = chart.entries.stop, chart.shape.edge(chart.phi(theta))
            if edge is not None and negligible(j, edge):
                theta[j], held[j] = edge, True
            if dead.all():
                theta[j], held[j] = chart.shape.starts[0], True
            held[j] |= not problem.bounds[0][j] < theta[j] < problem.bounds[1][j]
    return theta, held


def hold_vague_shapes(problem: Problem, hessian: Floats, held: Bools) -> Bools:
    """Also hold each range or rho along which the likelihood is flat."""
    held = held.copy()
    for j in (chart.entries.stop for chart in problem.charts if chart.shape):
        held[j] |= -hessian[j, j] < _VAGUE_SHAPE
    return held


def covariance_root(problem: Problem, theta: Floats, hessian: Floats, held: Bools) -> Floats:
    """A square root of the inverse information of the free parameters.

    Raises if the likelihood is flat in a direction that changes the reported parameters.
    """
    curvature, axes = np.linalg.eigh(-hessian[~held][:, ~held])
    directions = np.zeros((len(held), len(curvature)))
    directions[~held] = axes
    if (curvature < 10 * _VAGUE).any():
        check_finite(problem, theta, largest=20.0)  # a bump this faint and far out is no estimate
    for direction in directions.T[curvature < _VAGUE]:
        check_finite(problem, theta, largest=4.0)  # a plateau this far out runs on for ever
        involved = [c for c in problem.charts if np.abs(direction[c.span]).max() > 0.05]
        if len(involved) > 1:
            raise indistinguishable([chart.term.label for chart in involved])
        if involved:
            raise IdentificationError(
                f"The data do not identify the parameters of {involved[0].term.label!r}: the "
                "likelihood is flat along them. Simplify the term (fewer slopes, or || for |), or "
                "remove it."
            )
    return directions / np.sqrt(np.maximum(np.abs(curvature), 1e-300))


def describe(problem: Problem, theta: Floats, held: Bools) -> list[str]:
    """One plain sentence for each thing that is on a boundary or undetermined."""
    notes = []
    for chart in problem.charts:
        term, values, q = chart.term, chart.reported(theta), len(chart.basis)
        kind = term.parameters[-1].kind
        if not values[:q].any():
            also = f", so its {kind} is not identified" if len(values) > q else ""
            notes.append(f"The variance of {term.label} is estimated at zero{also}.")
        elif not values[:q].all():
            zero = " and ".join(np.array(term.effects)[values[:q] == 0])
            notes.append(f"The variance of {zero} in {term.label} is estimated at zero.")
        elif held[chart.entries].any():
            what = f"correlation is {values[-1]:+.0f}" if q == 2 else "effects are linearly related"
            notes.append(f"In {term.label} the estimated {what}, on the boundary.")
        elif chart.shape and held[chart.entries.stop]:
            if chart.shape.edge(chart.phi(theta)) == chart.phi(theta):
                like = ": it acts as a random intercept" if values[-1] > 0 else ""
                notes.append(
                    f"In {term.label} the {kind} is on its boundary, {values[-1]:g}{like}."
                )
            else:
                near = chart.shape.correlation(chart.phi(theta), np.array([chart.shape.unit]))[0][0]
                how = "almost perfectly correlated" if near > 0.5 else "almost uncorrelated"
                notes.append(
                    f"The data do not identify the {kind} of {term.label}: its values are {how} "
                    "at the distances observed."
                )
    return notes
