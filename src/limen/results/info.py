"""The record of a fit that needs no data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Info:
    """How a fit was made and how it went, in plain types."""

    loglik: float
    n_obs: int
    converged: bool
    method: str
    integration_error: float
    notes: tuple[str, ...] = ()
    dropped: dict[str, int] = field(default_factory=dict)
    n_dropped: int = 0
    penalty: float | None = None  # the prior's standard deviation
    vcov: str = "model"
    options: dict[str, Any] = field(default_factory=dict)  # arguments that were not the default
    imported: bool = False  # whether the estimates were given, and so may not be a maximum
