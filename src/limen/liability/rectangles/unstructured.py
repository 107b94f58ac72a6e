"""The likelihood of rectangles under any correlation matrices.

Up to four dimensions, derivatives are probabilities on the rectangle's faces. Above, the gradient
is that of the lattice estimate itself, and the Hessian comes from moments at the same points
(Louis 1982, Journal of the Royal Statistical Society B 44).
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from limen._numerics.arrays import Floats, Ints
from limen._numerics.lanes import WIDTH
from limen._numerics.special import LOG_SQRT_2PI
from limen._numerics.threads import even_chunks, map_chunks
from limen.liability.rectangles import EXACT_DIMENSION, lattice, quadrature
from limen.liability.rectangles.likelihood import Likelihood

_TOLERANCE = 1e-7  # on a cautious estimate of each relative error, at precision 0
_COPIES = 2  # of the lattice for each unit: the fewest that show an error
_CHUNK = 2**19  # numbers in a chunk's largest array

# Each unit's log probability, error, and gradient in lower limits, upper limits and pairs. Then its
# Hessian, in some of the limits and the pairs, and which limits those are.
_Units = tuple[Floats, Floats, Floats, Floats, Ints]
_Edges = tuple[tuple[int, int], ...]  # sorted pairs of a variable and one of its two ends


class Plan(NamedTuple):
    """The choices that stay fixed between evaluations, so that the likelihood is smooth."""

    precision: int
    order: Ints | None = None
    tilt: Floats | None = None


def plan(lower: Floats, upper: Floats, correlation: Floats, precision: int = 0) -> Plan:
    """Suit the integration to these rectangles.

    Each step of `precision` doubles the points. The least, -1, suits a fit's first steps.
    """
    d = lower.shape[1]
    if d <= EXACT_DIMENSION:
        return Plan(precision)
    r = np.broadcast_to(correlation, (len(lower), d, d))
    parts = map_chunks(
        lambda i, j: lattice.arrange(lower[i:j], upper[i:j], r[i:j])[::2],
        even_chunks(len(lower), 512),
    )
    return Plan(precision, *map(np.concatenate, zip(*parts, strict=True)))


def likelihood(
    lower: Floats,
    upper: Floats,
    correlation: Floats,
    d_lower: Floats,
    d_upper: Floats,
    weights: Floats,
    fixed: Plan,
    d_correlation: Floats | None = None,
) -> Likelihood:
    """The likelihood of `lower < Z <= upper`, for `n` units of `d` outcomes.

    `correlation` is positive definite, and `(d, d)` or `(n, d, d)`. A missing outcome has two
    infinite limits. `d_lower` and `d_upper`, `(n, d, p)`, are the limits' Jacobians. The other
    parameters are the correlations in the order of `triu_indices(d, 1)`, unless `d_correlation`,
    `(pairs, k)` or `(n, pairs, k)`, is their Jacobian in `k` others. If that map is curved, the
    caller adds its second derivatives times `by_correlation` to the Hessian.
    """
    n, d = lower.shape
    r, width = correlation.reshape(-1, d, d), 2 * d + math.comb(d, 2)
    size = lattice.SIZES[min(1 + fixed.precision, len(lattice.SIZES) - 1)]
    shift = lattice.shifts(n, _COPIES, d) if fixed.order is not None else np.empty(0)

    def work(start: int, stop: int) -> tuple[Floats, ...]:
        at = slice(start, stop)
        rectangles = lower[at], upper[at], r[at] if len(r) > 1 else r
        with np.errstate(all="ignore"):
            if fixed.order is None or fixed.tilt is None:
                found = _from_faces(*rectangles, max(_TOLERANCE / 4**fixed.precision, 1e-10))
            else:
                found = _from_lattice(*rectangles, fixed.order[at], fixed.tilt[at], shift[at], size)
            log_p, error, gradient, second, columns = found
            second *= weights[at, None, None]
            design = np.concatenate([d_lower[at], d_upper[at]], axis=1)
            linear, e = np.einsum("ne,nek->nk", gradient[:, : 2 * d], design), columns.shape[1]
            design = design[np.arange(stop - start)[:, None], columns]
            by_pair, cross, pairs = gradient[:, 2 * d :], second[:, :e, e:], second[:, e:, e:]
            if d_correlation is not None:
                own = d_correlation[at] if d_correlation.ndim == 3 else d_correlation
                by_pair, cross = (by_pair[:, None] @ own)[:, 0], cross @ own
                pairs = own.swapaxes(-1, -2) @ pairs @ own
            limits = np.tensordot(design, second[:, :e, :e] @ design, ([0, 1], [0, 1]))
            cross = np.tensordot(design, cross, ([0, 1], [0, 1]))
            scores = np.hstack([linear, by_pair])
        return log_p, error, gradient, scores, np.block([[limits, cross], [cross.T, pairs.sum(0)]])

    step = 1024 if fixed.order is None else max(_CHUNK // (width * _COPIES * size), 1)

    # A task sums the Hessians of several chunks, so that few are held at once.
    def task(start: int, stop: int) -> tuple[Floats, ...]:
        parts = [work(i, min(i + step, stop)) for i in range(start, stop, step)]
        return _joined(parts)

    tasks = map_chunks(task, even_chunks(n, max(step, 32)))
    log_p, error, gradient, scores, hessian = _joined(tasks)
    by_lower, by_upper, by_correlation = np.split(gradient, [d, 2 * d], axis=1)
    return Likelihood(log_p, error, by_lower, by_upper, by_correlation, scores, hessian)


def _joined(parts: list[tuple[Floats, ...]]) -> tuple[Floats, ...]:
    *rows, hessians = zip(*parts, strict=True)
    return *map(np.concatenate, rows), np.sum(hessians, axis=0)


def _from_faces(lower: Floats, upper: Floats, r: Floats, tolerance: float) -> _Units:
    n, d = lower.shape
    # End 0 is a finite limit, and end 1 the lower limit where both are. A sign of 0 marks none.
    has_lower, has_upper = np.isfinite(lower).T, np.isfinite(upper).T
    sign = np.array([np.where(has_upper, 1.0, -1.0 * has_lower), -1.0 * (has_lower & has_upper)])
    limit = np.where(sign != 0, [np.where(has_upper, upper.T, lower.T), lower.T], 0.0)
    ends = [[(i, 0), (i, 1)] if sign[1, i].any() else [(i, 0)] for i in range(d)]
    regular = bool(quadrature.is_regular(r).all())
    value, error = quadrature.rectangle(lower, upper, r, tolerance, regular)

    @functools.cache
    def regression(
        given: tuple[int, ...],
    ) -> tuple[list[int], Floats, Floats, Floats, Floats, Floats]:
        rest, rows = [k for k in range(d) if k not in given], r[:, given]
        inverse = np.asarray(np.linalg.inv(rows[:, :, given]), dtype=np.float64)
        slope = inverse @ rows[:, :, rest]
        left = r[:, rest][:, :, rest] - rows[:, :, rest].transpose(0, 2, 1) @ slope
        sd = np.sqrt(np.einsum("nii->ni", left))
        constant = 0.5 * np.linalg.slogdet(inverse)[1] - len(given) * LOG_SQRT_2PI
        return (
            rest,
            inverse,
            slope,
            sd,
            np.clip(left / sd[:, None] / sd[..., None], -1, 1),
            constant,
        )

    @functools.cache
    def on_face(face: _Edges) -> tuple[Floats, Floats]:
        """The derivative in each of a face's limits once, over P; and its log density's slopes."""
        variables, sides = map(list, zip(*face, strict=True))
        rest, inverse, slope, sd, left, constant = regression(tuple(variables))
        z = limit[sides, variables].T
        pull, mean = _times(z, inverse), _times(z, slope)
        out = sign[sides, variables].prod(axis=0) / value
        out *= np.exp(constant - 0.5 * np.einsum("ni,ni->n", pull, z))
        if rest and len(at := np.flatnonzero(out)):
            low, high = (((edge[:, rest] - mean) / sd)[at] for edge in (lower, upper))
            own = left[at] if len(r) > 1 else left
            out[at] *= quadrature.rectangle(low, high, own, tolerance, regular)[0]
        return out, pull

    @functools.cache
    def derivative(edges: _Edges) -> Floats | float:
        """The derivative of P in these limits, over P."""
        face = tuple(sorted(set(edges)))
        variables = tuple(i for i, _ in face)
        if len(set(variables)) < len(face):
            return 0.0  # no point lies at both ends of an interval
        if face == edges:
            return on_face(face)[0]
        # Moving a face changes its density, and moves the other variables' conditional means.
        repeated = next(edge for edge in face if edges.count(edge) > 1)
        fewer, i = _without(edges, repeated), face.index(repeated)
        rest, inverse, slope, *_ = regression(variables)
        total = -on_face(face)[1][:, i] * derivative(fewer)
        for j, edge in enumerate(face):
            if times := fewer.count(edge) - 1:
                total -= times * inverse[:, i, j] * derivative(_without(fewer, edge))
        for k, other in enumerate(rest):
            for edge in ends[other]:
                total -= slope[:, i, k] * derivative(tuple(sorted((*fewer, edge))))
        return total

    # A correlation acts as a shift of each of its two variables (Plackett's identity).
    edges = list(itertools.chain(*ends))
    terms: list[list[_Edges]] = [[(edge,)] for edge in edges]
    terms += [list(itertools.product(*pair)) for pair in itertools.combinations(ends, 2)]
    first = np.array([sum(map(derivative, term)) for term in terms])
    hessian = np.empty((len(terms), len(terms), n))
    for i, j in itertools.combinations_with_replacement(range(len(terms)), 2):
        second = sum(derivative(tuple(sorted(a + b))) for a in terms[i] for b in terms[j])
        hessian[i, j] = hessian[j, i] = second - first[i] * first[j]
    for function in (regression, on_face, derivative):
        function.cache_clear()  # a recursive closure would keep its arrays until a collection
    columns = np.array([i + d * (has_upper[i] & (end == 0)) for i, end in edges])
    by_limit = np.zeros((n, 2 * d))
    for column, values in zip(columns, first, strict=False):
        by_limit[np.arange(n), column] += values
    gradient = np.hstack([by_limit, first[len(edges) :].T])
    return np.log(value), error / value, gradient, hessian.transpose(2, 0, 1).copy(), columns.T


def _without(edges: _Edges, edge: tuple[int, int]) -> _Edges:
    return edges[: edges.index(edge)] + edges[edges.index(edge) + 1 :]


def _times(rows: Floats, matrices: Floats) -> Floats:
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]


def _from_lattice(
    lower: Floats, upper: Floats, r: Floats, order: Ints, tilt: Floats, shift: Floats, size: int
) -> _Units:
    n, d = lower.shape
    units, back, (i, j) = np.arange(n)[:, None], np.argsort(order), np.triu_indices(d, 1)
    r = np.broadcast_to(r, (n, d, d))
    factor = np.asarray(
        np.linalg.cholesky(r[units[..., None], order[..., None], order[:, None]]), dtype=np.float64
    )
    logs, slopes = np.empty((n, _COPIES)), np.empty((n, _COPIES, d, d + 2))
    points = np.empty((n, d + 1, _COPIES * -(-size // WIDTH) * WIDTH))
    ordered = lower[units, order], upper[units, order], factor, tilt
    rule = lattice.generator(size), shift, size, lattice.workspace(d)
    lattice.integrate(*ordered, *rule, logs, points, slopes)
    log_sum = np.logaddexp.reduce(logs, axis=1)
    slopes = np.einsum("nc,nckj->nkj", np.exp(logs - log_sum[:, None]), slopes)
    # From the factor to the matrix (Murray 2016, Differentiation of the Cholesky decomposition).
    inner = np.tril(factor.transpose(0, 2, 1) @ slopes[..., :d]) * (1 - np.eye(d) / 2)
    whiten = np.asarray(np.linalg.inv(factor), dtype=np.float64).transpose(0, 2, 1)[units, back]
    by_matrix = whiten @ inner @ whiten.transpose(0, 2, 1)
    by_limit = slopes[units, back, d:].transpose(0, 2, 1).reshape(n, -1)
    gradient = np.hstack([by_limit, by_matrix[:, i, j] + by_matrix[:, j, i]])
    hessian = _louis(lower, upper, factor[units, back], whiten, points)
    error = logs.std(axis=1, ddof=1) / math.sqrt(_COPIES)
    return log_sum - math.log(_COPIES), error, gradient, hessian, np.arange(2 * d)[None]


def _louis(lower: Floats, upper: Floats, factor: Floats, whiten: Floats, points: Floats) -> Floats:
    """The mean Hessian of the log density plus the variance of its gradient.

    A point keeps its relative place in an interval as the limits move, so the domain is fixed.
    """
    n, d = lower.shape
    (i, j), k = np.triu_indices(d, 1), np.tile(np.arange(d), 2)
    weight = np.exp(points[:, d:] - points[:, d:].max(axis=2, keepdims=True))
    weight /= weight.sum(axis=2, keepdims=True)
    # Single precision halves the time, and its error is far below the lattice's.
    q = (whiten @ whiten.transpose(0, 2, 1)).astype(np.float32)
    u, root = (whiten @ points[:, :d]).astype(np.float32), np.sqrt(weight).astype(np.float32)
    root[root < 1e-12] = 0.0  # subnormal products are slow
    finite, inverse_width = np.isfinite(np.hstack([lower, upper])), 1 / (upper - lower)
    follows = finite[..., None] * np.ones_like(root)  # how far a point moves with each limit
    if inverse_width.any():
        place = (factor @ points[:, :d] - lower[..., None]) * inverse_width[..., None]
        np.copyto(follows, np.hstack([1 - place, place]), where=inverse_width[:, k, None] > 0)
    score = np.empty((n, 2 * d + len(i), weight.shape[2]), dtype=np.float32)
    follows *= root
    rooted = u * root
    score[:, : 2 * d] = -follows * u[:, k]
    for row, start in enumerate(2 * d + np.flatnonzero(j == i + 1)):
        np.multiply(
            rooted[:, row, None], u[:, row + 1 :], out=score[:, start : start + d - row - 1]
        )
    mean = score @ root.transpose(0, 2, 1)
    score -= mean * root
    hessian = score @ score.transpose(0, 2, 1)
    stretch = np.kron([[1, -1], [-1, 1]], np.eye(d)) * inverse_width[:, k, None] ** 2
    hessian[:, : 2 * d, : 2 * d] -= (
        q[:, k][:, :, k] * (follows @ follows.transpose(0, 2, 1)) + stretch
    )
    moment = follows @ rooted.transpose(0, 2, 1)
    cross = q[:, k[:, None], i] * moment[..., j] + q[:, k[:, None], j] * moment[..., i]
    hessian[:, : 2 * d, 2 * d :] += cross
    hessian[:, 2 * d :, : 2 * d] += cross.transpose(0, 2, 1)
    m = q / 2 - rooted @ rooted.transpose(0, 2, 1)
    half = q[:, i][..., i] * m[:, j][..., j] + q[:, i][..., j] * m[:, j][..., i]
    half += q[:, j][..., j] * m[:, i][..., i] + q[:, j][..., i] * m[:, i][..., j]
    hessian[:, 2 * d :, 2 * d :] += half
    seen = finite[:, :d] | finite[:, d:]  # a missing outcome's correlations add only noise
    matters = np.hstack([finite, seen[:, i] & seen[:, j]])
    return np.multiply(hessian, matters[..., None] & matters[:, None], dtype=np.float64)
