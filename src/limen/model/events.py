"""The events that a model gives probabilities for. Analyses take each of them in turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from limen.errors import LimenError
from limen.model.specification import Model


@dataclass(frozen=True, eq=False)
class Event:
    """That the liability is `above` one threshold and `below` the next; None leaves a side open.

    `labels` are the columns that name it in a table. A yes/no model's one event needs none.
    """

    above: int | None = 0
    below: int | None = None
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def threshold(self) -> int:
        """The lower of its thresholds."""
        return (self.below or 0) if self.above is None else self.above

    @property
    def is_between(self) -> bool:
        return self.above is not None and self.below is not None


YES = Event()


def events(model: Model, cumulative: bool = False) -> list[Event]:
    """Each category of an ordered outcome or, if `cumulative`, exceeding each but the last."""
    if not isinstance(cumulative, bool | np.bool_):
        raise LimenError(f"cumulative is {cumulative!r:.60}; give True or False.")
    model.schema.require_one_outcome()
    labels = [{"category": value} for value in model.schema.categories]
    if not labels:
        return [YES]
    cuts = [None, *range(len(labels) - 1), None]
    if cumulative:
        return [Event(k, None, own) for k, own in enumerate(labels[:-1])]
    return [Event(cuts[k], cuts[k + 1], own) for k, own in enumerate(labels)]
