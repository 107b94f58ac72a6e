"""The tables of coefficients, variance components and random effects."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.model.structure import Structure
from limen.posterior import Posterior
from limen.terms import Grouped


def normal_quantile(conf_level: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    if not isinstance(conf_level, int | float | np.number) or not 0 < conf_level < 1:
        raise LimenError(f"conf_level is {conf_level!r}; it must lie between 0 and 1, like 0.95.")
    return float(ndtri(0.5 + conf_level / 2))


def coefficient_table(
    structure: Structure, parameters: Floats, std_error: Floats, conf_level: float = 0.95
) -> pd.DataFrame:
    """Estimates with Wald intervals and p-values; NaN where aliased."""
    p = structure.n_coefficients
    estimate, se = parameters[:p].copy(), std_error[:p].copy()
    estimate[structure.aliased] = se[structure.aliased] = np.nan
    reach = normal_quantile(conf_level) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * ndtr(-np.abs(estimate / se))
    return pd.DataFrame(
        {
            "term": list(structure.schema.coefficient_names),
            "estimate": estimate,
            "std_error": se,
            "conf_low": estimate - reach,
            "conf_high": estimate + reach,
            "p_value": p_value,
        }
    )


def undefined(structure: Structure, parameters: Floats) -> list[int]:
    """Correlations and ranges that mean nothing, because their variance is zero."""
    found = []
    for term, span in zip(structure.terms, structure.spans, strict=True):
        q, zero = len(term.effects), parameters[span] == 0
        pairs = zip(*np.triu_indices(q, 1), strict=True) if q > 1 else [(0, 0)]
        rest = range(span.start + q, span.stop)
        found += [j for j, (a, b) in zip(rest, pairs, strict=False) if zero[a] or zero[b]]
    return found


def variance_table(
    structure: Structure,
    parameters: Floats,
    std_error: Floats,
    limits: dict[int, tuple[float, float]],
    conf_level: float = 0.95,
) -> pd.DataFrame:
    """Wald intervals on the log or Fisher scale, except where profile `limits` are given."""
    z, rows = normal_quantile(conf_level), []
    meaningless = undefined(structure, parameters)
    for term, span in zip(structure.terms, structure.spans, strict=True):
        for j, parameter in enumerate(term.parameters, span.start):
            value = np.nan if j in meaningless else parameters[j]
            se = std_error[j] if std_error[j] > 0 and j not in meaningless else np.nan
            with np.errstate(all="ignore"):
                reach = np.array([-z, z]) * se
                if parameter.kind in ("sd", "range"):
                    wald = value * np.exp(reach / value)
                else:
                    wald = np.tanh(np.arctanh(value) + reach / (1 - value**2))
            rows.append(
                (term.label, parameter.effect, parameter.kind, value, se, *limits.get(j, wald))
            )
    extras = structure.distribution.parameters if structure.distribution else ()
    for j, (effect, kind, *ends) in enumerate(extras, structure.n_coefficients + 1):
        value = parameters[j] if parameters[structure.n_coefficients] else np.nan
        se = std_error[j] if std_error[j] > 1e-6 else np.nan
        wald = np.clip(value + np.array([-z, z]) * se, ends[0], ends[1])
        if kind == "df":  # the likelihood is far nearer to quadratic in its inverse
            wald = 1 / np.clip(
                (value + np.array([z, -z]) * se) / value**2, 1 / ends[1], 1 / ends[0]
            )
        rows.append((structure.terms[0].label, effect, kind, value, se, *limits.get(j, wald)))
    cells = np.array(rows, dtype=object).reshape(-1, 7).T  # by column: pandas converts slowly
    names = "term", "effect", "parameter", "estimate", "std_error", "conf_low", "conf_high"
    return pd.DataFrame(dict(zip(names, [*cells[:3], *cells[3:].astype(float)], strict=True)))


def random_effect_table(structure: Structure, posterior: Posterior) -> pd.DataFrame:
    """Posterior means and standard deviations; a series or field adds its coordinates."""
    front = ["term", "level", "effect", "estimate", "std_error", "conf_low", "conf_high"]
    tables = []
    for t, (term, nodes) in enumerate(zip(posterior.terms, posterior.nodes, strict=True)):
        mean, sd = posterior.means(t), np.sqrt(np.maximum(posterior.variances(t), 0.0))
        order = np.lexsort([*nodes.values.T[::-1], nodes.codes])
        mean, sd, nodes = mean[order].ravel(), sd[order].ravel(), nodes[order]
        levels = np.array(structure.schema.levels(t), dtype=object)[nodes.codes]
        reach = normal_quantile(0.95) * sd
        columns = [
            term.label,
            np.repeat(levels, len(term.effects)),
            list(term.effects) * len(levels),
        ]
        table = dict(zip(front, [*columns, mean, sd, mean - reach, mean + reach], strict=True))
        if not isinstance(term, Grouped):
            for name, values in zip(term.spec.effects, nodes.values.T, strict=True):
                table[name + "_" * (name in front)] = values
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=front)
