"""A series whose standard deviation has outgrown the link's error, on the scale where it is one.

The series is then all that is left of a row's own error. So the model is a probit with serially
correlated errors, whatever its link was. The term keeps its label and its `rho` or `range`.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from limen._numerics.arrays import Floats
from limen.data.sample import TermRows
from limen.parameters import Parameter
from limen.terms.base import Term
from limen.terms.correlated_errors import SerialErrors
from limen.terms.series import Autoregression, Series


def without_error(series: Term, **state: float) -> ErrorFreeSeries:
    """The limit of a series, with any `state` that was saved."""
    if not series.markov:
        raise ValueError(f"{series.label} is not a series")
    spec = replace(series.spec, options=(*series.spec.options, ("structure", "ar1")))
    return (ErrorFreeSeries if series.signed else ErrorFreeExponential)(spec, **state)


class ErrorFreeSeries(SerialErrors):
    """The limit of `ar1`."""

    replaces_error = True

    @property
    def state(self) -> dict[str, Any]:
        return {"replaces_error": True, **super().state}

    @property
    def description(self) -> str:
        return f"{self.series.description}, with variance one and no independent error"

    @property
    def as_written(self) -> Term:
        return self.series

    @property
    def over(self) -> str | None:
        return self.series.over

    @property
    def series(self) -> Autoregression:
        return Autoregression(replace(self.spec, options=()), self.lag, self.step)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (replace(self.series.parameters[1], needs=()),)

    def on_boundary(self, values: Floats) -> str:
        return f"In {self.label} the {self.parameters[0].kind} is on its boundary, {values[0]:.3g}."


class ErrorFreeExponential(ErrorFreeSeries):
    """The limit of `exponential` in one coordinate."""

    signed = False

    @property
    def series(self) -> Series:  # type: ignore[override]
        return Series(replace(self.spec, options=self.spec.options[:-1]))

    @property
    def per_step(self) -> SerialErrors:  # type: ignore[override]
        return SerialErrors(self.spec, self.step, self.step)

    def learn(self, nodes: TermRows) -> Self:
        return replace(self, step=self.series.decay(nodes)[0].unit)

    def restated(self, values: Floats) -> Self:
        return self

    def widest_angle(self, nodes: TermRows) -> float:
        return math.pi / 2

    @np.errstate(divide="ignore")
    def from_angles(self, angles: Floats) -> Floats:
        return self.step / np.abs(np.log(np.cos(angles).clip(1e-300)))

    def to_angles(self, values: Floats) -> Floats:
        return np.arccos(np.exp(-self.step / values))
