"""What a summary points out about a fit."""

import numpy as np

from limen.estimation.estimate import Estimate
from limen.formula import Sample
from limen.model.structure import Structure


def fit_notes(structure: Structure, sample: Sample, found: Estimate) -> tuple[str, ...]:
    """Aliased columns first, then boundaries, then any large integration error."""
    return (*_aliasing(structure, sample), *found.notes, *_inexact(found.error))


def _inexact(error: float) -> list[str]:
    note = f"Despite its corrections, integration may have moved the estimates by {error:.1f} SE."
    return [note] if error > 0.1 else []


def _aliasing(structure: Structure, sample: Sample) -> list[str]:
    """One note that gives the reason for each coefficient that is not estimable."""
    names, reasons = structure.schema.coefficient_names, []
    if not structure.aliased:
        return []
    size = np.abs(sample.rows.fixed).max(axis=0)
    for j, column in zip(structure.aliased, structure.null.T, strict=True):
        others = [names[k] for k in range(j) if abs(column[k]) * size[k] > 1e-7 * size[j]]
        reason = f"is collinear with {', '.join(others)}" if size[j] else "is zero in every row"
        reasons.append(f"{names[j]} {reason}")
    return [f"Aliased columns are not estimable, and are NaN: {'; '.join(reasons)}."]
