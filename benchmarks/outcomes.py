"""Time ordered outcomes beside binary ones and R's `clmm`, and several outcomes together.

    python benchmarks/outcomes.py

Prints Markdown. `clmm` is included when `Rscript`, or the program named by `RSCRIPT`, is found.
"""

import subprocess
import tempfile
import time

import numpy as np
import pandas as pd
from peers import RSCRIPT
from simulation import clusters, crossed, nested, simulate, sites
from workloads import FIELD, SERIES, SINGLE, SLOPE, TWO

import limen

CUTS = (-2.0, -0.7, 0.4, 1.7)
TERMS = {
    "2,000 clusters of 5": (SINGLE, clusters, (2_000, 5)),
    "1,000 clusters of 10, correlated slope": (SLOPE, clusters, (1_000, 10)),
    "nested, 200 x 10 x 5": (TWO, nested, (200, 10, 5)),
    "ar1, 1,000 series of 10": (SERIES, clusters, (1_000, 10)),
    "10,000 rows, 500 x 100 crossed": (TWO, crossed, (10_000, 500, 100)),
    "field at 1,500 sites": (FIELD, sites, (1_500,)),
}
CLMM = """
args <- commandArgs(TRUE); d <- read.csv(args[1]); d$y <- ordered(d$y); d$g <- factor(d$g)
library(ordinal); cat(system.time(summary(clmm(as.formula(args[2]), data = d)))[["elapsed"]])
"""


def seconds(formula, frame, link):
    """The median of three, after one that may compile."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        fit = limen.fit(formula, frame, link, progress=False)
        assert fit.converged and len(fit.coefficients)
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def clmm_seconds(formula, frame):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.to_csv(file.name, index=False)
        command = [RSCRIPT, "-e", CLMM, file.name, formula]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def several(count, units=2_000):
    """Two covariates, and errors whose correlations run from -0.3 to 0.6."""
    rng = np.random.default_rng(0)
    loadings = np.linspace(0.8, -0.4, count)
    errors = rng.normal(size=(units, 1)) * loadings
    errors += rng.normal(size=errors.shape) * np.sqrt(1 - loadings**2)
    x = rng.normal(size=(units, 2))
    y = pd.DataFrame(x @ rng.normal(0, 0.5, (2, count)) + errors > 0).add_prefix("y")
    return f"mvbind({', '.join(y)}) ~ a + b", y.assign(a=x[:, 0], b=x[:, 1])


def main():
    print("| Five categories, logit | Binary, s | Ordered, s | Ratio | `clmm`, s |")
    print("|---|--:|--:|--:|--:|")
    for title, design in TERMS.items():
        formula, frame = design[0].formula(), simulate(*design, "logit", 0, cuts=CUTS)
        binary = seconds(formula, simulate(*design, "logit", 0), "logit")
        own = seconds("ordered(y)" + formula.removeprefix("y"), frame, "logit")
        peer = f"{clmm_seconds(formula, frame):.3g}" if RSCRIPT and design[0] is SINGLE else ""
        print(f"| {title} | {binary:.3g} | {own:.3g} | {own / binary:.1f} | {peer} |", flush=True)
    print("\n| Outcomes of 2,000 units, free correlations | Seconds |\n|---|--:|")
    for count in (2, 4, 8):
        print(f"| {count} | {seconds(*several(count), 'probit'):.3g} |", flush=True)


if __name__ == "__main__":
    main()
