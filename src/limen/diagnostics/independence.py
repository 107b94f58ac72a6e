"""Whether the random effects depend on the covariates: Mundlak's test."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from limen._numerics.arrays import Floats, Ints, distinct
from limen.diagnostics.counts import clusterings
from limen.diagnostics.extension import extend, new_columns
from limen.diagnostics.finding import DoesNotApply, Finding
from limen.formula import Sample
from limen.results.fit import Fit
from limen.results.overview import row_weights
from limen.results.tables import normal_quantile


def check_independence(fit: Fit) -> Finding:
    """Add each covariate's cluster means. Under independence their coefficients are zero."""
    sample, structure = fit.require_design().sample, fit.structure
    found = clusterings(structure, sample)
    if not found:
        raise DoesNotApply("The model has no clusters of several outcomes.")
    fixed, p, weight = sample.rows.fixed, structure.n_coefficients, row_weights(sample)
    centred = (fixed - fixed.mean(axis=0)).T
    least = 1e-12 * np.einsum("pn,pn->p", centred, centred)  # of a sum of squares that counts
    labels, added, expected, crowded = [], np.empty((len(fixed), 0), order="F"), 0.0, False
    for t, cluster in found.items():
        totals, rows = np.bincount(cluster, weight), np.empty_like(centred)
        for column, out in zip(centred, rows, strict=True):
            (np.bincount(cluster, column * weight) / totals).take(cluster, out=out)
        spreads = np.array([[np.var(x - m), np.var(m)] for x, m in zip(centred, rows, strict=True)])
        means = rows.T
        varies = np.flatnonzero(len(fixed) * spreads.reshape(-1, 2).min(axis=1) > least)
        kept = varies[new_columns(np.hstack([fixed, added]), means[:, varies])]
        size = cluster_count(sample, cluster)
        spare = size - between_rank(fixed, cluster) - len(kept)
        if spare < 3:
            crowded = True
            continue
        # Bartlett's correction, as in a regression with one row for each cluster.
        expected += len(kept) * size / (spare + len(kept) / 2 - 1)
        added = np.hstack([added, means[:, kept]])
        labels += [(structure.terms[t].label, j) for j in kept]
    if not labels:
        few = "There are too few clusters for the number of covariates."
        raise DoesNotApply(
            few if crowded else "No covariate varies both within and between clusters."
        )
    larger, k = extend(fit, added), len(labels)
    estimate, error = larger.parameters[p : p + k], larger.std_errors[p : p + k]
    reach = normal_quantile(0.95) * error
    table = pd.DataFrame(
        {
            "term": [label for label, _ in labels],
            "covariate": [structure.schema.coefficient_names[j] for _, j in labels],
            "within": larger.parameters[[j for _, j in labels]],
            "estimate": estimate,
            "std_error": error,
            "conf_low": estimate - reach,
            "conf_high": estimate + reach,
            "p_value": 2 * ndtr(-np.abs(estimate / error)),
        }
    )
    term, covariate = table.iloc[int(np.abs(estimate / error).argmax()), :2]
    return Finding(
        float(chdtrc(k, larger.statistic * k / expected)),
        f"The effect of {covariate} differs within and between the levels of {term}, so the "
        "random effects may depend on it and its coefficient may be confounded.",
        "Effects within and between clusters show no clear difference, which cannot rule out "
        "confounding of covariates that are constant within clusters.",
        {"independence": table},
    )


def cluster_count(sample: Sample, cluster: Ints) -> float:
    """The number of clusters, counting copies."""
    first, copies = distinct(cluster)[0], sample.cluster_weights
    return len(first) if copies is None else float(copies[first].sum())


def between_rank(fixed: Floats, cluster: Ints) -> int:
    """How many columns are constant within every cluster."""
    example = distinct(cluster)[0][cluster]
    return sum(bool((column == column[example]).all()) for column in fixed.T)
