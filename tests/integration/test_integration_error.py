"""The error that propagation reports, against the true one: cases of the study in benchmarks/."""

import runpy
from pathlib import Path

import pytest

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "integration_error.py"))


@pytest.mark.parametrize(
    ("design", "seed"),
    [
        ("field on a line", 31),  # the pair correction's slope nearly vanishes
        ("field on a line", 30),
        ("series, no exact parts", 32),  # the next terms are larger than the pairs'
        ("slopes, no exact parts", 13),  # corrected by importance sampling
        ("large, nested", 5),  # only the optimiser's error is left
        ("factor and field", 200),  # an exact part, with the field as an offset
        ("crossed", 1),  # every term is in an exact part
    ],
)
def test_the_reported_error_covers_the_true_one(design, seed):
    fit, true, noise = STUDY["measure"](design, seed)
    assert true + 2 * noise < fit.integration_error < 5 * true
