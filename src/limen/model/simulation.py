"""New responses from a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.seeds import generator
from limen.errors import LimenError
from limen.formula import Sample
from limen.model.structure import Structure


def simulate(structure: Structure, parameters: Floats, sample: Sample, n: int, seed: Any) -> Ints:
    """Numbers of events in `n` new studies with the sample's rows and trials."""
    rng = generator(seed)
    eta = np.repeat(structure.predictor(parameters, sample.rows)[:, None], n, axis=1)
    for term, span, rows in zip(structure.terms, structure.spans, sample.rows.terms, strict=True):
        if structure.distribution:
            shape = rows.codes.max() + 1, n
            eta += structure.distribution.draw(parameters[span.start :], shape, rng)[rows.codes]
        else:
            eta += term.draw(parameters[span], rows, n, rng)
    trials = sample.weighted_trials
    if (trials % 1).any():
        raise LimenError("Responses cannot be simulated for weights that are not whole numbers.")
    chance = structure.link.cdf(eta.T)
    if (trials == 1).all():
        return (rng.random(chance.shape) < chance).astype(np.int64)
    return rng.binomial(trials.astype(np.int64), chance)
