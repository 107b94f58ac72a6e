"""Outcomes along a Markov process, by a forward and a backward pass over a grid."""

from __future__ import annotations

import numpy as np

from limen._numerics.arrays import Floats
from limen.families import Link
from limen.model.joint.blocks import EXACT, confined

_STEP = 0.6  # of the narrowest innovation's standard deviation, for errors near 1e-10
_REACHES = (8.0, 12.0, 20.0, 38.0)  # tried in turn, until the grid's ends have no mass
_MOST_NODES = 600  # on each side of zero
_ENTRIES = 2**21  # in the largest array


def over_series(link: Link, limits: Floats, sd: float, r: Floats) -> tuple[Floats, ...]:
    """For limits `(2, series, rows)` and correlations `r` between neighbours: log probabilities,
    their errors, and their derivatives in the limits, in `sd` and in `r`."""
    tied = np.abs(r) > 1 - 1e-12
    together = 1 + tied.sum(axis=1).max() / (1 + (~tied).sum(axis=1).min())
    innovation = np.sqrt(1 - r[~tied] ** 2).min(initial=1.0)
    wanted = min(_STEP * innovation, link.smoothness / max(sd, 1e-9) / together**0.5)
    for reach in _REACHES:
        count = min(int(reach / wanted) + 1, _MOST_NODES)
        z = np.linspace(-reach, reach, 2 * count + 1)
        size = max(_ENTRIES // (len(z) * max(limits.shape[2], len(z) * (r != r[0]).any())), 1)
        parts = [
            _passes(link, limits[:, i : i + size], sd, r[i : i + size], z)
            for i in range(0, len(r), size)
        ]
        log, edge, lower, upper, by_sd, by_r = map(np.concatenate, zip(*parts, strict=True))
        if edge.max() < EXACT / 100:
            break
    error = edge + EXACT ** min(wanted / (z[1] - z[0]), 1.0) ** 2
    return log, error, np.array([lower, upper]), by_sd, by_r


def _passes(link: Link, limits: Floats, sd: float, r: Floats, z: Floats) -> tuple[Floats, ...]:
    p, by_limit, _ = confined(link, limits[..., None] + sd * z)
    n, d = limits.shape[1:]

    def transition(t: int) -> tuple[Floats, Floats]:
        """From row `t` to the next, and its derivative. Series with one lag share theirs."""
        own = r[: 1 if (r[:, t] == r[0, t]).all() else n, t, None, None]
        variance = np.maximum(1 - own**2, 1e-12)
        e = (z - own * z[:, None]) / variance
        exponent = -(e**2) * variance / 2
        density = np.exp(exponent - exponent.max(axis=2, keepdims=True))
        density /= density.sum(axis=2, keepdims=True)
        score = e * z[:, None] - own * e**2
        return density, density * (score - (density * score).sum(axis=2, keepdims=True))

    ahead, mass, prior = np.empty(p.shape), np.empty((n, d)), np.exp(-(z**2) / 2)
    prior = prior / prior.sum()
    repeats = np.append(False, (r[:, 1:] == r[:, :-1]).all(axis=0))  # the lag before it
    for t in range(d):
        mass[:, t] = (prior * p[:, t]).sum(axis=1)
        ahead[:, t] = np.nan_to_num(prior * p[:, t] / mass[:, t, None])
        if t < d - 1:
            if not repeats[t]:
                step, slope = transition(t)
            prior = (ahead[:, t, None] @ step)[:, 0]
    behind, by_r = np.ones((n, len(z), 1)), np.empty(r.shape)
    for t in range(d - 2, -1, -1):
        if t < d - 2 and not repeats[t + 1]:
            step, slope = transition(t)
        behind = np.nan_to_num(behind * (p[:, t + 1] / mass[:, t + 1, None])[..., None])
        by_r[:, t] = (ahead[:, t, None] @ (slope @ behind))[:, 0, 0]
        behind = step @ behind
        ahead[:, t] *= behind[..., 0]
    by_limit *= ahead
    edge = ahead[..., [0, -1]].max(axis=(1, 2))
    return np.log(mass).sum(axis=1), edge, *by_limit.sum(axis=3), by_limit.sum((0, 2)) @ z, by_r
