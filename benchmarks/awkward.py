"""Untidy data for the survey: every case has shuffled rows, uneven clusters and text labels."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from simulation import COVARIATES, ERRORS, Model, Term, clusters, crossed, draw, nested, sites


@dataclass(frozen=True)
class Case:
    terms: tuple[Term, ...]
    layout: object
    shape: tuple[int, ...]  # at full size; the first entry is scaled
    covariates: int = 4
    intercept: float = -0.5
    options: dict = field(default_factory=dict)  # for limen.fit

    @property
    def formula(self):
        names = [f"x{k + 1}" for k in range(self.covariates)]
        return Model(self.terms, (*names, "arm", "stage")).formula()


def few(generator, size, count):
    return clusters(generator, count, size)


def three_levels(generator, count):
    columns = nested(generator, 5 * count, 5, 4)
    return columns | {"k": columns["g"] // 5}


def crossing(generator, rows):
    return crossed(generator, rows, rows // 20, max(rows // 200, 10))


def villages(generator, count, size):
    return sites(generator, count, size) | clusters(generator, count, size)


G, H, K = (Term("intercept", name, (sd,)) for name, sd in [("g", 1.1), ("h", 0.8), ("k", 0.6)])
SERIES, FIELD = Term("ar1", "g", (1.0, 0.6)), Term("field", "", (1.0, 0.15))
GROUPED = (G,), clusters, (15_000, 7)

CASES = {
    "glm": Case((), clusters, (15_000, 7)),
    "grouped": Case(*GROUPED),
    "wide": Case(*GROUPED, covariates=50),
    "rare": Case(*GROUPED, intercept=-5.0),
    "huge-clusters": Case((G,), few, (20_000, 5)),
    "slope": Case((Term("slope", "g", (1.0, 0.6, -0.4)),), clusters, (8_000, 12)),
    "huge-slopes": Case((Term("slope", "g", (1.0, 0.6, -0.4)),), few, (12_000, 8)),
    "nested": Case((G, H), nested, (1_500, 8, 8)),
    "wide-nested": Case((G, H), nested, (1_500, 8, 8), covariates=50),
    "huge-nested": Case((G, H), lambda r, n: nested(r, 6, n, 8), (2_000,)),
    "three-levels": Case((K, G, H), three_levels, (300,)),
    "ar1": Case((SERIES,), clusters, (3_000, 12)),
    "long-ar1": Case((SERIES,), few, (6_000, 5)),
    "intercept-ar1": Case((G, SERIES), clusters, (1_000, 12)),
    "crossed": Case((G, H), crossing, (100_000,)),
    "wide-crossed": Case((G, H), crossing, (100_000,), covariates=50),
    "field": Case((FIELD,), sites, (1_500, 4)),
    "villages": Case((G, FIELD), villages, (800, 20)),
    "large-field": Case((FIELD,), sites, (8_000, 2)),
    **{
        name: Case(*GROUPED, options={"distribution": name})
        for name in ("t", "skew", "mixture", "nonparametric")
    },
}


def simulate(case, link, scale, seed):
    """The case's frame, with the response `y`."""

    generator = np.random.default_rng(seed)
    columns = case.layout(generator, max(round(scale * case.shape[0]), 20), *case.shape[1:])
    n = len(next(iter(columns.values())))
    rows = generator.permutation(n)[: n * 4 // 5]
    columns = {name: values[rows] for name, values in columns.items()}
    x = generator.normal(size=(case.covariates, len(rows)))
    columns |= {f"x{k + 1}": values for k, values in enumerate(x)}
    arm, stage = generator.integers([[2], [4]], size=(2, len(rows)))
    liability = case.intercept + [0.5, -0.3, 0.2, 0.1] @ x[: len(COVARIATES)]
    liability += 0.3 * arm + 0.1 * stage + ERRORS[link](generator, len(rows))
    liability += sum(draw(generator, term, columns) for term in case.terms)
    frame = pd.DataFrame({"y": np.where(liability > 0, "yes", "no"), **columns})
    labels = {name: "unit " + frame[name].astype(str) for name in "ghk" if name in frame}
    return frame.assign(arm=arm, stage=np.array(["I", "II", "III", "IV"])[stage], **labels)
