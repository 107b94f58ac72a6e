"""The posterior of a hierarchy, which keeps the skewed shape that quadrature found."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics import memory
from limen._numerics.arrays import Floats, Ints
from limen._numerics.threads import thread_count
from limen.posterior.interface import Posterior
from limen.posterior.level_posterior import LevelPosterior
from limen.terms.base import Interpolation

_COMPONENTS = 1 << 17  # about as many as stay in the cache
_BYTES = 500  # allowed for each component on each thread, of which predicting takes about a third
_LEAST_ROWS = 32  # fewer would not repay the overhead of a call


@dataclass(frozen=True, eq=False)
class MixturePosterior(Posterior):
    """One table for each level, from the outermost in."""

    tables: tuple[LevelPosterior, ...]

    @property
    def rows_at_once(self) -> int:
        components = max((len(t.weight) / len(t.lineage) for t in self.tables), default=1)
        room = memory.allowance() / (_BYTES * thread_count())
        return max(int(min(_COMPONENTS, room) / components), _LEAST_ROWS)

    def means(self, t: int) -> Floats:
        return self._moments(t)[0]

    def variances(self, t: int) -> Floats:
        return self._moments(t)[1]

    def _slots(self, table: LevelPosterior) -> list[slice]:
        ends = np.cumsum([len(self.terms[t].effects) for t in table.terms]).tolist()
        return list(map(slice, [0, *ends], ends))

    def _moments(self, t: int) -> tuple[Floats, Floats]:
        if not self.terms[t].effects:
            return (np.empty((len(self.nodes[t].codes), 0)),) * 2
        table = next(table for table in self.tables if t in table.terms)
        slot = table.terms.index(t)
        order = table.units[slot]
        mean, variance = table.moments(self._slots(table)[slot])
        return mean[order], variance[order]

    def _combine(
        self, links: dict[int, Interpolation], designs: dict[int, Floats]
    ) -> tuple[Ints, Floats, Floats, Floats]:
        # Each row takes its shape from the innermost table that knows it. Effects left over, as
        # when new data put a known group under another parent, add their mean and variance.
        n = len(next(iter(designs.values())))
        pending = {t: link.sparse_rows.weight.copy() for t, link in links.items()}
        shaped, extra_mean, extra_variance = np.zeros(n, dtype=bool), np.zeros(n), np.zeros(n)
        chosen = []
        for level, table in reversed(list(enumerate(self.tables))):
            above = self.tables[level - 1].terms if level else ()
            for t in dict.fromkeys(t for t in table.terms if t in links and t not in above):
                rows = np.flatnonzero(pending[t].any(axis=1))
                unit = table.units[table.terms.index(t)][links[t].sparse_rows.index[rows, 0]]
                loading = np.zeros((len(rows), table.mean.shape[1]))
                for s, nodes, slot in zip(
                    table.terms, table.lineage[unit].T, self._slots(table), strict=True
                ):
                    if s in links:
                        taken = pending[s][rows] * (
                            links[s].sparse_rows.index[rows] == nodes[:, None]
                        )
                        pending[s][rows] -= taken
                        loading[:, slot] = designs[s][rows] * taken.sum(axis=1, keepdims=True)
                later = shaped[rows]
                chosen.append((table, rows[~later], unit[~later], loading[~later]))
                sizes, weight, mean, variance = table.project(unit[later], loading[later])
                row = rows[later].repeat(sizes)
                centre = np.bincount(row, weight * mean, n)
                extra_mean += centre
                extra_variance += np.bincount(row, weight * (mean - centre[row]) ** 2, n)
                extra_variance[rows[later]] += variance
                shaped[rows] = True
        rest = np.flatnonzero(~shaped)
        parts = [(rest, np.ones(len(rest)), np.zeros(len(rest)), np.zeros(len(rest)))]
        for table, rows, unit, loading in chosen:
            sizes, weight, mean, variance = table.project(unit, loading)
            mean += extra_mean[rows].repeat(sizes)
            variance += extra_variance[rows]
            parts.append((rows.repeat(sizes), weight, mean, variance.repeat(sizes)))
        row, weight, mean, variance = map(np.concatenate, zip(*parts, strict=True))
        return row, weight, mean, variance
