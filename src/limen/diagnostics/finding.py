"""What one check returns."""

from dataclasses import dataclass

import pandas as pd

from limen.formula import Sample

LEVEL = 0.05


class DoesNotApply(Exception):
    """Raised by a check, with the reason as a sentence."""


def refuse_sampling_weights(sample: Sample) -> None:
    """Under sampling weights, neither simulations nor likelihood ratios mean what they should."""
    if sample.sampling:
        raise DoesNotApply("The checks do not hold under sampling weights.")


@dataclass(frozen=True)
class Finding:
    """A p-value, what to say if it is small and if it is not, and tables by name."""

    p_value: float
    fault: str
    no_fault: str
    tables: dict[str, pd.DataFrame]

    @property
    def flagged(self) -> bool:
        return bool(self.p_value <= LEVEL)

    @property
    def message(self) -> str:
        return self.fault if self.flagged else self.no_fault
