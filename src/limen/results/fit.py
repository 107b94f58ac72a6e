"""The result of fitting."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from limen._numerics import memory
from limen._numerics.arrays import Floats, Ints
from limen._numerics.threads import even_chunks, map_chunks
from limen.errors import LimenError
from limen.estimation.estimate import Estimate
from limen.formula import Design, Rows
from limen.io import read_table
from limen.model import prediction
from limen.model.simulation import simulate
from limen.model.structure import Structure
from limen.posterior import Mixture, Posterior
from limen.results import restoring, tables, uncertainty
from limen.results.info import Info
from limen.results.overview import overview
from limen.results.storage.digest import digest
from limen.results.summary import Summary, as_dict, summarise

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, made by `limen.fit`, `limen.load` or `limen.from_estimates`.

    Attributes
    ----------
    coefficients, variance_components, random_effects, vcov : DataFrame
    link, distribution : str
    loglik, aic, bic : float
        The log-likelihood includes the binomial constants and no penalty.
    n_obs : int
        Rows used, each counted as often as its frequency weights say.
    converged : bool
    method : str
        How the likelihood was integrated.
    integration_error : float
        Its estimated effect on the estimates, in standard errors.
    notes : tuple of str
        Boundaries, aliased columns and anything else that the summary points out.

    Examples
    --------
    >>> import limen
    >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
    >>> fit.variance_components["estimate"].round(2).tolist()
    [1.22]
    """

    structure: Structure
    parameters: Floats  # laid out as `Structure` says
    covariance_root: Floats | None  # times its transpose, the parameters' covariance
    info: Info
    design: Design | None = None  # the data, unless loaded without them
    estimate: Estimate | None = None  # the likelihood, if fitted in this process
    derived: dict[str, Any] = field(default_factory=dict)  # what is worked out on first use
    sources: tuple[str, ...] = ()  # the data's file, which saving must not overwrite

    formula = property(lambda self: self.structure.schema.formula)
    link = property(lambda self: self.structure.link.name)
    distribution = property(lambda self: getattr(self.structure.distribution, "name", "normal"))
    loglik = property(lambda self: self.info.loglik)
    n_obs = property(lambda self: self.info.n_obs)
    converged = property(lambda self: self.info.converged)
    method = property(lambda self: self.info.method)
    integration_error = property(lambda self: self.info.integration_error)
    notes = property(lambda self: self.info.notes)

    @property
    def n_parameters(self) -> int:
        return len(self.parameters) - len(self.structure.aliased)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_obs) * self.n_parameters - 2 * self.loglik

    @property
    def std_errors(self) -> Floats:
        """One for each of `parameters`; zero on a boundary."""
        if self.covariance_root is None:
            return np.full(len(self.parameters), np.nan)
        return np.linalg.norm(self.covariance_root, axis=1)

    @property
    def vcov(self) -> pd.DataFrame:
        root, names = self.covariance_root, self.structure.names
        matrix = np.full((len(names),) * 2, np.nan) if root is None else root @ root.T
        matrix[self.structure.aliased] = matrix[:, self.structure.aliased] = np.nan
        return pd.DataFrame(matrix, index=names, columns=names)

    @property
    def coefficients(self) -> pd.DataFrame:
        return tables.coefficient_table(self.structure, self.parameters, self.std_errors)

    @property
    def variance_components(self) -> pd.DataFrame:
        return tables.variance_table(self.structure, self.parameters, self.std_errors, self.limits)

    @property
    def random_effects(self) -> pd.DataFrame:
        return tables.random_effect_table(self.structure, self.posterior)

    def _derive(self, name: str, work: Callable[[], T]) -> T:
        if name not in self.derived:
            self.derived[name] = work()
        return self.derived[name]

    @property
    def limits(self) -> dict[int, tuple[float, float]]:
        """95% profile limits of the variance parameters that are on or near a boundary."""
        arguments = self.structure, self.parameters, self.std_errors, self.estimate
        return self._derive("limits", lambda: uncertainty.boundary_limits(*arguments))

    @property
    def overview(self) -> dict[str, Any]:
        """Average probabilities and within-cluster correlations, as the summary shows them."""
        arguments = self.structure, self.parameters
        return self._derive("overview", lambda: overview(*arguments, self.require_design().sample))

    @property
    def posterior(self) -> Posterior:
        """The random terms given the data, at the estimates."""
        if "posterior" not in self.derived and self.design is None:
            raise LimenError(
                'This model was saved without its groups, which target="specific" and '
                "random_effects need. Save it with groups=True (--save-groups)."
            )
        return self._derive("posterior", lambda: uncertainty.posterior(self.require_estimate()))

    @property
    def posterior_sensitivity(self) -> tuple[Floats, ...]:
        """For each term, how `posterior.means` moves along each column of `covariance_root`."""
        return self._derive("sensitivity", lambda: uncertainty.sensitivity(self.require_estimate()))

    @property
    def digest(self) -> dict[str, str]:
        """What tells `compare` whether two models were fitted to the same outcomes."""
        return self._derive("digest", lambda: digest(self.require_design()))

    def require_design(self) -> Design:
        """The data that the model was fitted to."""
        if self.design is None:
            raise LimenError(
                "This model was saved without its data. Pass newdata, or save it with data=True."
            )
        return self.design

    def require_estimate(self) -> Estimate:
        """The likelihood at the estimates, set up again if the model was loaded."""
        if self.estimate is not None:
            return self.estimate
        if not restoring.has_response(self.design):
            raise LimenError(
                "This needs the model's data with their response. "
                + ("Give them to from_estimates, and save" if self.info.imported else "Save")
                + " the model with data=True."
            )
        given = self.structure, self.parameters, self.covariance_root, self.require_design()
        return self._derive("estimate", lambda: restoring.restore(*given, self.info.options))

    def encode(self, newdata: Any = None, given: Iterable[int] = ()) -> Rows:
        """Code a frame or file as the model's rows; by default, the rows it was fitted to."""
        if newdata is None:
            return self.require_design().sample.rows
        schema = self.structure.schema
        frame = read_table(newdata, columns=list(schema.variables), labels=schema.label_columns)
        self.structure.require_places(frame, given)
        return schema.encode(frame)

    def random_part(
        self, rows: Rows, target: str, given: str | Iterable[str] | None = None
    ) -> Mixture:
        """What a target fixes about the random terms at some rows."""
        prediction.check_target(target, given)
        posterior = self.posterior if target == "specific" else None
        chosen = self.structure.find_terms(given)
        return prediction.random_part(self.structure, rows, target, chosen, posterior)

    def predict(
        self,
        newdata: Any = None,
        target: str = "population",
        given: str | Iterable[str] | None = None,
    ) -> Floats:
        """The probability of the event, one value for each input row and NaN where there is none.

        Parameters
        ----------
        newdata : data frame or path, optional
            By default, the data that were fitted.
        target : {"population", "typical", "specific"}
            Averaged over new random effects, at random effects of zero, or averaged over what the
            data say about this row's own group, place or time.
        given : str or list of str, optional
            The terms that "specific" conditions on. The rest are averaged as in the population.

        Examples
        --------
        >>> import limen
        >>> fit = limen.fit("resp ~ age + smoke + (1 | id)", "examples/ohio.csv")
        >>> fit.predict({"age": [0, 0], "smoke": [0, 1]}).round(3)
        array([0.133, 0.166])
        """
        rows = self.encode(newdata, self.structure.find_terms(given) * (target == "specific"))
        prediction.check_target(target, given)
        size = self.posterior.rows_at_once if target == "specific" else 1 << 15

        def chunk(start: int, stop: int) -> Floats:
            some = rows[start:stop]
            mixture = self.random_part(some, target, given)
            return prediction.probability(self.structure, self.parameters, some, mixture)

        values = np.concatenate(map_chunks(chunk, even_chunks(len(rows), size)))
        if newdata is not None or (design := self.require_design()).n_input == len(rows):
            return values
        padded = np.full(design.n_input, np.nan)
        padded[design.kept] = values
        return padded

    def simulate(self, n: int = 1, seed: Any = 0) -> Ints:
        """Draw `n` new responses for the fitted rows, each with new random effects.

        Returns an array of shape `(n, rows)`: 0 or 1, or the number of events in a row with
        binomial counts or a frequency weight.

        Examples
        --------
        >>> import limen
        >>> limen.fit("resp ~ smoke + (1 | id)", "examples/ohio.csv").simulate(3).shape
        (3, 2148)
        """
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
            raise LimenError(f"n is {n!r}; it must be a whole number of simulations, at least 1.")
        sample = self.require_design().sample
        memory.require(40 * n * len(sample), f"{n:,} simulations", "Ask for fewer at a time.")
        return simulate(self.structure, self.parameters, sample, n, seed)

    def save(self, path: str | os.PathLike[str], data: bool = False, groups: bool = False) -> None:
        """Write the model to a file that `limen.load` reads.

        By default the file holds nothing about any group, site or row.

        Parameters
        ----------
        path : path
        data : bool
            Whether to keep the fitted rows too. Summaries, predictions and their intervals need
            none; averages over those rows, diagnostics, profiles and the bootstrap do. It implies
            `groups`.
        groups : bool
            Whether to keep each group's label and estimated effects, which `random_effects` and
            target="specific" need. A small group's outcomes can be worked out from them.
        """
        from limen.results.storage.saving import save

        save(self, path, data, groups)

    def summary(self) -> Summary:
        """The model at a glance, for a terminal or a notebook."""
        return summarise(self)

    def to_dict(self) -> dict[str, Any]:
        """The summary in plain types, as `limen fit --json` prints it."""
        return as_dict(self)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def require_fit(fit: object) -> None:
    """Refuse anything but a model."""
    if not isinstance(fit, Fit):
        raise LimenError(
            "Expected a fitted model, from limen.fit, limen.load or limen.from_estimates, not "
            f"{type(fit).__name__}."
        )
