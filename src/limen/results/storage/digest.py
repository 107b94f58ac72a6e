"""Whether two models were fitted to the same outcomes, when the data may not be at hand."""

from __future__ import annotations

import hashlib

import numpy as np

from limen.formula import Design

Digest = dict[str, str]
# Hashes of few outcomes, or of a few unknown among many, can be undone by trying each possibility.
_NEVER_SAVED = ("outcomes", "rows")


def digest(design: Design) -> Digest:
    """Exact hashes of the outcomes and of the rows' positions, and totals that are fit to share."""
    sample, n = design.sample, len(design.sample)
    weights = [np.ones(n) if w is None else w for w in (sample.weights, sample.cluster_weights)]
    columns = sample.successes, sample.trials, *weights, *sample.inner_weights.values()
    if design.schema.outcomes:  # which are missing
        columns += (sample.rows.terms[-1].values[:, 0],)
    outcomes = hashlib.sha256()
    for values in columns:
        outcomes.update((values + 0.0).astype("<f8").tobytes())
    # Other outcomes can have the same sums. Counts of pairs of rows with events, a fixed distance
    # apart round a circle, tell most of them apart, and do not say where any pair is.
    events = sample.successes > sample.trials / 2
    pairs = [np.count_nonzero(events & np.roll(events, lag)) for lag in (1, n // 3, n // 2)]
    totals = [n, *(values.sum() for values in columns), *pairs]
    return {
        "input": str(design.n_input),
        "incomplete": "\n".join(sorted(design.dropped)),
        "totals": " ".join(f"{total:.12g}" for total in totals),
        "outcomes": outcomes.hexdigest(),
        "rows": hashlib.sha256(design.kept.astype("<i8").tobytes()).hexdigest(),
    }


def without_hashes(full: Digest) -> Digest:
    """The part of a digest that a model file holds."""
    return {key: value for key, value in full.items() if key not in _NEVER_SAVED}


def same_outcomes(one: Digest, other: Digest) -> bool | None:
    """None if there is no telling: format 1 held the hashes alone, and format 2 the totals."""
    shared = one.keys() & other.keys() - {"input", "incomplete"}
    if one["input"] != other["input"]:  # a user may have filtered one input, which moves its rows
        shared -= {"rows"}
    elif shared == {"totals"}:
        # Rows lost to different columns are seldom the same rows, though the totals may agree.
        first, second = (set(each["incomplete"].splitlines()) for each in (one, other))
        if first - second and second - first:
            return False
    return all(one[key] == other[key] for key in shared) if shared else None
