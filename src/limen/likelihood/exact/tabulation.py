"""Turn a block's weighted points into the tables of a posterior."""

from __future__ import annotations

import numpy as np

from limen.arrays import Floats, block_diagonal
from limen.likelihood.exact.blocks import Block
from limen.likelihood.hierarchy import Hierarchy
from limen.likelihood.problem import Problem
from limen.posterior import Atoms, Table


def tabulate(
    problem: Problem, hierarchy: Hierarchy, theta: Floats, block: Block, atoms: list[Atoms]
) -> list[Table]:
    """One table for each level, from the outermost in."""
    outer, tables = hierarchy.outer, []
    for d, points in enumerate(atoms):
        innermost = d == len(outer)
        terms = outer + hierarchy.leaf * (1 + hierarchy.serial) if innermost else outer[: d + 1]
        row = block.first_rows(len(block.cuts) - 1 if innermost else d)
        lineage = np.column_stack([problem.nodes(t).of_row[row] for t in terms])
        if innermost and hierarchy.serial:  # the second copy of a series is at the next time
            groups, node = problem.nodes(terms[-1]).rows.codes, lineage[:, -1]
            following = (node + 1 < len(groups)) & (
                groups.take(node + 1, mode="clip") == groups[node]
            )
            lineage[:, -1] = np.where(following, node + 1, -1)
        root = block_diagonal([problem.charts[t].root(theta) for t in terms])
        tables.append(Table.of(terms, lineage, points, root))
    return tables
