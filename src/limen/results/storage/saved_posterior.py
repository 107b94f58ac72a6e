"""A posterior as arrays, and back with every index checked: the kernels check none."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from limen._numerics.arrays import Floats, distinct
from limen.errors import require_valid
from limen.formula import TermRows
from limen.model.structure import Structure
from limen.posterior import GaussianPosterior, MixturePosterior, Posterior, Table
from limen.results.storage.archive import Archive
from limen.terms import Grouped, Serial, Spatial

_TABLE = ("lineage", "starts", "weight", "mean", "covariance")
_GAUSSIAN = ("index", "loading", "precision", "mean")


def pack_posterior(posterior: Posterior, arrays: dict[str, NDArray]) -> dict[str, Any]:
    """Add the posterior's arrays, and return its entry in the manifest."""
    for t, nodes in enumerate(posterior.nodes):
        arrays[f"nodes/{t}/codes"], arrays[f"nodes/{t}/values"] = nodes.codes, nodes.values
    if isinstance(posterior, GaussianPosterior):
        arrays.update({f"posterior/{name}": getattr(posterior, name) for name in _GAUSSIAN})
        return {"kind": "gaussian"}
    if isinstance(posterior, MixturePosterior):
        for level, table in enumerate(posterior.tables):
            arrays.update({f"posterior/{level}/{name}": getattr(table, name) for name in _TABLE})
        return {"kind": "mixture", "levels": [list(map(int, t.terms)) for t in posterior.tables]}
    return {"kind": "empty"}


def unpack_posterior(
    entry: dict[str, Any], archive: Archive, structure: Structure, parameters: Floats
) -> Posterior:
    """The inverse of `pack_posterior`."""
    terms = structure.terms
    require_valid(
        entry["kind"] in (("gaussian", "mixture") if terms else ("empty",)), "the posterior"
    )
    values = tuple(parameters[span] for span in structure.spans)
    nodes = tuple(_nodes(archive, structure, t) for t in range(len(terms)))
    if not terms:
        return Posterior((), (), ())
    if entry["kind"] == "gaussian":
        widths = [len(term.effects) for term in terms]
        size = sum(len(rows.codes) * q for rows, q in zip(nodes, widths, strict=True))
        index = archive.indices("posterior/index", size, None, sum(widths))
        first = 0
        for rows, q, own in zip(nodes, widths, np.split(index, np.cumsum(widths), 1), strict=False):
            node = (own[:, :1] - first) // q  # each site has all effects of one node of each term
            inside = len(node) and node.min() >= 0 and node.max() < len(rows.codes)
            require_valid(
                inside and (own == first + node * q + np.arange(q)).all(), "posterior/index"
            )
            first += len(rows.codes) * q
        loading = archive.floats("posterior/loading", *index.shape)
        precision = archive.floats("posterior/precision", len(index))
        mean = archive.floats("posterior/mean", size)
        return GaussianPosterior(terms, values, nodes, index, loading, precision, mean)
    tables: list[Table] = []
    for level, listed in enumerate(entry["levels"]):
        known = all(type(t) is int and 0 <= t < len(terms) for t in listed)
        above = tables[-1].terms if tables else ()
        require_valid(known and tuple(listed[: len(above)]) == above, "the posterior's levels")
        own = listed[len(above) :]
        once = own[:1] * 2 if own and isinstance(terms[own[0]], Serial) else dict.fromkeys(own)
        require_valid(
            own and own == list(once) and not set(own) & set(above), "the posterior's levels"
        )
        tables.append(_table(archive, f"posterior/{level}", listed, own, structure, nodes))
    covered = set(tables[-1].terms) == set(range(len(terms)))
    require_valid(covered and not any(isinstance(term, Spatial) for term in terms), "the posterior")
    return MixturePosterior(terms, values, nodes, tuple(tables))


def _nodes(archive: Archive, structure: Structure, t: int) -> TermRows:
    term = structure.terms[t]
    codes = archive.indices(f"nodes/{t}/codes", structure.schema.n_levels(t), None)
    width = 0 if isinstance(term, Grouped) else len(term.spec.effects)
    values = archive.floats(f"nodes/{t}/values", len(codes), width)
    require_valid(len(codes), f"nodes/{t}")
    first, rank = distinct(codes, *values.T)
    ordered = isinstance(term, Spatial) or (np.diff(rank) == 1).all()
    require_valid(len(first) == len(codes) and ordered, f"the order of nodes/{t}")
    return TermRows(codes, values)


def _table(
    archive: Archive,
    folder: str,
    listed: list[int],
    own: list[int],
    structure: Structure,
    nodes: tuple[TermRows, ...],
) -> Table:
    sizes = [len(nodes[t].codes) for t in listed]
    n, width = sizes[-1], sum(len(structure.terms[t].effects) for t in listed)
    lineage = archive.indices(f"{folder}/lineage", max(sizes), n, len(listed), low=-1)
    for slot, (t, column) in enumerate(zip(listed, lineage.T, strict=True)):
        following = slot != listed.index(t)  # a series' next time, where -1 is none
        require_valid(
            column.max() < sizes[slot] and column.min() >= -following, f"{folder}/lineage"
        )
        if t in own and not following:
            require_valid(
                np.array_equal(np.sort(column), np.arange(sizes[slot])), f"{folder}/lineage"
            )
    weight = archive.floats(f"{folder}/weight", None, low=0.0)
    starts = archive.indices(f"{folder}/starts", len(weight) + 1, n + 1)
    whole = starts[0] == 0 and starts[-1] == len(weight) and (np.diff(starts) > 0).all()
    require_valid(whole, f"{folder}/starts")
    require_valid(np.allclose(np.add.reduceat(weight, starts[:-1]), 1.0), f"{folder}/weight")
    mean = archive.floats(f"{folder}/mean", len(weight), width)
    covariance = archive.floats(f"{folder}/covariance", n, width, width)
    return Table(tuple(listed), lineage, starts, weight, mean, covariance)
