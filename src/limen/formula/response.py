"""Code a response as successes out of trials."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats
from limen.data.columns import without_markers
from limen.data.labels import Labels, label_text, read_labels, texts
from limen.errors import DataError
from limen.formula.evaluate import Table
from limen.formula.tree import Node

# (no, yes)
_PAIRS = [("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y")]


def code_binary(values: Any, name: str, event: object = None) -> tuple[Floats, str]:
    """Code a yes/no column as 0 and 1, with NaN where it is missing, and name the event.

    Examples
    --------
    >>> code_binary(["No", "yes", None, "NO"], "wheeze")
    (array([ 0.,  1., nan,  0.]), 'yes')
    >>> code_binary([1, 2, 2], "status", event="2")
    (array([0., 1., 1.]), '2')
    """
    return binary_outcomes(without_markers(read_labels(name, pd.Series(values))), name, event)


def binary_outcomes(labels: Labels, name: str, event: object) -> tuple[Floats, str]:
    """Zeros and ones from labels without unused levels, and the event as the data spell it."""
    spelt = texts(labels.levels[:1000])
    keys = [_key(text) for text in spelt]
    values = dict(zip(reversed(keys), reversed(spelt), strict=True))
    shown = [repr(values[key]) for key in dict.fromkeys(keys)]
    if len(values) > 2:
        counts = np.bincount(labels.codes + 1)[1 : len(spelt) + 1]
        rarest = int(counts.argmin())
        raise DataError(
            f"The response {name!r} must have two values, but has "
            f"{', '.join(shown[:6])}{', ...' * (len(shown) > 6)} ({spelt[rarest]!r} is in "
            f"{counts[rarest]:,} of the rows). For counts, write cbind(successes, failures)."
        )
    if len(values) < 2:
        raise DataError(
            f"The response {name!r} is constant: it is {shown[0] if shown else 'missing'} in every "
            "row used. A model needs both outcomes."
        )
    pair = next((pair for pair in _PAIRS if set(pair) == set(values)), None)
    if event is None and pair is None:
        raise DataError(
            f"The response {name!r} has the values {shown[0]} and {shown[1]}. Say which is the "
            f"event, with event={shown[1]} or, on the command line, --event."
        )
    chosen = pair[1] if pair and event is None else _key(label_text(event))
    if pair and chosen not in values:  # event=1 for a column of True and False, and the like
        chosen = next((pair[other.index(chosen)] for other in _PAIRS if chosen in other), chosen)
    if chosen not in values:
        raise DataError(
            f"The event {event!r} is not a value of {name!r}, which has {shown[0]} and {shown[1]}."
        )
    outcomes = np.array([*(key == chosen for key in keys), np.nan], dtype=np.float64)
    return outcomes.take(labels.codes), values[chosen]


def binomial_counts(call: Node, table: Table) -> tuple[Floats, Floats]:
    """Successes and trials from `cbind(successes, failures)`."""
    counts = []
    for node, role in zip(call.args, ("successes", "failures"), strict=True):
        values = table.numbers(node)
        whole = np.rint(values)  # a proportion times a total is whole only to rounding
        wrong = (whole < 0) | (np.abs(values - whole) > 1e-6)
        if wrong.any():
            row = wrong.argmax()
            above = role == "failures" and whole[row] < 0
            raise DataError(
                f"The count of {role}, {node.name}, is {values[row]:g} in row {table.row(row)}. "
                + ("The successes exceed the trials." if above else "Counts are whole, from 0 up.")
            )
        counts.append(whole)
    return counts[0], counts[0] + counts[1]


def require_both_outcomes(call: Node, successes: Floats, trials: Floats) -> None:
    if not successes.any() or np.array_equal(successes, trials):
        raise DataError(
            f"The response {call.text} is constant: it has no "
            f"{'failures' if successes.any() else 'successes'}. A model needs both outcomes."
        )


def _key(text: str) -> str:
    try:
        return label_text(float(text))
    except ValueError:
        return text.casefold()
