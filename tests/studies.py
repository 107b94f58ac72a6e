"""Small studies with known truth, one for each kind of term, simulated without limen."""

import numpy as np
import pandas as pd
from scipy import special

INVERSE_LINKS = {
    "probit": special.ndtr,
    "logit": special.expit,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700))),
}
TERMS = {
    "intercept": "(1 | g)",
    "slope": "(1 + x | g)",
    "nested": "(1 | top/g)",
    "ar1": "ar1(t | g)",
    "ar1+intercept": "(1 | g) + ar1(t | g)",
    "crossed": "(1 | g) + (1 | item)",
    "field": "exponential(east, north)",
}


def study(kind="intercept", link="probit", groups=120, size=6, sd=1.0, seed=0, trials=1):
    """A frame and its formula. The coefficients are -0.4, 0.6 for `x` and 0.5 for `treated`."""
    rng = np.random.default_rng(seed)
    g, t = np.divmod(np.arange(groups * size), size)
    places = rng.random((groups, 2))
    data = pd.DataFrame(
        {"g": g, "top": g // 4, "t": t, "east": places[g, 0], "north": places[g, 1]}
    )
    data["item"] = rng.integers(20, size=len(g))
    data["x"], data["treated"] = rng.normal(size=len(g)), rng.integers(2, size=groups)[g]
    effect = rng.normal(size=groups)[g]
    if kind == "slope":
        effect = effect + data.x * (0.3 * effect + 0.5 * rng.normal(size=groups)[g])
    elif kind == "nested":
        effect = effect + 0.7 * rng.normal(size=groups)[data.top]
    elif kind == "crossed":
        effect = effect + 0.7 * rng.normal(size=20)[data.item]
    elif kind.startswith("ar1"):
        root = np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(range(size), range(size))))
        effect = (rng.normal(size=(groups, size)) @ root.T).ravel() + effect * (kind != "ar1")
    elif kind == "field":
        distance = np.linalg.norm(places[:, None] - places, axis=2)
        effect = (np.linalg.cholesky(np.exp(-distance / 0.2)) @ rng.normal(size=groups))[g]
    chance = INVERSE_LINKS[link](-0.4 + 0.6 * data.x + 0.5 * data.treated + sd * effect)
    data["y"], data["n"] = rng.binomial(trials, chance), trials
    response = "y" if trials == 1 else "cbind(y, n - y)"
    return data, f"{response} ~ x + treated + {TERMS[kind]}"


def graded(groups=80, size=6, seed=0, cuts=(-0.8, 0.2, 1.1)):
    """Grades 1, 2, ... in `y`, from a probit model with a random intercept and slope in `x`."""
    data, rng = study(groups=groups, size=size, seed=seed)[0], np.random.default_rng([seed, 1])
    level, slope = rng.normal(size=(2, groups))[:, data.g]
    mean = 0.6 * data.x + 0.5 * data.treated + 0.9 * level + 0.4 * slope * data.x
    return data.assign(y=1 + np.searchsorted(cuts, mean + rng.normal(size=len(data))))
