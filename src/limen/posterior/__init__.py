"""The random terms given the data, in forms that need no rows of the data."""

from limen.posterior.gaussian import GaussianPosterior
from limen.posterior.hierarchical import MixturePosterior
from limen.posterior.interface import Posterior, RowMixtures
from limen.posterior.level_posterior import Atoms, LevelPosterior

__all__ = [
    "Atoms",
    "GaussianPosterior",
    "LevelPosterior",
    "MixturePosterior",
    "Posterior",
    "RowMixtures",
]
