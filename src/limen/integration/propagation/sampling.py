"""The last resort: measure propagation's error by importance sampling from its own posterior.

Each independent part of the data has its own weights. Subtracting the normal model's score at the
same draws leaves only the noise of what propagation missed. The draws are always the same ones.

With q the normal posterior, t the sites' likelihoods and g their pseudo-observations,

    L = integral of (prior * all g) * E_q[product of t / g]

(importance sampling as in Durbin and Koopman 1997, Biometrika 84, 669-684).
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from limen._numerics import progress
from limen._numerics.arrays import Floats, summing
from limen._numerics.sparse import SparseRows
from limen._numerics.threads import map_chunks
from limen.integration.integrator import Evaluation
from limen.integration.outcomes import Outcomes
from limen.integration.propagation.latent import Latent, LatentConditional
from limen.integration.propagation.plain import Propagation

_GROUPS = 8  # of draws; their disagreement measures the error
_PAIRS = 16  # antithetic pairs at a time


class Sampler:
    """Set up at propagation's last evaluation."""

    def __init__(self, plain: Propagation) -> None:
        assert plain.last is not None
        self.problem, self.sites, self.state = plain.problem, plain.sites, plain.last.state
        solver, state = plain.solver, self.state
        self.solver = (
            solver if isinstance(solver, Latent) else Latent(self.problem, self.sites, "auto")
        )
        self.normal = LatentConditional(
            self.solver, state.theta, state.precision, state.natural_mean
        )
        latents, index = self.solver.latents, self.solver.index
        self.priors = [
            [SparseRows(parents, part, latents.size) for part in prior]
            for parents, prior in zip(latents.priors, self.normal.priors, strict=True)
        ]
        edges = (np.stack(np.broadcast_arrays(i[:, :1], i)) for i in (index, *latents.priors))
        ends = np.hstack([edge.reshape(2, -1) for edge in edges])
        links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (latents.size,) * 2)
        self.count, self.of_latent = connected_components(links, directed=False)
        self.of_site = self.of_latent[index[:, 0]]
        self.outcomes = Outcomes.of(self.problem, np.arange(len(self.problem.sample)))
        self.site = self.sites.of_row[self.outcomes.source]
        self.by_site = summing(self.site, len(self.sites))
        self.by_part = summing(self.of_site, self.count)
        self.level = np.zeros((self.count, 1))
        self.level = self._draw(np.random.default_rng(_GROUPS))[2].max(axis=1, keepdims=True)

    def correction(self, draws: int) -> tuple[Evaluation, Floats]:
        """Exact less propagated, and the error in its gradient as the rows of a square root."""
        rounds = max(draws // (2 * _PAIRS * _GROUPS), 1)

        def group(seed: int, _: int) -> list[Floats]:
            rng = np.random.default_rng(seed)
            total = self._sums(rng)
            for _ in range(rounds - 1):
                progress.report("correcting by importance sampling")
                total = [a + b for a, b in zip(total, self._sums(rng), strict=True)]
            return [part / rounds for part in total]

        groups = map_chunks(group, range(_GROUPS + 1))
        pooled = self._estimate([np.mean(parts, axis=0) for parts in zip(*groups, strict=True)])
        apart = np.array([self._estimate(sums).gradient for sums in groups]) - pooled.gradient
        return pooled, apart / np.sqrt(_GROUPS * (_GROUPS - 1))

    def _draw(self, rng: np.random.Generator) -> tuple[Floats, Floats, Floats, Floats]:
        """Effects, their sums at the sites, each part's log weight and each outcome's slope."""
        state, sparse_rows = self.state, self.normal.sparse_rows
        noise = np.sqrt(state.precision)[:, None] * rng.standard_normal((len(self.sites), _PAIRS))
        right_side = sparse_rows.transposed(noise)
        for whitening, *_ in self.priors:
            right_side += whitening.transposed(rng.standard_normal((len(whitening.index), _PAIRS)))
        away = self.normal.factor.solve(right_side)
        effects = self.normal.effects[:, None] + np.hstack([away, -away])
        field = sparse_rows.apply(effects)
        eta = self.outcomes.table(state.theta[: self.problem.rank])[0][:, None] + field[self.site]
        value, slope, _ = self.outcomes.log_likelihoods(self.problem.link, eta)
        pseudo = field * (state.natural_mean[:, None] - 0.5 * state.precision[:, None] * field)
        return effects, field, self.by_part @ (self.by_site @ value - pseudo) - self.level, slope

    def _sums(self, rng: np.random.Generator) -> list[Floats]:
        """Mean weights; weighted means of the scores' pieces; the normal model's plain means."""
        effects, field, log_weight, slope = self._draw(rng)
        weight = np.exp(np.minimum(log_weight, 300.0)) / (2 * _PAIRS)
        slope *= weight[self.of_site[self.site]]
        normal = (self.state.natural_mean[:, None] - self.state.precision[:, None] * field) / (
            2 * _PAIRS
        )
        used = effects[self.solver.index]
        decay = np.zeros((max(map(len, self.priors)) - 1, *effects.shape))
        for t, (u, *changes) in enumerate(self.priors):
            for k, du in enumerate(changes):
                own = decay[k, self.solver.latents.span(t)]
                own[:] = (u.apply(effects) * -du.apply(effects))[: len(own)]
        return [
            weight.sum(axis=1),
            slope.sum(axis=1),
            np.einsum("is,iks->ik", self.by_site @ slope, used),
            np.einsum("kis,is->ki", decay, weight[self.of_latent]),
            normal.sum(axis=1),
            np.einsum("is,iks->ik", normal, used),
            decay.mean(axis=2),
        ]

    def _estimate(self, sums: list[Floats]) -> Evaluation:
        weight, slope, by_loading, by_decay, normal_slope, normal_loading, normal_decay = sums
        state, weight = self.state, weight + 1e-300
        gradient = self.outcomes.design @ (slope / weight[self.of_site[self.site]])
        gradient += (self.normal.residual - normal_slope) @ state.tilt.covariates
        by_loading = by_loading / weight[self.of_site, None] - normal_loading
        by_decay = by_decay / weight[self.of_latent] - normal_decay
        span = self.solver.latents.span
        own = [by_decay[: len(u) - 1, span(t)].sum(axis=1) for t, u in enumerate(self.priors)]
        terms = self.solver.contract(by_loading, own)
        gradient = np.concatenate([gradient - state.tilt.total.gradient, terms])
        value = np.log(weight).sum() + self.level.sum() + state.conditional.value - state.value
        return Evaluation(float(value), gradient, np.zeros((len(gradient),) * 2))
