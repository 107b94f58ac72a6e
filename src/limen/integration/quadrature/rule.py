"""How fine the trapezoid lattices are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from limen._numerics.arrays import Floats
from limen.families import Link


@dataclass(frozen=True)
class Rule:
    """Lattices that each aim at a relative error of `exp(-digits)`."""

    link: Link
    digits: float

    def finer(self, by: float = 4.0) -> Rule:
        return Rule(self.link, self.digits + by)

    @property
    def bell(self) -> float:
        """The inverse squared step on a standard normal: its error is exp(-2 pi^2 / step^2)."""
        return (self.digits + 2.5) / (2 * np.pi**2)

    @property
    def wall(self) -> float:
        """The inverse squared step that one outcome needs, on the linear predictor's scale."""
        # Normal tails give errors like the bell's. Others have poles: exp(-constant / step).
        ratio = self.digits / 32.0  # `smoothness` is the step for about 32
        return 0.7 * (ratio if self.link.normal_errors else ratio**2) / self.link.smoothness**2

    @property
    def crowd(self) -> float:
        """The same for a Gumbel step of unit scale, the shape that many like outcomes make."""
        return 0.85 * (self.digits / np.pi**2) ** 2

    @property
    def depth(self) -> float:
        """How far below its peak the log posterior is followed."""
        return self.digits + 1.0

    def packed(self) -> Floats:
        c, *rest = self.link.crowding
        return np.array([self.depth, self.bell, self.wall, self.crowd * c, *rest])
