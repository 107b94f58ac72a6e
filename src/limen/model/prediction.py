"""Probabilities for the three targets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Bools, Floats
from limen.errors import LimenError, require_choice
from limen.formula import Rows
from limen.model.structure import Structure
from limen.posterior import Mixture, Posterior
from limen.terms.distributions import Components

TARGETS = ("population", "typical", "specific")


def check_target(target: str, given: str | Iterable[str] | None = None) -> None:
    """Refuse an unknown target, and `given=` where it has no meaning."""
    require_choice("target", target, TARGETS)
    if given is not None and target != "specific":
        raise LimenError(f'given= narrows target="specific", but the target is {target!r}.')


def random_part(
    structure: Structure, rows: Rows, target: str, given: list[int], posterior: Posterior | None
) -> Mixture:
    """What the target fixes about the random terms. It does not depend on the parameters."""
    if target == "specific":
        assert posterior is not None
        return posterior.mixture(len(rows), rows.terms, given)
    return at_zero(np.full((len(rows), len(structure.terms)), target == "typical"))


def at_zero(known: Bools) -> Mixture:
    """The mixture that holds each row's known terms at zero."""
    n = len(known)
    return Mixture(np.arange(n), np.ones(n), np.zeros(n), np.zeros(n), known)


def components(structure: Structure, parameters: Floats, rows: Rows, mixture: Mixture) -> Mixture:
    """Each row's whole random part: the mixture, plus the terms that it does not know.

    Every probability and derivative takes the distribution of the random terms from here.
    """
    if structure.distribution:
        own = structure.distribution.components(parameters[structure.n_coefficients :])
        return _spread_over(mixture, own)
    averaged = np.zeros(len(rows))
    for t, (term, span) in enumerate(zip(structure.terms, structure.spans, strict=True)):
        # A missing slope leaves the row's random part unknown, whatever is known of its group.
        averaged += term.variance(parameters[span], rows.terms[t]) * ~mixture.known[:, t]
    return replace(mixture, variance=averaged[mixture.row] + mixture.variance)


def _spread_over(mixture: Mixture, own: Components) -> Mixture:
    """Give each row whose lone random intercept is unknown that intercept's components."""
    known, unknown = mixture.known[mixture.row, 0], np.flatnonzero(~mixture.known[:, 0])
    row = np.append(mixture.row[known], np.repeat(unknown, len(own.weight)))
    weight, mean, variance = (
        np.append(kept[known], np.tile(new, len(unknown)))
        for kept, new in zip(
            (mixture.weight, mixture.mean, mixture.variance),
            (own.weight, own.mean, own.sd**2),
            strict=True,
        )
    )
    return Mixture(row, weight, mean, variance, mixture.known)


class Averages(NamedTuple):
    """Each row's probability and its complement, with the derivatives that were asked for."""

    p: Floats
    q: Floats
    first: Floats  # in eta
    second: Floats
    others: dict[int, Floats]  # in the parameters that are not coefficients, by position

    def gradient(self, rows: Rows, weights: Floats, size: int) -> Floats:
        """The derivative of the weighted sum of the probabilities in all `size` parameters."""
        total = np.zeros(size)
        total[: rows.fixed.shape[1]] = np.einsum("n,np->p", weights * self.first, rows.fixed)
        for j, change in self.others.items():
            total[j] = np.einsum("n,n->", weights, change)
        return total


def averages(
    structure: Structure,
    parameters: Floats,
    rows: Rows,
    mixture: Mixture,
    gradient: bool = False,
    rate: bool = False,
) -> Averages:
    """Average over the mixture, and over the terms that it does not know. With `rate`, the
    probability's derivative in `eta` takes its place throughout."""
    whole = components(structure, parameters, rows, mixture)
    mean = structure.predictor(parameters, rows)[whole.row] + whole.mean
    p, q, *slopes = structure.link.average_tails(mean, whole.variance, 2 * gradient + rate)
    if rate:
        p, q, slopes = slopes[0], -slopes[0], slopes[1:]
    if not gradient:
        return Averages(whole.average(p), whole.average(q), np.empty(0), np.empty(0), {})
    second, others = whole.average(slopes[1]), {}
    for j, step in _steps(structure, parameters).items():
        move = step * (np.arange(len(parameters)) == j)
        if structure.distribution:
            up, down = (components(structure, parameters + m, rows, mixture) for m in (move, -move))
            change = 0.5 * slopes[1] * (up.variance - down.variance)
            change += slopes[0] * (up.mean - down.mean)
            change += p * (up.weight - down.weight) / np.maximum(whole.weight, 1e-300)
            others[j] = whole.average(change) / (2 * step)
        else:  # only one term's variance changes, and alike for all of a row's components
            t = next(t for t, span in enumerate(structure.spans) if j < span.stop)
            more, less = (structure.variance(parameters + m, rows, [t]) for m in (move, -move))
            others[j] = (more - less) * second * (~mixture.known[:, t] / (4 * step))
    return Averages(whole.average(p), whole.average(q), whole.average(slopes[0]), second, others)


def _steps(structure: Structure, parameters: Floats) -> dict[int, float]:
    """A small step for each parameter that shapes a row's random part and is off its boundary."""
    steps = 1e-5 * np.maximum(np.abs(parameters), 1.0)
    for term, span in zip(structure.terms, structure.spans, strict=True):
        for j, parameter in enumerate(term.parameters, span.start):
            size = abs(parameters[j])
            inside = {"sd": 1e-4 * size, "correlation": min(1e-4, 0.5 * (1 - size))}
            steps[j] = inside.get(parameter.kind, 0.0)
    extras = structure.distribution.parameters if structure.distribution else ()
    for j, extra in enumerate(extras, structure.n_coefficients + 1):
        room = min(parameters[j] - extra.lowest, extra.highest - parameters[j], abs(parameters[j]))
        steps[j] = 1e-5 * room * (room > 1e-8)
    return {j: steps[j] for j in range(structure.n_coefficients, len(steps)) if steps[j] > 0}


def probability(structure: Structure, parameters: Floats, rows: Rows, mixture: Mixture) -> Floats:
    """Each row's probability, averaged over the mixture and over the terms it does not know."""
    return averages(structure, parameters, rows, mixture).p
