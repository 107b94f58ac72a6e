"""Models as dense matrices: simulation and a brute-force likelihood that owe nothing to limen."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.sparse.csgraph import connected_components
from studies import INVERSE_LINKS


@dataclass(frozen=True)
class Binomial:
    """A family says how to write its response, draw it, and find its probability.

    `values` are the coefficients of `design`, then any parameters of the family's own.
    """

    trials: int = 1
    truth = (-0.3, 0.6)
    name = "binomial"

    @property
    def response(self):
        return "y" if self.trials == 1 else f"cbind(y, {self.trials} - y)"

    def predictor(self, values, x):
        return values[0] + values[1] * x

    def draw(self, values, cdf, eta, rng):
        return rng.binomial(self.trials, cdf(eta))

    def probability(self, values, cdf, eta, y):
        chance = cdf(eta)
        return special.comb(self.trials, y) * chance**y * (1 - chance) ** (self.trials - y)


@dataclass(frozen=True)
class Ordered:
    """Four categories: `values` are three thresholds and a slope."""

    truth = (-0.9, 0.1, 0.8, 0.6)
    name, response = "ordered", "ordered(y, levels=[0, 1, 2, 3])"

    def predictor(self, values, x):
        return values[3] * x

    def draw(self, values, cdf, eta, rng):
        return (rng.random(len(eta))[:, None] < cdf(eta[:, None] - values[:3])).sum(axis=1)

    def probability(self, values, cdf, eta, y):
        cuts = np.array([-40, *values[:3], 40])
        return cdf(eta - cuts[y]) - cdf(eta - cuts[y + 1])


@dataclass(frozen=True)
class Case:
    """`covariance(data, *values)` is that of the random terms' sum, between all rows.

    Correlated errors have `errors(data, *values)` too, which takes the last `n_errors` values.
    An intercept that is not normal has `masses(*values)` too: its points and their weights.
    """

    terms: str
    covariance: Callable | None
    truth: tuple[float, ...]
    link: str = "probit"
    family: Binomial | Ordered = field(default_factory=lambda: Binomial(4))
    shape: tuple[int, int] = (60, 4)  # groups, and rows in each
    tiny: tuple[int, int] = (3, 3)  # where no linked rows have more than three dimensions
    masses: Callable | None = None
    options: dict = field(default_factory=dict)
    structure: Callable | None = None  # from the data to `structure=`
    errors: Callable | None = None
    n_errors: int = 1

    def given(self, data):
        return {"structure": self.structure(data)} if self.structure else {}

    @property
    def formula(self):
        return f"{self.family.response} ~ x" + f" + {self.terms}" * bool(self.terms)

    @property
    def parameters(self):
        return np.array([*self.family.truth, *self.truth])

    def simulate(self, shape=None, seed=0):
        rng, (groups, size) = np.random.default_rng(seed), shape or self.shape
        g, t = np.divmod(np.arange(groups * size), size)
        data = pd.DataFrame({"g": g, "t": t, "half": t // 2, "x": rng.normal(size=len(g))})
        data["time"] = t + 0.9 * rng.random(len(g))
        data["east"], data["north"] = rng.random((groups, 2))[g].T
        data["year"] = t // 2 + g % 2
        data["item"] = rng.permutation(len(g)) % max(groups // 3, 2)
        data["partner"] = g // 2 * 2 + t % 2  # crossed with g in blocks of two by two
        if self.masses:
            points, weights = self.masses(*self.truth)
            effect = rng.choice(points, groups, p=weights)[g]
        else:
            variances, axes = np.linalg.eigh(self.whole(data, self.truth))
            # The symmetric root, because eigenvectors differ between machines.
            effect = axes @ (np.sqrt(variances.clip(0)) * (axes.T @ rng.normal(size=len(g))))
        own = self.family.truth
        eta = self.family.predictor(own, data.x.to_numpy()) + effect
        cdf = (lambda x: 1.0 * (x > 0)) if self.errors else INVERSE_LINKS[self.link]
        return data.assign(y=self.family.draw(own, cdf, eta, rng))

    def effects(self, data, values):
        """The covariance of the random terms' sum."""
        return self.covariance(data, *(values[: -self.n_errors] if self.errors else values))

    def whole(self, data, values):
        """The same, plus that of any correlated errors."""
        own = self.errors(data, *values[-self.n_errors :]) if self.errors else 0.0
        return self.effects(data, values) + own

    def loglik(self, data, parameters, nodes=32):
        """A sum over a product grid, along the eigenvectors of each set of linked rows."""
        own, values = np.split(parameters, [len(self.family.truth)])
        eta, y = self.family.predictor(own, data.x.to_numpy()), data.y.to_numpy()
        if self.errors:
            return self._rectangles(own, eta, y, self.whole(data, values))
        if self.masses:
            (points, weights), labels = self.masses(*values), data.g.to_numpy()
        else:
            covariance = self.covariance(data, *values)
            labels, grids = connected_components(covariance != 0)[1], {}
        total = 0.0
        for rows in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            if self.masses:
                effects = points[:, None]
            else:
                variances, axes = np.linalg.eigh(covariance[np.ix_(rows, rows)])
                root = axes[:, variances > 1e-10] * np.sqrt(variances[variances > 1e-10])
                if (rank := root.shape[1]) not in grids:
                    grids[rank] = _hermite(nodes, rank)
                effects, weights = grids[rank][0] @ root.T, grids[rank][1]
            each = self.family.probability(
                own, INVERSE_LINKS[self.link], eta[rows] + effects, y[rows]
            )
            total += np.log(each.prod(axis=1) @ weights)
        return total

    def _rectangles(self, own, eta, y, covariance):
        cuts = np.array([-40, *(own[:3] if self.family.name == "ordered" else [0]), 40])
        labels, total = connected_components(covariance != 0)[1], 0.0
        for rows in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            normal = stats.multivariate_normal(eta[rows], covariance[np.ix_(rows, rows)], seed=0)
            normal.abseps = normal.releps = 1e-7
            total += np.log(normal.cdf(cuts[y[rows] + 1], lower_limit=cuts[y[rows]]))
        return total


def _hermite(nodes, rank):
    assert rank <= 3, "too many dimensions for brute force"
    points, weights = special.roots_hermitenorm(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=rank)), dtype=int)
    weights = (weights / weights.sum())[index].prod(axis=1)
    return points[index][weights > 1e-13], weights[weights > 1e-13]


def same(data, *columns):
    return apart(data, *columns) == 0


def apart(data, *columns):
    return np.sqrt(sum(np.subtract.outer(*[data[c].to_numpy()] * 2) ** 2 for c in columns))


def intercepts(*groupings):
    return lambda data, *sds: sum(
        (sd**2 * same(data, *by.split(":")) for sd, by in zip(sds, groupings, strict=True)),
        np.zeros((len(data),) * 2),
    )


def slopes(data, first, second, r=0.0):
    design, cross = np.column_stack([np.ones(len(data)), data.x]), r * first * second
    return same(data, "g") * (design @ [[first**2, cross], [cross, second**2]] @ design.T)


def series(time, correlation):
    return lambda data, sd, own: sd**2 * same(data, "g") * correlation(apart(data, time), own)


def free_errors(data, *values):
    r = np.eye(size := round((1 + np.sqrt(1 + 8 * len(values))) / 2))
    r[np.triu_indices(size, 1)] = r.T[np.triu_indices(size, 1)] = values
    return same(data, "g") * r[np.ix_(data.t, data.t)]


def common_errors(data, rho):
    return same(data, "g") * rho ** np.sign(apart(data, "t"))


def serial_errors(data, rho):
    return same(data, "g") * rho ** apart(data, "t")


def spatial(correlation):
    return lambda data, sd, range_, *rest: (
        sd**2 * correlation(apart(data, "east", "north") / range_, *rest)
    )


def matern(nu):
    def correlation(distance):
        h = np.sqrt(2 * nu) * distance + 1e-30
        return 2 ** (1 - nu) / special.gamma(nu) * h**nu * special.kv(nu, h)

    return spatial(correlation)


def scaled_inverse(adjacency):
    """The generalised inverse of a graph's Laplacian, scaled in each part."""
    kernel, parts = np.eye(len(adjacency)), connected_components(adjacency)[1]
    for own in (np.ix_(*[parts == k] * 2) for k in np.flatnonzero(np.bincount(parts) > 1)):
        laplacian = np.diag(adjacency[own].sum(axis=1)) - adjacency[own]
        inverse = np.linalg.pinv(laplacian, 1e-10, hermitian=True)
        kernel[own] = inverse / stats.gmean(np.diag(inverse))
    return kernel


def neighbours(data):
    """Each `g` from west to east borders the next, but for a gap after every twentieth."""
    labels = data.groupby("g").east.mean().sort_values().index
    adjacency = np.diag(1.0 * (np.arange(1, len(labels)) % 20 > 0), 1)
    return {"g": pd.DataFrame(adjacency + adjacency.T, labels, labels)}


def bym2(data, sd, share):
    adjacency = neighbours(data)["g"]
    at = np.ix_(*[adjacency.index.get_indexer(data.g)] * 2)
    return sd**2 * (
        (1 - share) * same(data, "g") + share * scaled_inverse(adjacency.to_numpy())[at]
    )


def trios(data):
    """From west to east, every third `g` is the child of the two before it."""
    labels = pd.Series(data.groupby("g").east.mean().sort_values().index)
    parents = {k: labels.shift(k).where(labels.index % 3 == 2) for k in (1, 2)}
    return {"g": pd.DataFrame({"g": labels, "sire": parents[1], "dam": parents[2]})}


def related(data, sd):
    family, place = np.divmod(pd.Index(trios(data)["g"].g).get_indexer(data.g), 3)
    within = np.array([[1, 0, 0.5], [0, 1, 0.5], [0.5, 0.5, 1]])[np.ix_(place, place)]
    return sd**2 * within * np.equal.outer(family, family)


def space_time(nu):
    return lambda data, sd, range_, rho: matern(nu)(data, sd, range_) * rho ** apart(data, "year")


def _standardised(distribution, sd):
    points = np.sinh(np.linspace(-6, 6, 601))
    weights = distribution.pdf(points) * np.hypot(1, points)
    return sd * (points - distribution.mean()) / distribution.std(), weights / weights.sum()


def student(sd, df):
    return _standardised(stats.t(df), sd)


def skew_normal(sd, skewness):
    ratio = np.cbrt(2 * skewness / (4 - np.pi))  # of the mean to the standard deviation
    delta = np.sqrt(np.pi / 2) * ratio / np.hypot(1, ratio)
    return _standardised(stats.skewnorm(delta / np.sqrt(1 - delta**2)), sd)


def two_normals(sd, upper, between):
    (points, weights), gap = _hermite(40, 1), np.sqrt(between / (upper * (1 - upper)))
    effects = gap * np.array([-upper, 1 - upper]) + np.sqrt(1 - between) * points
    return sd * effects.ravel(), np.outer(weights, [1 - upper, upper]).ravel()
