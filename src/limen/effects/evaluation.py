"""Probabilities and their gradients for a chunk of rows, under any target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from limen._numerics.arrays import Floats, Ints, product, summing
from limen._numerics.threads import map_chunks, thread_count
from limen.errors import LimenError
from limen.formula import Rows
from limen.model import prediction
from limen.posterior import Mixture, MixturePosterior
from limen.results.fit import Fit
from limen.terms.base import Interpolation

T = TypeVar("T")


def require_population(target: str) -> None:
    """Refuse the other targets where the random terms must vary."""
    prediction.check_target(target)
    if target != "population":
        raise LimenError(
            f"This analysis averages over the random terms, so it has no target={target!r}. "
            'Use target="population".'
        )


@dataclass(frozen=True)
class Target:
    """A target, and the terms that it conditions on."""

    name: str
    terms: list[int]

    @classmethod
    def of(cls, fit: Fit, target: str, given: str | Iterable[str] | None) -> Target:
        prediction.check_target(target, given)
        return cls(target, fit.structure.find_terms(given) if target == "specific" else [])

    def map_chunks(
        self, fit: Fit, n: int, work: Callable[[slice], T], least: int = 1
    ) -> Iterator[T]:
        """Do some work on each run of `n` rows, a few runs at a time to keep memory modest."""
        size = max(min(1 << 14, (1 << 22) // max(len(fit.parameters), 1)), least)
        together = thread_count()
        if self.terms:
            # A mixture has many components for a row; a normal posterior is factored for a chunk.
            size, together = 1 << (13 if isinstance(fit.posterior, MixturePosterior) else 17), 1

        def run(start: int, stop: int) -> T:
            with np.errstate(all="ignore"):  # each thread has its own setting
                return work(slice(start, stop))

        bounds = [*range(0, n, size), n]
        for first in range(0, len(bounds) - 1, together):
            yield from map_chunks(run, bounds[first : first + together + 1])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Some rows, and what the model says of them."""

    fit: Fit
    target: Target
    rows: Rows
    links: dict[int, Interpolation]  # how each term that is conditioned on depends on its nodes
    mixture: Mixture
    averages: prediction.Averages

    @classmethod
    def of(
        cls,
        fit: Fit,
        parameters: Floats,
        target: Target,
        versions: Iterable[Rows],
        gradient: bool,
        rate: bool = False,
    ) -> Iterator[Evaluation]:
        """Evaluate, one at a time, versions of some rows that differ in their covariates only."""
        sloped = any(fit.structure.terms[t].effects != ("Intercept",) for t in target.terms)
        for k, rows in enumerate(versions):
            if not k:
                links = {t: fit.posterior.interpolate(rows.terms, t) for t in target.terms}
            if links and (sloped or not k):
                mixture = fit.posterior.linked_mixture(len(rows), rows.terms, links)
            elif not k:
                plain = "typical" if target.name == "typical" else "population"
                mixture = prediction.random_part(fit.structure, rows, plain, [], None)
            averages = prediction.averages(fit.structure, parameters, rows, mixture, gradient, rate)
            yield cls(fit, target, rows, links, mixture, averages)

    def design(self, t: int) -> Floats:
        return self.fit.structure.terms[t].design(self.rows.terms[t])

    def predictor_moves(self) -> Floats:
        """How each row's linear predictor moves along the columns of the covariance root.

        The posterior means move too, and undo part of a change in the coefficients.
        """
        root = self.fit.covariance_root
        assert root is not None
        moves = product(self.rows.fixed, root[: self.rows.fixed.shape[1]])
        for t, link in self.links.items():
            nodes = self.fit.posterior_sensitivity[t]
            at_rows = link.stencil.apply(nodes.reshape(len(nodes), -1))
            moves += np.einsum("na,nak->nk", self.design(t), at_rows.reshape(-1, *nodes.shape[1:]))
        return moves

    def moves(self, weights: Floats | float = 1.0) -> Floats:
        """How each row's probability, times its weight, moves along them."""
        root = self.fit.covariance_root
        assert root is not None
        moves, others = self.predictor_moves(), self.averages.others
        moves *= (weights * self.averages.first)[:, None]
        if others:
            changes = weights * np.array(list(others.values()))
            moves += product(changes.T, root[list(others)])
        return moves

    def summed_moves(self, weights: Floats, groups: Ints, size: int) -> Floats:
        """The same for the sum in each group."""
        if size > 1 or self.target.terms:
            return summing(groups, size, weights) @ self.moves()
        gradient = self.averages.gradient(self.rows, weights, len(self.fit.parameters))
        assert self.fit.covariance_root is not None
        return gradient[None] @ self.fit.covariance_root
