"""Refit a model to new samples, here or on joblib's workers."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from limen._numerics import progress
from limen._numerics.arrays import Floats
from limen._numerics.threads import thread_count
from limen.errors import IdentificationError, SeparationError
from limen.estimation.estimate import estimate
from limen.estimation.identification import check_terms
from limen.estimation.mixed import estimate_mixed
from limen.estimation.penalty import Penalty
from limen.estimation.start import starting_values
from limen.inference.resampling import NewClusters, NewResponses
from limen.integration.choice import choose_integrator
from limen.integration.mixed_problem import MixedProblem
from limen.integration.quadrature.mixed import Mixing

Outcome = Floats | str  # the reported parameters, or why there are none
_WORTH_WORKERS = 8.0  # seconds of work left, against about two to start them


@dataclass(frozen=True)
class Refit:
    """Refit `i` depends on the seed and on `i` alone, so any worker gives the same answer."""

    draw: NewResponses | NewClusters
    entropy: int
    start: Floats
    penalty: Penalty | None
    method: str
    solver: str
    vague: float  # a standard error of the working coefficients that suggests separation

    def __call__(self, indices: range) -> list[Outcome]:
        with progress.showing(False):
            return [self._one(i) for i in indices]

    def _one(self, i: int) -> Outcome:
        problem = self.draw(np.random.default_rng([i, self.entropy]))
        try:
            check_terms(problem)
            if isinstance(problem, MixedProblem):
                found = estimate_mixed(Mixing(problem), self.start, self.penalty)
            else:
                integrator = choose_integrator(problem, self.method, self.solver)
                found = estimate(integrator, self.start, self.penalty, warm=True)
            if not found.converged or np.linalg.norm(found.root[: problem.rank]) > self.vague:
                starting_values(problem, ("",) * len(problem.fixed.basis), self.penalty)
        except SeparationError:
            return "a coefficient had no finite estimate"
        except IdentificationError:
            return "a variance was infinite or not identified"
        except np.linalg.LinAlgError:
            return "the optimiser did not converge"
        return (
            problem.reported(found.theta) if found.converged else "the optimiser did not converge"
        )


def run(refit: Refit, n: int, n_jobs: int | None) -> Iterator[Outcome]:
    """The outcomes of `n` refits, in order."""
    import joblib
    from joblib.parallel import LokyBackend, get_active_backend

    backend, configured = get_active_backend()
    done = 0
    if n_jobs == 1 or (n_jobs is None and configured is None and type(backend) is LokyBackend):
        n_jobs, fastest = n_jobs or min(thread_count(), joblib.cpu_count()), math.inf
        while done < n:
            started = time.perf_counter()
            yield from refit(range(done, done + 1))
            done, fastest = done + 1, min(fastest, time.perf_counter() - started)
            # A large sample keeps every core busy already, and a copy for each worker is dear.
            small = len(refit.draw.problem.sample) < 50_000
            if n_jobs > 1 and small and done > 2 and fastest * (n - done) > _WORTH_WORKERS:
                break
        else:
            return
    # Memory maps are read-only, for which the kernels would be compiled afresh.
    mode = "generator" if backend.supports_return_generator else "list"
    parallel = joblib.Parallel(n_jobs, return_as=mode, max_nbytes=None, batch_size=1)
    size = min(math.ceil((n - done) / (4 * max(joblib.effective_n_jobs(n_jobs), 1))), 25)
    batches = (range(i, min(i + size, n)) for i in range(done, n, size))
    for outcomes in parallel(joblib.delayed(refit.__call__)(batch) for batch in batches):
        yield from outcomes
