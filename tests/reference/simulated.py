"""Maxima of brute-force likelihoods, for seeded studies that reach every integrator.

`PYTHONPATH=tests python tests/reference/simulated.py` writes simulated.json, without limen.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from conformance.cases import CASES
from conformance.oracle import Binomial, Case, apart, same
from scipy import optimize

ANSWERS = Path(__file__).with_suffix(".json")


def fields(data, sd, range_):
    return sd**2 * same(data, "g") * np.exp(-apart(data, "time", "x") / range_)


# No linked rows have more than two dimensions, though limen is not told so.
STUDIES = {
    **{name: CASES[name] for name in ("none", "intercept")},
    **{name: replace(CASES[name], link="logit") for name in ("slope", "nested")},
    "ar1": replace(CASES["ar1"], link="logit", shape=(100, 2), family=Binomial(6)),
    **{name: CASES[name] for name in ("t", "mixture")},
    "field": Case("exponential(time, x | g)", fields, (0.9, 2.0), "logit", Binomial(6), (100, 2)),
}


def maximise(name):
    """SciPy's search from the truth, and standard errors from second differences."""
    case = STUDIES[name]
    data, truth = case.simulate(), case.parameters
    size = np.maximum(abs(truth), 0.5)

    @np.errstate(all="ignore")
    def loss(point):  # a large value outside the parameters' domains
        return np.fmin(-case.loglik(data, point * size, nodes=40), 1e5)

    best = optimize.minimize(lambda p: loss(p) / 50, truth / size, method="SLSQP", tol=1e-8)
    assert best.success, name
    steps, hessian = 2e-3 * np.eye(len(size)), np.zeros((len(size),) * 2)
    for i, j in zip(*np.triu_indices(len(size)), strict=True):
        corners = (
            a * b * loss(best.x + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)
        )
        hessian[i, j] = hessian[j, i] = sum(corners) / 4e-3**2
    return {
        "events": int(data.y.sum()),
        "loglik": round(-loss(best.x), 5),
        "estimate": (best.x * size).round(6).tolist(),
        "std_error": (size * np.sqrt(np.diag(np.linalg.inv(hessian)))).round(6).tolist(),
    }


if __name__ == "__main__":
    lines = [f' "{name}": {json.dumps(maximise(name))}' for name in STUDIES]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
