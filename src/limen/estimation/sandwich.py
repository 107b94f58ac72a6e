"""The sandwich covariance over independent clusters (Liang and Zeger 1986)."""

from __future__ import annotations

import dataclasses

import numpy as np

from limen.errors import LimenError
from limen.estimation.estimate import Estimate


def with_robust_covariance(estimate: Estimate) -> Estimate:
    """Replace the inverse information by the sandwich over independent clusters."""
    scores, copies = estimate.integrator.cluster_scores(estimate.theta)
    # Counts are copies of a cluster; sampling weights scale its score.
    whole = not estimate.problem.sample.sampling
    clusters = copies.sum() if whole else len(copies)
    if clusters < 2:
        raise LimenError("A sandwich needs at least two independent clusters; there is one.")
    scaled = scores @ estimate.root * (np.sqrt(copies) if whole else copies)[:, None]
    meat = np.transpose(np.linalg.qr(scaled, mode="r")) * np.sqrt(clusters / (clusters - 1))
    # The optimiser's Hessian is a last short step from the scores, and the bread enters twice.
    hessian = estimate.top.hessian
    ratio, axes = np.linalg.eigh(-estimate.root.T @ hessian @ estimate.root)
    bread = estimate.root @ (axes / ratio.clip(0.5, 2.0)) @ axes.T
    return dataclasses.replace(estimate, root=bread @ meat)
