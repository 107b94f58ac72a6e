"""The integral over one normal effect that all the rows of a block share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from limen._numerics.arrays import Floats, Ints, members
from limen._numerics.special import LOG_SQRT_2PI
from limen.model.joint.blocks import Blocks, Chances

_STEPS = 16  # of the first trapezoid rule, which is then halved
_REACH = 8.0  # standard deviations that it first spans each way
_DROP = 21.0  # fall in the log integrand beyond which under 1e-9 is left
_AGREE = 1e-4  # between two rules; halving the step about squares the error
_MOST_MOVES, _MOST_HALVINGS = 12, 9
_ENTRIES = 2**17  # evaluated at once


def over_effect(
    given: Callable[[Blocks], Chances], blocks: Blocks, loading: Floats, k: int
) -> tuple[Chances, Floats]:
    """Average the chances `given` a standard normal effect, which moves each entry by `loading`.
    The derivatives in the loadings come second.

    The integrand is log-concave, so a coarse grid shows where its mass is, however far out.
    """
    n = len(blocks.sizes)

    def rule(todo: Ints, z: Floats) -> tuple[Floats, Chances]:
        """The log integrand at each block's nodes, and its sum, which carries the loadings'
        derivatives after the limits'."""
        logs, parts = [], []
        cuts = np.flatnonzero(np.diff(np.cumsum(blocks.sizes[todo]) * z.shape[1] // _ENTRIES)) + 1
        for chosen, nodes in zip(np.split(todo, cuts), np.split(z, cuts), strict=True):
            (own, at), group = blocks.take(chosen), np.arange(len(chosen)).repeat(z.shape[1])
            copies, entry = own.take(group)
            effect = nodes.ravel().repeat(copies.sizes)
            found = given(copies._replace(limits=copies.limits + loading[at][entry] * effect))
            found = found._replace(
                log=found.log - nodes.ravel() ** 2 / 2 - LOG_SQRT_2PI,
                by_limit=np.vstack([found.by_limit, found.by_limit.sum(axis=0) * effect]),
            )
            logs.append(found.log.reshape(nodes.shape))
            parts.append(found.summed(copies, group, entry, own))
        joined = (
            np.concatenate(x, axis=int(j == 2)) for j, x in enumerate(zip(*parts, strict=True))
        )
        return np.vstack(logs), Chances(*joined)

    sums = Chances.zeros(blocks, k)._replace(by_limit=np.zeros((3, len(loading))))
    low, step, todo = np.full(n, -_REACH), np.full(n, 2 * _REACH / _STEPS), np.arange(n)
    for move in range(_MOST_MOVES):
        logs, found = rule(todo, low[todo, None] + step[todo, None] * np.arange(_STEPS + 1))
        sums.put(todo, members(blocks.starts, todo)[0], found)
        live = logs >= logs.max(axis=1, keepdims=True) - _DROP
        first = np.where(live[:, 0], -_STEPS // 2, live.argmax(axis=1) - 1)
        last = _STEPS + np.where(live[:, -1], _STEPS // 2, 1 - live[:, ::-1].argmax(axis=1))
        moving = (live[:, 0] | live[:, -1] | (last - first < _STEPS / 2)) & (found.log > -np.inf)
        if move == _MOST_MOVES - 1 or not len(todo := todo[moving]):
            break
        low[todo] += first[moving] * step[todo]
        step[todo] *= (last - first)[moving] / _STEPS
    todo, change = np.flatnonzero(sums.log > -np.inf), np.zeros(n)
    for halving in range(_MOST_HALVINGS):
        if not len(todo):
            break
        z = low[todo, None] + step[todo, None] * (np.arange(_STEPS << halving) + 0.5)
        new, entry = rule(todo, z)[1], members(blocks.starts, todo)[0]
        total = np.logaddexp(sums.log[todo], new.log)
        share = np.exp(new.log - total)
        sums.log[todo], step[todo], change[todo] = total, step[todo] / 2, np.abs(2 * share - 1)
        sums.error[todo] += share * (new.error - sums.error[todo])
        sums.scores[todo] += share[:, None] * (new.scores - sums.scores[todo])
        by_entry = share.repeat(blocks.sizes[todo])
        sums.by_limit[:, entry] += by_entry * (new.by_limit - sums.by_limit[:, entry])
        todo = todo[change[todo] > np.maximum(_AGREE, sums.error[todo])]
    log, error = sums.log + np.log(step), sums.error + change**2
    return Chances(log, error, sums.by_limit[:2], sums.scores), sums.by_limit[2]
