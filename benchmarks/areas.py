"""Time `bym2` beside mgcv's Markov random field by ML, and compare both with the truth.

    python benchmarks/areas.py [AREAS]

The map is a Delaunay triangulation of random points, with 50 trials in each area. mgcv's smooth
has no independent part, which gives it half as many effects to fit, so the ratio favours it. It is
included when `Rscript`, or the program named by `RSCRIPT`, is found. Times are CPU seconds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import spatial, special, stats

import limen

TRUTH, TARGET = (-1.0, 0.5, 0.7, 0.6), 20
MGCV = """
suppressMessages(library(mgcv)); args <- commandArgs(TRUE)
d <- read.csv(args[1]); pairs <- read.csv(args[2]); d$area <- factor(d$area)
nb <- split(c(pairs$a, pairs$b), factor(c(pairs$b, pairs$a), levels(d$area)))
formula <- cbind(y, 50 - y) ~ x + s(area, bs = "mrf", xt = list(nb = nb))
seconds <- system.time(model <- gam(formula, binomial, d, method = "ML"))
cat(sum(seconds[1:2]), coef(model)[1:2])
"""


def simulate(n):
    rng, (intercept, slope, sd, share) = np.random.default_rng(0), TRUTH
    adjacency = np.zeros((n, n))
    for corners in spatial.Delaunay(rng.random((n, 2))).simplices:
        adjacency[np.ix_(corners, corners)] = 1 - np.eye(3)
    kernel = np.linalg.inv(np.diag(adjacency.sum(axis=1)) - adjacency + 1 / n) - 1 / n
    covariance = (1 - share) * np.eye(n) + share * kernel / stats.gmean(np.diag(kernel))
    x, effect = rng.normal(size=n), sd * np.linalg.cholesky(covariance) @ rng.normal(size=n)
    y = rng.binomial(50, special.expit(intercept + slope * x + effect))
    pairs = pd.DataFrame(np.argwhere(np.triu(adjacency)) + 1, columns=["a", "b"])
    return pd.DataFrame({"area": np.arange(n) + 1, "x": x, "y": y}), pairs


def fit(data, pairs):
    start = time.process_time()
    formula = "cbind(y, 50 - y) ~ x + bym2(area)"
    result = limen.fit(formula, data, "logit", structure={"area": pairs}, progress=False)
    return time.process_time() - start, result


def main(n):
    fit(*simulate(250))  # to warm up
    tables = simulate(n)
    seconds, result = fit(*tables)
    print(f"truth  {np.array(TRUTH)}")
    print(f"limen  {result.parameters.round(3)}, SE {result.std_errors.round(3)}, {seconds:.2f} s")
    if rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("mgcv.R", "data.csv", "pairs.csv")]
            paths[0].write_text(MGCV)
            for table, path in zip(tables, paths[1:], strict=True):
                table.to_csv(path, index=False)
            output = subprocess.run([rscript, *paths], capture_output=True, text=True, check=True)
        peer, *estimates = map(float, output.stdout.split())
        print(f"mgcv   {np.round(estimates, 3)}, {peer:.2f} s")
        print(f"ratio  {peer / seconds:.1f}, against a target of {TARGET} at 1,000 areas")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
