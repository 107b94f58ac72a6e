"""Time the multivariate normal CDF beside SciPy's and mvtnorm's, with each one's worst error.

    python benchmarks/multivariate.py

Matrices have one factor, so a one-dimensional integral gives the truth. Each peer is asked for
limen's promised relative error. mvtnorm is included when `Rscript`, or the program named by
`RSCRIPT`, can load it. Times are CPU microseconds for one probability.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special, stats

import limen

PEER_ROWS = 8
MVTNORM = """
library(mvtnorm); args <- commandArgs(TRUE)
x <- as.matrix(read.table(args[1])); d <- ncol(x) / 2; tolerance <- as.numeric(args[2])
methods <- list(GenzBretz = GenzBretz(1e6, 0, tolerance))
if (d <= 6) methods$Miwa <- Miwa(128)
if (d == 3) methods$TVPACK <- TVPACK(1e-12)
for (name in names(methods)) {
  run <- function() apply(x, 1, function(row) {
    r <- tcrossprod(row[d + 1:d]); diag(r) <- 1
    pmvnorm(upper = unname(row[1:d]), corr = r, algorithm = methods[[name]])
  })
  repeats <- if (name == "GenzBretz") 1 else 20
  seconds <- system.time(for (i in 1:repeats) p <- run())[[1]] / repeats
  cat(name, seconds, sprintf("%.17g", p), "\n")
}
"""


def problems(d, count):
    rng = np.random.default_rng(d)
    upper, loading = rng.normal(0.5, 1, (count, d)), rng.uniform(-0.9, 0.9, (count, d))
    r = np.where(np.eye(d), 1, loading[:, None] * loading[..., None])
    v = np.linspace(-12, 12, 241)[:, None, None]
    given = special.ndtr((upper - loading * v) / np.sqrt(1 - loading**2)).prod(axis=2)
    return upper, loading, r, 0.1 * stats.norm.pdf(v.ravel()) @ given


def timed(function, *arguments):
    start = time.process_time()
    values = function(*arguments)
    return time.process_time() - start, np.array(values)


def scipy_stats(upper, r, errors):
    return [
        stats.multivariate_normal(cov=matrix, abseps=error, maxpts=10**6, seed=0).cdf(limits)
        for limits, matrix, error in zip(upper, r, errors, strict=False)
    ]


def mvtnorm(upper, loading, tolerance):
    if program := shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        with tempfile.TemporaryDirectory() as folder:
            script, data = Path(folder, "time.R"), Path(folder, "data")
            script.write_text(MVTNORM, encoding="utf-8")
            np.savetxt(data, np.hstack([upper, loading])[:PEER_ROWS])
            command = [program, script, data, str(tolerance)]
            output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        for name, seconds, *values in map(str.split, output.splitlines()):
            yield f"mvtnorm {name}", (float(seconds), np.array(values, dtype=float))


if __name__ == "__main__":
    for d in (3, 4, 5, 8, 12, 20):
        upper, loading, r, truth = problems(d, 2000 if d <= 5 else 64)
        tolerance = 1e-8 if d <= 4 else 1e-3
        limen.multivariate_normal_cdf(upper, r)
        found = {
            "limen": timed(limen.multivariate_normal_cdf, upper, r),
            "SciPy": timed(scipy_stats, upper, r, tolerance * truth[:PEER_ROWS]),
            **dict(mvtnorm(upper, loading, tolerance)),
        }
        for name, (seconds, values) in found.items():
            error = np.abs(values / truth[: len(values)] - 1).max()
            print(f"{d:2} {name:18} {1e6 * seconds / len(values):10.1f} us {error:8.0e}")
