"""The left of `~`: how a response is written, and its successes out of trials."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats
from limen.data.columns import Use, without_markers
from limen.data.labels import Labels, Levels, label_text, match, read_labels, texts
from limen.data.spelling import listing
from limen.errors import DataError, LimitError, suggestion, warn
from limen.formula.evaluate import Evaluator
from limen.formula.syntax import Node, spell_column

# (no, yes)
_PAIRS = [("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y")]
RESPONSE_CALLS = ("cbind", "ordered", "mvbind")
MOST_CATEGORIES = 100  # more is a measurement, and each threshold is a column of the design
_COUNT_SLACK = 1e-6  # a computed count is whole only to rounding
_PROPORTION_SLACK = 1e-3  # in successes: R's, which allows for proportions printed to a file


class Response(NamedTuple):
    successes: Floats  # NaN if the response was not read
    trials: Floats
    event: str | None = None  # of a yes/no response, as the data spell it


def response_parts(node: Node) -> tuple[list[Node], Use]:
    """The expressions that a response is made of, and how their columns are read."""
    if node.calls("mvbind"):
        return [response_parts(arg.bare)[0][0] for arg in node.args], "label"
    if node.calls("cbind"):
        if len(node.args) != 2:
            raise node.error("cbind() takes two counts: cbind(successes, failures).")
        return list(node.args), "number"
    if node.calls("ordered"):
        node.options(("levels",))
        return node.positional[:1], "label"
    if node.joins("+", "-", "*", "/", "|") and not node.joins("/"):
        raise node.error(
            "The response is one yes/no column, cbind(successes, failures), or successes / trials."
        )
    return [node], "label"


def outcome_name(node: Node) -> str:
    """What one outcome of `mvbind()` is called."""
    return (node.positional[0] if node.calls("ordered") else node).name


def is_proportion(node: Node, evaluator: Evaluator | None, event: object) -> bool:
    """Whether `weights=` are trials: the response is `k / n`, or has values between 0 and 1."""
    if (node.args[0].bare if node.calls("I") else node).joins("/"):
        return True
    if evaluator is None or event is not None or node.calls(*RESPONSE_CALLS) or node.is_condition:
        return False
    values = _numbers(evaluator.labels(node).levels)
    return bool(((values >= 0) & (values <= 1)).all() and (values % 1).any())


def read_response(
    node: Node, evaluator: Evaluator, event: object, trials: Floats | None
) -> Response:
    """A response in any of its forms. `trials` come with a proportion."""
    if node.calls("ordered"):
        if event is not None:
            raise DataError(f"event= is for a yes/no response, but {node.text} has an order.")
        return Response(_ordered_outcomes(node, evaluator), np.ones(evaluator.n_rows))
    if trials is None and not node.calls("cbind"):
        successes, spelt = _binary_outcomes(evaluator.labels(node), node.name, event)
        return Response(successes, np.ones(evaluator.n_rows), spelt)
    if event is not None:
        raise DataError(f"event= is for a yes/no response, but {node.text} counts the events.")
    if trials is None:
        successes, failures = (
            _count(evaluator.numbers(arg), role, arg.name, evaluator)
            for arg, role in zip(node.args, ("successes", "failures"), strict=True)
        )
        trials = successes + failures
    else:
        labels, trials = evaluator.labels(node), _count(trials, "trials", "weights=", evaluator)
        exact = _numbers(labels.levels)[labels.codes] * trials
        name = f"{node.name} times weights="
        successes = _count(exact, "successes", name, evaluator, _PROPORTION_SLACK)
        _count(trials - successes, "failures", f"weights= less {name}", evaluator)
    if not successes.any() or np.array_equal(successes, trials):
        raise DataError(
            f"The response {node.text} is constant: it has no "
            f"{'failures' if successes.any() else 'successes'}. A model needs both outcomes."
        )
    return Response(successes, trials)


def code_binary(values: Any, name: str, event: object = None) -> tuple[Floats, str]:
    """Code a yes/no column as 0 and 1, with NaN where it is missing, and name the event.

    Examples
    --------
    >>> code_binary(["No", "yes", None, "NO"], "wheeze")
    (array([ 0.,  1., nan,  0.]), 'yes')
    >>> code_binary([1, 2, 2], "status", event="2")
    (array([0., 1., 1.]), '2')
    """
    return _binary_outcomes(without_markers(read_labels(name, pd.Series(values))), name, event)


def _binary_outcomes(labels: Labels, name: str, event: object) -> tuple[Floats, str]:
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
            f"{counts[rarest]:,} of the rows). For grades or ratings, write "
            f"ordered({spell_column(name)}); for counts, cbind(successes, failures); "
            "for a proportion, give its trials as weights=."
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


def listed_categories(call: Node) -> Levels:
    """Those that `ordered(y, levels=[...])` lists."""
    listed = call.options(("levels",)).get("levels")
    if listed is None or not isinstance(listed.literal(), list):
        raise (listed or call).error(
            f"List the categories from the lowest up: ordered({call.args[0].text}, levels=[...])."
        )
    categories = [label_text(level) for level in listed.literal()]
    if len(set(categories)) < max(len(categories), 2):
        raise listed.error("levels= takes two or more categories, each once.")
    whole = all(type(level) is int for level in listed.literal())
    return np.array(listed.literal()) if whole else np.array(categories, dtype=object)


def _ordered_outcomes(call: Node, evaluator: Evaluator) -> Floats:
    """Each row's category, from 0. The categories are learnt as the levels of the call."""
    labels, name = evaluator.labels(subject := call.positional[0]), subject.name
    present = labels.levels
    stated = evaluator.declared.get(subject.bare.value, present)
    stated = without_markers(Labels(np.empty(0, dtype=np.int64), stated)).levels
    if call.options(("levels",)):
        stated = listed_categories(call)
    elif subject.bare.value not in evaluator.ordered:
        if not np.isnan(numbers := _numbers(stated)).any():
            stated = stated[np.argsort(numbers)]
        elif {_key(text) for text in texts(present)} not in map(set, _PAIRS) or len(present) > 2:
            raise DataError(
                f"The categories of {name!r} have no stated order. List them from the lowest up, "
                f"as in ordered({subject.text}, levels={texts(present)[:8]}) but in their own "
                "order, or make the column an ordered categorical."
            )
        else:  # in every such pair, the no sorts first
            stated = present[np.argsort([_key(text) for text in texts(present)])]
    rank = match(present, stated)
    for unlisted in np.flatnonzero(rank < 0):
        text = texts(present)[unlisted]
        raise DataError(
            f"levels= leaves out {text!r}, which {name!r} has in row "
            f"{evaluator.row((labels.codes == unlisted).argmax())}. "
            + suggestion(text, texts(stated))
        )
    if not 2 <= len(present) <= MOST_CATEGORIES:
        raise (DataError if len(present) < 2 else LimitError)(
            f"The response {name!r} has {len(present):,} distinct value{'s' * (len(present) > 1)} "
            f"in the rows used; an ordered outcome needs from 2 to {MOST_CATEGORIES}."
        )
    if empty := [repr(text) for i, text in enumerate(texts(stated)) if i not in rank]:
        warn(f"No row used has {name} = {listing(empty)}, so that category is dropped.")
    evaluator.learned.levels[call.text] = present[np.argsort(rank)]
    return np.argsort(np.argsort(rank)).astype(np.float64)[labels.codes]


def _count(
    values: Floats, role: str, name: str, evaluator: Evaluator, slack: float = _COUNT_SLACK
) -> Floats:
    whole = np.rint(values)
    wrong = ~((whole >= 0) & (np.abs(values - whole) <= slack))
    if wrong.any():
        row = wrong.argmax()
        above = role == "failures" and whole[row] < 0
        raise DataError(
            f"The count of {role}, {name}, is {values[row]:g} in row {evaluator.row(row)}. "
            + ("The successes exceed the trials." if above else "Counts are whole, from 0 up.")
        )
    return whole


def _numbers(levels: Any) -> Floats:
    return np.asarray(pd.to_numeric(levels, errors="coerce"), dtype=np.float64)


def _key(text: str) -> str:
    try:
        return label_text(float(text))
    except ValueError:
        return text.casefold()
