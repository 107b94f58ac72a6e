"""Whether one model is a special case of another, and on which boundaries."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from limen._numerics.whitening import whiten
from limen.formula import parse_formula
from limen.results.fit import Fit
from limen.terms import Grouped, Serial

Atom = tuple[object, ...]  # one variance parameter: its kind, its grouping, and what else names it


@dataclass(frozen=True)
class Nesting:
    """What the larger model adds."""

    free: int  # parameters whose null value is inside their range
    bounded: int  # those whose null value is an end of it
    vanishing: bool  # whether a rho or range has no meaning under the null


def nesting(small: Fit, large: Fit) -> Nesting | None:
    """How `large` extends `small`, or None if it does not."""
    added = large.n_parameters - small.n_parameters
    if small.structure.distribution != large.structure.distribution:
        return None
    if added < 1 or small.link != large.link or not _spans(small, large):
        return None
    groups: list[tuple[frozenset[str], int]] = []
    inner, outer = _atoms(small, groups), _atoms(large, groups)
    extra = outer - inner
    bounded, shapes = (
        sum(atom[0] in kinds for atom in extra) for kinds in (["sd", "series", "field"], ["shape"])
    )
    for atom in inner - outer:
        # A series with a correlation of one is a random intercept: the bound is on rho instead.
        series = next((a for a in extra if a[:2] == ("series", atom[1])), None)
        if (atom[0], atom[2]) != ("sd", "Intercept") or series is None:
            return None
        shapes -= 1
    return Nesting(added - bounded, bounded, shapes > 0)


def _spans(small: Fit, large: Fit) -> bool:
    """Whether the larger model's fixed part can do all that the smaller one's can."""
    if small.design is None or large.design is None:
        offsets = [{node.name for node in parse_formula(f.formula).offsets} for f in (small, large)]
        inner, outer = (set(f.structure.schema.coefficient_names) for f in (small, large))
        return inner <= outer and offsets[0] == offsets[1]
    here, there = small.design.sample.rows, large.design.sample.rows
    basis = there.fixed @ whiten(there.fixed).basis
    wanted = np.column_stack([here.fixed, here.offset - there.offset])
    left = wanted - basis @ (basis.T @ wanted / len(basis))
    return bool((np.linalg.norm(left, axis=0) <= 1e-7 * np.linalg.norm(wanted, axis=0)).all())


def _atoms(fit: Fit, groups: list[tuple[frozenset[str], int]]) -> set[Atom]:
    atoms: set[Atom] = set()
    for t, term in enumerate(fit.structure.terms):
        spec = term.spec
        group = _number(frozenset(spec.group), fit.structure.schema.n_levels(t), groups)
        if isinstance(term, Grouped):
            atoms |= {("sd", group, effect) for effect in term.effects}
            pairs = combinations(sorted(term.effects), 2) if spec.correlated else ()
            atoms |= {("correlation", group, pair) for pair in pairs}
        else:
            name = group, frozenset(spec.effects), spec.nu, spec.lonlat
            atoms |= {("series" if isinstance(term, Serial) else "field", *name), ("shape", *name)}
    return atoms


def _number(columns: frozenset[str], levels: int, known: list[tuple[frozenset[str], int]]) -> int:
    """`a:b` is the same grouping as `b` if it has no more levels."""
    for number, (other, count) in enumerate(known):
        if count == levels and (columns <= other or other <= columns):
            return number
    known.append((columns, levels))
    return len(known) - 1
