"""The least-squares projection of the population probability's link on the design."""

from __future__ import annotations

import numpy as np

from limen._numerics.arrays import Floats, inner, product
from limen._numerics.whitening import whiten
from limen.effects.gradients import row_moves
from limen.effects.intervals import Values
from limen.formula import Rows
from limen.model import prediction
from limen.model.structure import Structure
from limen.results.fit import Fit


class Projection:
    """The estimand of `marginal_coefficients`, over rows whose `shares` add up to one."""

    def __init__(self, structure: Structure, rows: Rows, shares: Floats) -> None:
        self.structure, self.rows, self.shares = structure, rows, shares
        self.mixture = prediction.random_part(structure, rows, "population", [], None)
        self.has_offset, scale = bool(rows.offset.any()), np.sqrt(shares)[:, None]
        free = np.delete(np.arange(structure.n_coefficients), structure.aliased)
        design = rows.fixed[:, free] * scale
        whitening = whiten(design)
        self.basis = np.zeros((structure.n_coefficients, whitening.basis.shape[1]))
        self.basis[free] = whitening.basis
        self.weighted = product(design, whitening.basis / len(rows)) * scale
        # No coefficient is determined if its column takes part in a combination that vanishes.
        parts = np.abs(whitening.null) * np.linalg.norm(whitening.inverse, axis=0)[:, None]
        involved = (parts > 1e-8 * parts.max(axis=0, initial=0.0)).any(axis=1)
        involved[list(whitening.aliased)] = True
        self.undetermined: list[int] = free[involved].tolist()

    def __call__(self, fit: Fit, parameters: Floats, uncertain: bool) -> Values:
        estimate = self._project(*self._link_scale(parameters, self.rows).T[:, :, None])[:, 0]
        if not uncertain:
            return Values(estimate)
        moves = self._project(*row_moves(fit, self._link_scale, parameters, self.rows))
        return Values(estimate, np.linalg.norm(moves, axis=1))

    def error(self, parameters: Floats) -> float:
        """The most that a row's probability from the projection differs from its true one."""
        marginal, *attenuation = self._link_scale(parameters, self.rows).T[:, :, None]
        eta = product(self.rows.fixed, self._project(marginal, *attenuation))
        cdf = self.structure.link.cdf
        return float(np.abs(cdf(eta + self._offset(*attenuation)) - cdf(marginal)).max())

    def _link_scale(self, parameters: Floats, rows: Rows) -> Floats:
        """The link of each row's probability and, if there is an offset, its slope in `eta`."""
        link = self.structure.link
        found = prediction.averages(self.structure, parameters, rows, self.mixture, self.has_offset)
        marginal = link.quantile_of_tails(np.maximum(found.p, 1e-300), np.maximum(found.q, 1e-300))
        slope = [found.first / link.pdf(marginal)] if self.has_offset else []
        return np.column_stack([marginal, *slope])

    def _offset(self, attenuation: Floats | None = None) -> Floats | float:
        """An offset is attenuated like the rest of the predictor, on average."""
        if attenuation is None:
            return 0.0
        return self.rows.offset[:, None] * inner(self.shares[:, None], attenuation)

    def _project(self, marginal: Floats, attenuation: Floats | None = None) -> Floats:
        """The coefficients for each column. They are linear, so this serves for moves too."""
        return self.basis @ inner(self.weighted, marginal - self._offset(attenuation))
