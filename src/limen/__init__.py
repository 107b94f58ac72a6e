"""Exact mixed models for correlated yes/no outcomes, with population-averaged answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from limen._version import __version__ as __version__
from limen.errors import LimenError as LimenError
from limen.errors import LimenWarning as LimenWarning

if TYPE_CHECKING:
    from limen import plot as plot
    from limen.diagnostics.diagnose import Diagnosis as Diagnosis
    from limen.diagnostics.diagnose import diagnose as diagnose
    from limen.diagnostics.sensitivity import sensitivity as sensitivity
    from limen.effects.coefficients import marginal_coefficients as marginal_coefficients
    from limen.effects.comparisons import avg_comparisons as avg_comparisons
    from limen.effects.comparisons import avg_slopes as avg_slopes
    from limen.effects.comparisons import comparisons as comparisons
    from limen.effects.comparisons import slopes as slopes
    from limen.effects.correlations import correlations as correlations
    from limen.effects.correlogram import correlogram as correlogram
    from limen.effects.grid import datagrid as datagrid
    from limen.effects.icc import icc as icc
    from limen.effects.predictions import avg_predictions as avg_predictions
    from limen.effects.predictions import predictions as predictions
    from limen.fitting import fit as fit
    from limen.inference.bootstrap import bootstrap as bootstrap
    from limen.inference.comparison import compare as compare
    from limen.inference.intervals import confint as confint
    from limen.liability.field import field_correlation as field_correlation
    from limen.liability.field import response_correlation_matrix as response_correlation_matrix
    from limen.liability.marginal import conditional_predictor as conditional_predictor
    from limen.liability.marginal import marginal_predictor as marginal_predictor
    from limen.liability.marginal import marginal_probability as marginal_probability
    from limen.liability.pair import Pair as Pair
    from limen.liability.pair import pair as pair
    from limen.liability.simulate import simulate_binary as simulate_binary
    from limen.liability.tetrachoric import Tetrachoric as Tetrachoric
    from limen.liability.tetrachoric import tetrachoric as tetrachoric
    from limen.liability.tetrachoric_matrix import tetrachoric_matrix as tetrachoric_matrix
    from limen.liability.threshold import bivariate_normal_cdf as bivariate_normal_cdf
    from limen.liability.threshold import correlation_bounds as correlation_bounds
    from limen.liability.threshold import liability_correlation as liability_correlation
    from limen.liability.threshold import response_correlation as response_correlation
    from limen.reporting.assembly import report as report
    from limen.results.fit import Fit as Fit
    from limen.results.importing.estimates import from_estimates as from_estimates
    from limen.results.storage.loading import load as load

# Public names load on first use, so that `import limen` and `limen --help` stay instant.
_HOMES: dict[str, list[str]] = {
    "limen.effects.coefficients": ["marginal_coefficients"],
    "limen.effects.comparisons": ["avg_comparisons", "avg_slopes", "comparisons", "slopes"],
    "limen.effects.correlations": ["correlations"],
    "limen.effects.correlogram": ["correlogram"],
    "limen.effects.grid": ["datagrid"],
    "limen.effects.icc": ["icc"],
    "limen.effects.predictions": ["avg_predictions", "predictions"],
    "limen.diagnostics.diagnose": ["Diagnosis", "diagnose"],
    "limen.diagnostics.sensitivity": ["sensitivity"],
    "limen.inference.bootstrap": ["bootstrap"],
    "limen.inference.intervals": ["confint"],
    "limen.inference.comparison": ["compare"],
    "limen.results.storage.loading": ["load"],
    "limen.results.importing.estimates": ["from_estimates"],
    "limen.results.fit": ["Fit"],
    "limen.fitting": ["fit"],
    "limen.reporting.assembly": ["report"],
    "limen.liability.field": ["field_correlation", "response_correlation_matrix"],
    "limen.liability.marginal": [
        "conditional_predictor",
        "marginal_predictor",
        "marginal_probability",
    ],
    "limen.liability.pair": ["Pair", "pair"],
    "limen.liability.simulate": ["simulate_binary"],
    "limen.liability.tetrachoric": ["Tetrachoric", "tetrachoric"],
    "limen.liability.tetrachoric_matrix": ["tetrachoric_matrix"],
    "limen.liability.threshold": [
        "bivariate_normal_cdf",
        "correlation_bounds",
        "liability_correlation",
        "response_correlation",
    ],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

__all__ = ["LimenError", "LimenWarning", "__version__", "plot"]
__all__ += list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("limen.plot")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'limen' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOME_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
