"""Time `s(x) + (1 | g)` with 500 groups of 10 beside mgcv's `gam`. The target is 20 times.

    python benchmarks/smooth.py

mgcv is included when `Rscript`, or the program named by `RSCRIPT`, can load it. Times are CPU
seconds. Each curve's error is its root mean square distance from the truth, on the probit scale.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import limen

GROUPS, SIZE, TARGET = 500, 10, 20
GRID = np.linspace(0.02, 0.98, 49)
MGCV = """
library(mgcv); d <- read.csv(commandArgs(TRUE)[1]); d$g <- factor(d$g)
formula <- y ~ s(x, bs = "cr") + s(g, bs = "re")
seconds <- system.time(fit <- gam(formula, binomial("probit"), d, method = "ML"))[[1]]
curve <- predict(fit, data.frame(x = seq(0.02, 0.98, 0.02), g = 0), exclude = "s(g)")
cat(seconds, sum(fit$edf[2:10]), curve)
"""


def truth(x):
    return np.sin(2 * np.pi * x) - 0.3


def ours(data):
    times = []
    for _ in range(6):  # the first warms up
        start = time.process_time()
        fit = limen.fit("y ~ s(x) + (1 | g)", data)
        times.append(time.process_time() - start)
    curve = fit.encode({"x": GRID}).fixed @ fit.parameters[:-1]
    return np.median(times[1:]), fit.smooths["edf"][0], *curve


def mgcv(data):
    if not (program := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        return []
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "time.R"), Path(folder, "data.csv")
        script.write_text(MGCV, encoding="utf-8")
        data.to_csv(table, index=False)
        run = subprocess.run([program, script, table], capture_output=True, text=True, check=False)
    return [float(word) for word in run.stdout.split()]


if __name__ == "__main__":
    rng, g = np.random.default_rng(0), np.repeat(np.arange(GROUPS), SIZE)
    x = rng.random(len(g))
    y = truth(x) + rng.normal(size=GROUPS)[g] + rng.normal(size=len(g)) > 0
    data = pd.DataFrame({"y": 1 * y, "x": x, "g": g})
    found = {"limen": ours(data), "mgcv": mgcv(data)}
    for name, (seconds, edf, *curve) in (item for item in found.items() if item[1]):
        error = np.sqrt(np.mean((curve - truth(GRID)) ** 2))
        print(f"{name:6} {seconds:8.3f} s  edf {edf:.2f}  error {error:.3f}")
    if found["mgcv"]:
        print(f"ratio {found['mgcv'][0] / found['limen'][0]:.0f}, target {TARGET}")
