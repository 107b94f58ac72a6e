"""Whether the link bends the right way: a test of added powers of the linear predictor."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from limen._numerics.arrays import distinct
from limen.diagnostics.counts import clusterings
from limen.diagnostics.extension import extend, new_columns
from limen.diagnostics.finding import DoesNotApply, Finding
from limen.diagnostics.independence import between_rank, cluster_count
from limen.diagnostics.replicates import quantile_bins
from limen.formula import Rows
from limen.model import prediction
from limen.results.fit import Fit
from limen.results.overview import row_weights


def check_link(fit: Fit) -> Finding:
    """The square lets the curve be lopsided, and the cube lets its tails change."""
    sample, structure = fit.require_design().sample, fit.structure
    rows, p = sample.rows, structure.n_coefficients
    eta = structure.predictor(fit.parameters, rows)
    z = (eta - eta.mean()) / max(eta.std(), 1e-6) * (eta.std() > 1e-6)
    powers = np.column_stack([z**2, z**3])
    powers = powers[:, new_columns(rows.fixed, powers)]
    if not (k := powers.shape[1]):
        raise DoesNotApply("The covariates take so few values that every link fits them alike.")
    shrink = 1.0
    for cluster in clusterings(structure, sample).values():
        # A predictor that varies mostly between clusters has only their number to go on.
        share = (np.bincount(cluster, z) ** 2 / np.bincount(cluster)).sum() / len(z)
        if share > 0.5 or len(distinct(cluster, eta)[0]) == cluster.max() + 1:
            size = cluster_count(sample, cluster)
            shrink = min(shrink, (size - between_rank(rows.fixed, cluster) - k / 2 - 1) / size)
    if shrink <= 0:
        raise DoesNotApply("There are too few clusters for the number of covariates.")
    larger = extend(fit, powers)
    bent = Rows(
        rows.fixed,
        rows.offset + np.einsum("nk,k->n", powers, larger.parameters[p : p + k]),
        rows.terms,
    )
    others, mixture = (
        np.delete(larger.parameters, np.s_[p : p + k]),
        fit.random_part(rows, "population"),
    )
    columns = {
        "predictor": eta,
        "observed": sample.successes / sample.trials,
        "predicted": prediction.probability(structure, fit.parameters, rows, mixture),
        "flexible": prediction.probability(structure, others, bent, mixture),
    }
    bins, weight = quantile_bins(eta.round(10), 12), row_weights(sample)
    n = np.bincount(bins, weight)
    table = pd.DataFrame({name: np.bincount(bins, weight * x) / n for name, x in columns.items()})
    table.insert(1, "n", n.astype(int))
    return Finding(
        float(chdtrc(k, larger.statistic * shrink)),
        f"The response bends away from the {fit.link} curve, so another link or a curve in a "
        "covariate may fit better.",
        f"The response shows no clear departure from the {fit.link} curve over the range of the "
        "data.",
        {"link": table},
    )
