"""Time `related(id)` beside a crossed fit of as many rows. The target is five times as long.

    python benchmarks/relatives.py

Everyone has one yes/no outcome, at a heritability of one half. Times are the least CPU seconds of
three whole fits, reading the pedigree included.
"""

import sys
import time
from pathlib import Path

import numpy as np
from simulation import crossed, simulate
from workloads import TWO

import limen

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import pedigrees

TARGET = 5


def seconds(formula, data, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        limen.fit(formula, data, progress=False, **options)
        times.append(time.process_time() - start)
    return min(times)


def main():
    rng = np.random.default_rng(0)
    workloads = {
        "400 families of 10": pedigrees.repeated(pedigrees.TEN, 400),
        "one pedigree of 20,000, 10 generations of 50 sires": pedigrees.herd(10, 2_000, 50, rng),
    }
    for title, parents in workloads.items():
        n, structure = len(parents), {"id": pedigrees.as_table(parents)}
        data = pedigrees.outcomes(parents, 1.0, rng)
        own = seconds("y ~ x + related(id)", data, structure=structure)
        rows = simulate(TWO, crossed, (n, n // 10, n // 100), "probit", 0, False)
        other = seconds(f"y ~ {TWO.covariates[0]} + (1 | g) + (1 | h)", rows)
        verdict = "met" if own <= TARGET * other else "missed"
        print(f"{title}: {own:.2f} s, crossed {other:.2f} s, {own / other:.1f} times ({verdict})")


if __name__ == "__main__":
    main()
