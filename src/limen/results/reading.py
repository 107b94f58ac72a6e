"""From a formula and a frame or file to a design."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from limen.formula import Design, Sample, build_design, resolve_formula
from limen.io import read_table


def read_design(formula: str, data: Any, **arguments: Any) -> Design:
    """Read the columns that a formula needs, and apply it. Arguments are `build_design`'s."""
    parsed = resolve_formula(formula)
    named = [arguments.get(key) for key in ("weights", "cluster_weights")]
    columns = [*parsed.columns, *(name for name in named if isinstance(name, str))]
    table = read_table(data, columns=columns, labels=parsed.label_columns)
    return build_design(formula, table, **arguments)


def source_paths(data: Any) -> tuple[str, ...]:
    """The data's file, if they came from one."""
    is_path = isinstance(data, str | os.PathLike)
    return (os.path.abspath(os.path.expanduser(data)),) if is_path else ()


def count_observations(sample: Sample) -> int:
    """Rows, each counted as often as its frequency weights say."""
    copies = np.ones(1)
    for weights in (sample.weights, sample.cluster_weights):
        copies = copies if weights is None or sample.sampling else copies * weights
    return round(float(copies.mean()) * len(sample))
