"""How functions of the parameters move along the covariance root, by central differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from limen._numerics.arrays import Floats, product
from limen.effects.intervals import Estimand, Values
from limen.formula import Rows
from limen.results.fit import Fit

_STEP = 1e-3  # in standard errors, or in the linear predictor


def numerical(function: Callable[[Floats], Floats]) -> Estimand:
    """The estimand for a cheap function of the parameters."""

    def estimand(fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        estimate = function(parameters)
        if not uncertain:
            return Values(estimate)
        assert fit.covariance_root is not None
        moves = (_along(fit, function, parameters, a) for a in fit.covariance_root.T if a.any())
        return Values(estimate, np.sqrt(sum((move**2 for move in moves), 0.0 * estimate)))

    return estimand


def row_moves(
    fit: Fit, function: Callable[..., Floats], parameters: Floats, *sides: Rows
) -> Iterator[Floats]:
    """For each column of `function(parameters, *sides)`, how each row's value moves.

    The coefficients must reach a row only through its linear predictors. Differences are then
    needed in those and in the variance parameters alone, however many coefficients there are.
    """
    root, p = fit.covariance_root, fit.structure.n_coefficients
    assert root is not None

    def shifted(k: int, step: float) -> Floats:
        moved = replace(sides[k], offset=sides[k].offset + step)
        return function(parameters, *sides[:k], moved, *sides[k + 1 :])

    slopes = [(shifted(k, _STEP) - shifted(k, -_STEP)) / (2 * _STEP) for k in range(len(sides))]
    # A value that a missing covariate leaves defined does not depend on it.
    loadings = [np.nan_to_num(product(side.fixed, root[:p]), copy=False) for side in sides]
    # Turn the root so that few of its columns move the variance parameters.
    free = p + np.flatnonzero(root[p:].any(axis=1))
    unit = root[free] / np.linalg.norm(root[free], axis=1, keepdims=True)
    _, size, turns = np.linalg.svd(np.nan_to_num(unit), full_matrices=False)
    turns = turns[size > 1e-10]
    changes = [
        _along(fit, lambda x: function(x, *sides), parameters, np.append(np.zeros(p), axis))
        for axis in turns @ root[p:].T
    ]
    for j in range(slopes[0].shape[1]):
        own = np.array([change[:, j] for change in changes]).reshape(len(turns), len(sides[0]))
        moves = product(own.T, turns)
        for slope, loading in zip(slopes, loadings, strict=True):
            moves += slope[:, j, None] * loading
        yield moves


def _along(
    fit: Fit, function: Callable[[Floats], Floats], parameters: Floats, axis: Floats
) -> Floats:
    step = min(_STEP, 0.01 * (_room(fit)[axis != 0] / np.abs(axis[axis != 0])).min())
    return (function(parameters + step * axis) - function(parameters - step * axis)) / (2 * step)


def _room(fit: Fit) -> Floats:
    """How far each parameter can move before it leaves its range, or rho changes sign."""
    room = np.full(len(fit.parameters), np.inf)
    for term, span in zip(fit.structure.terms, fit.structure.spans, strict=True):
        for j, parameter in enumerate(term.parameters, span.start):
            size = abs(fit.parameters[j])
            limits = {"correlation": 1 - size, "rho": min(size, 1 - size)}
            room[j] = limits.get(parameter.kind, size) or np.inf
    return room
