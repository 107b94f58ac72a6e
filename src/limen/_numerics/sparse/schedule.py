"""Cut the work on supernodes into stages of chunks that threads can share."""

import itertools
from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints, runs, starts_of

_GRAIN = 2500  # products of two tiles that repay waking a thread
_CHUNKS = 24  # about the most chunks in a stage
_NARROWEST = 8  # columns in a task; no fewer than a supernode's own, which cannot be split


class Schedule(NamedTuple):
    """Rows of (supernode, first column, end), and each stage's bounds for `map_chunks`."""

    tasks: Ints
    stages: list[list[int]]


def schedule(start: Ints, stop: Ints, cost: Floats, stage: Ints) -> Schedule:
    """Order ranges of columns by stage: every supernode's own range, then every one's rest."""
    order = np.argsort(stage, kind="stable")
    order = order[stop[order] > start[order]]
    node, start, width, cost = order % (len(stage) // 2), start[order], stop[order], cost[order]
    width = width - start
    if cost.sum() < 2 * _GRAIN:
        return Schedule(np.stack([node, start, start + width], axis=1), [[0, len(node)]])
    stage = np.unique(stage[order], return_inverse=True)[1]
    grain = np.maximum(np.bincount(stage, cost) / _CHUNKS, _GRAIN)
    pieces = np.clip(cost // grain[stage], 1, np.maximum(width // _NARROWEST, 1)).astype(np.int64)
    whole, piece = np.arange(len(node)).repeat(pieces), runs(np.zeros_like(pieces), pieces)
    low, high = (start[whole] + width[whole] * (piece + end) // pieces[whole] for end in (0, 1))
    spent = np.concatenate([[0], np.cumsum((cost / pieces)[whole])])
    stages: list[list[int]] = []
    for size, (a, b) in zip(
        grain, itertools.pairwise(starts_of(np.bincount(stage[whole])).tolist()), strict=True
    ):
        cuts = np.searchsorted(spent, np.arange(spent[a] + size / 2, spent[b] - size, size))
        bounds = sorted({a, *cuts.tolist(), b})
        if len(bounds) == 2 and stages and len(stages[-1]) == 2:
            stages[-1][1] = b  # one thread runs both in a single call
        else:
            stages.append(bounds)
    return Schedule(np.stack([node[whole], low, high], axis=1), stages)
