"""Pedigrees, their relationship matrices and outcomes, which owe nothing to limen."""

import numpy as np
import pandas as pd
from scipy import ndimage

# Two grandparents, their two children with a spouse each, and two grandchildren by each.
TEN = [(-1, -1)] * 4 + [(0, 1)] * 2 + [(4, 2)] * 2 + [(3, 5)] * 2
FOUR = [(-1, -1)] * 2 + [(0, 1)] * 2


def tabular(parents):
    """The relationship matrix by the tabular method. Parents come first, and -1 is unknown."""
    n = len(parents)
    a = np.zeros((n + 1, n + 1))
    for i, (sire, dam) in enumerate(parents):
        a[i, :i] = a[:i, i] = (a[sire, :i] + a[dam, :i]) / 2
        a[i, i] = 1 + a[sire, dam] / 2
    return a[:n, :n]


def repeated(parents, count):
    """Unconnected families of one shape."""
    one = np.array(parents)
    return np.vstack([np.where(one < 0, -1, one + len(one) * k) for k in range(count)])


def herd(generations, size, sires, rng):
    """Each generation is bred from a few sires and half of the last, in litters of two."""
    parents = [np.full((size, 2), -1)]
    for first in size * np.arange(generations - 1):
        pairs = rng.integers([0, size // 2], [sires, size], (size // 2, 2))
        parents.append(first + rng.permutation(pairs.repeat(2, axis=0)))
    return np.vstack(parents)


def as_table(parents):
    named = np.array([*(f"p{i}" for i in range(len(parents))), None])
    sire, dam = named[np.asarray(parents).T]
    return pd.DataFrame({"id": named[:-1], "sire": sire, "dam": dam})


def outcomes(parents, sd, rng, errors="normal", shared=0.0):
    """One yes/no for each, by dropping genes down the pedigree. It ignores inbreeding."""
    n = len(parents)
    value, noise, x = np.zeros(n + 1), rng.normal(size=n), rng.normal(size=n)
    for i, (sire, dam) in enumerate(np.asarray(parents).tolist()):
        own = 1 - (sire >= 0) / 4 - (dam >= 0) / 4
        value[i] = (value[sire] + value[dam]) / 2 + own**0.5 * noise[i]
    liability = -1 + 0.8 * x + sd * value[:n] + shared + getattr(rng, errors)(size=n)
    return as_table(parents)[["id"]].assign(x=x, y=(liability > 0) * 1)


def peeled_loglik(shape, data, cdf, parameters, step=0.25):
    """The exact log-likelihood of families of one shape, summed on a grid from the youngest up
    (Elston and Stewart 1971). Only one of each couple may have parents, and none marries twice."""
    if len(parameters) > 3:  # the last is the sd of an intercept for the family
        points, weights = np.polynomial.hermite_e.hermegauss(21)
        moved = parameters[:3] + np.outer(parameters[3] * points, [1, 0, 0])
        each = [_peel(shape, data, cdf, *own, step) for own in moved]
        return np.log(weights @ each / weights.sum()).sum()
    return np.log(_peel(shape, data, cdf, *parameters, step)).sum()


def _peel(shape, data, cdf, intercept, slope, sd, step):
    grid, halves = np.arange(-6, 6.01, step), np.arange(-6, 6.01, step / 2)
    x, y = (data[name].to_numpy().reshape(-1, len(shape), 1) for name in "xy")
    chance = cdf(intercept + slope * x + sd * grid)
    own = np.where(y, chance, 1 - chance)
    founder = step * np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi)
    mendelian = step * np.exp(-(np.subtract.outer(grid, halves) ** 2)) / np.sqrt(np.pi)
    middle = np.add.outer(*[np.arange(len(grid))] * 2)
    for couple in sorted({pair for pair in shape if pair[0] >= 0}, key=max, reverse=True):
        children = [i for i, pair in enumerate(shape) if pair == couple]
        brood, (spouse, heir) = (own[:, children] @ mendelian).prod(axis=1), sorted(couple)
        own[:, heir] *= np.einsum("fab,fb->fa", brood[:, middle], own[:, spouse] * founder)
    return own[:, heir] @ founder


def distance_to_maximum(loglik, fit):
    """The length of a Newton step on another likelihood, in the fit's standard errors."""
    steps, centre = 0.003 * fit.covariance_root.T, fit.parameters
    slope = [(loglik(centre + h) - loglik(centre - h)) / 0.006 for h in steps]
    return float(np.linalg.norm(slope))


def random_tree(tips, rng):
    """Lineages join at a steady rate each, back to a root at depth one. Returns the Newick text,
    the tips' covariance, and each fork as its two children and their branches' lengths."""
    heights = np.cumsum(rng.exponential(1 / np.arange(tips, 1, -1)))
    height, forks = [0.0] * tips + list(heights / heights[-1]), []
    text, below = {i: f"t{i}" for i in range(tips)}, [[i] for i in range(tips)]
    covariance = np.eye(tips)
    for fork in range(tips, 2 * tips - 1):
        a, b = rng.choice(list(text), 2, replace=False)
        forks.append([(own, height[fork] - height[own]) for own in (a, b)])
        text[fork] = "(" + ",".join(f"{text.pop(i)}:{float(h)}" for i, h in forks[-1]) + ")"
        covariance[np.ix_(below[a], below[b])] = 1 - height[fork]
        below.append(below[a] + below[b])
    return text[fork] + ";", np.maximum(covariance, covariance.T), forks


def pruned_loglik(forks, data, cdf, parameters):
    """The exact log-likelihood on such a tree (Felsenstein 1981), by convolution on a grid."""
    (intercept, slope, sd), grid = parameters, np.linspace(-6, 6, 241)
    chance = cdf(intercept + slope * data[["x"]].to_numpy() + sd * grid)
    below, total = list(np.where(data[["y"]], chance, 1 - chance)), 0.0
    for fork in forks:
        (a, b) = (
            ndimage.gaussian_filter1d(below[i], np.sqrt(h) / 0.05, mode="nearest", truncate=7)
            for i, h in fork
        )
        total += np.log(top := (a * b).max())
        below.append(a * b / top)
    return total + np.log(below[-1][120])
