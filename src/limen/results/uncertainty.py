"""What a fit's uncertainty needs from the likelihood beyond its Hessian."""

from __future__ import annotations

import dataclasses

import numpy as np

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.estimation.estimate import Estimate
from limen.estimation.profile import profile_limits
from limen.model.structure import Structure
from limen.posterior import Posterior
from limen.results.tables import undefined


def with_robust_covariance(estimate: Estimate) -> Estimate:
    """Replace the inverse information by the sandwich over independent clusters."""
    scores, copies = estimate.integrator.cluster_scores(estimate.theta)
    # Counts are copies of a cluster; sampling weights scale its score.
    whole = not estimate.integrator.problem.sample.sampling
    clusters = copies.sum() if whole else len(copies)
    if clusters < 2:
        raise LimenError('vcov="robust" needs at least two independent clusters; there is one.')
    scaled = scores @ estimate.root * (np.sqrt(copies) if whole else copies)[:, None]
    meat = np.transpose(np.linalg.qr(scaled, mode="r")) * np.sqrt(clusters / (clusters - 1))
    # The optimiser's Hessian is a last short step from the scores, and the bread enters twice.
    hessian = estimate.top.hessian
    ratio, axes = np.linalg.eigh(-estimate.root.T @ hessian @ estimate.root)
    bread = estimate.root @ (axes / ratio.clip(0.5, 2.0)) @ axes.T
    return dataclasses.replace(estimate, root=bread @ meat)


def boundary_limits(
    structure: Structure, parameters: Floats, std_error: Floats, estimate: Estimate | None
) -> dict[int, tuple[float, float]]:
    """Profile limits where a Wald interval is useless: on a boundary, or within one standard
    error of a variance of zero."""
    if estimate is None or structure.distribution:
        return {}
    meaningless, wanted = undefined(structure, parameters), []
    for term, span in zip(structure.terms, structure.spans, strict=True):
        for j, parameter in enumerate(term.parameters, span.start):
            weak = parameter.kind == "sd" and parameters[j] < std_error[j]
            if j not in meaningless and (weak or std_error[j] == 0):
                wanted.append(j)
    return {j: profile_limits(estimate, j) for j in wanted}


def posterior(estimate: Estimate) -> Posterior:
    """The random terms given the data, at the estimates."""
    return estimate.integrator.posterior(estimate.theta)


def sensitivity(estimate: Estimate) -> tuple[Floats, ...]:
    """Derivatives of each term's posterior means, shaped (nodes, effects, directions)."""
    return tuple(estimate.integrator.posterior_moves(estimate.theta, estimate.root))
