"""Number the groups of a random term, and find them again in new data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Ints
from limen.data.labels import Labels, Levels, match, number_distinct, require_unlike, texts
from limen.data.sample import UNKNOWN_GROUP
from limen.formula.algebra import Term
from limen.formula.evaluate import Table
from limen.formula.random_terms import group_column


@dataclass(frozen=True)
class Groups:
    """The training groups of one term."""

    levels: tuple[Levels, ...]  # of each grouping column
    members: Ints | None = None  # (columns, groups) positions in `levels`, if several columns
    unlabelled: int = 0  # how many there were, if their labels were not kept

    def __len__(self) -> int:
        if self.unlabelled:
            return self.unlabelled
        if self.members is not None:
            return self.members.shape[1]
        return len(self.levels[0]) if self.levels else 1

    def labels(self) -> tuple[str, ...]:
        if self.members is None:
            return tuple(texts(self.levels[0])) if self.levels else ("",)
        columns = [texts(v[codes]) for v, codes in zip(self.levels, self.members, strict=True)]
        return tuple(map(":".join, zip(*columns, strict=True)))

    def find(self, group: Term, table: Table) -> Ints:
        """Codes for new rows: training groups keep theirs, and each unseen one gets the next."""
        codes = []
        for node, known in zip(group, self.levels, strict=True):
            column = group_column(node)
            labels = table.labels(column)
            position = match(labels.levels, known)
            declared = labels.declared or node.kind == "call"
            require_unlike(column.value, labels.levels[position < 0], known, declared=declared)
            codes.append(labels.recoded(_number_unseen(position, len(known) or len(self))))
        if self.members is None:
            return codes[0]
        complete = np.min(codes, axis=0) >= 0
        joint = _combine(
            [np.append(old, new[complete]) for old, new in zip(self.members, codes, strict=True)]
        )
        position = np.full(len(joint.levels), -1)
        labelled = self.members.shape[1]
        position[joint.codes[:labelled]] = np.arange(labelled)
        found = np.full(len(complete), UNKNOWN_GROUP)
        found[complete] = _number_unseen(position, len(self))[joint.codes[labelled:]]
        return found


def learn_groups(columns: list[Labels]) -> tuple[Groups, Ints]:
    """The groups that occur in complete columns without unused levels, and each row's code."""
    levels = tuple(labels.levels for labels in columns)
    if len(columns) == 1:
        return Groups(levels), columns[0].codes
    joint = _combine([labels.codes for labels in columns])
    members = np.empty((len(columns), len(joint.levels)), dtype=np.int64)
    for member, labels in zip(members, columns, strict=True):
        member[joint.codes] = labels.codes
    return Groups(levels, members), joint.codes


def _combine(columns: list[Ints]) -> Labels:
    joint = Labels(columns[0], np.empty(0))
    for codes in columns[1:]:  # renumbering at each step keeps the keys from overflowing
        joint = number_distinct(joint.codes * (codes.max(initial=0) + 1) + codes)
    return joint


def _number_unseen(positions: Ints, n_known: int) -> Ints:
    unseen = positions < 0
    return np.where(unseen, n_known + np.cumsum(unseen) - 1, positions)
