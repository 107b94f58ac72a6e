"""First-order autoregression at the true lags."""

import numpy as np

from limen._numerics.arrays import Floats, Ints, distinct
from limen._numerics.sparse import Stencil
from limen.data.sample import TermRows
from limen.errors import DataError
from limen.terms.base import Interpolation, Nodes, Parameter, Term
from limen.terms.shapes import Decay, Shape, SignedRho

_NUGGET = 1e-9  # keeps the precision finite at a correlation of one


class Serial(Term):
    """`ar1(t | g)` or `exponential(t | g)`: a Markov process in one coordinate."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        decay = Parameter(self.spec.effects[0], "rho" if self.spec.kind == "ar1" else "range")
        return Parameter("Intercept", "sd"), decay

    def distance(self, rows: TermRows, others: TermRows) -> Floats:
        return np.abs(rows.values[..., 0] - others.values[..., 0])

    def correlation(self, values: Floats, distance: Floats) -> Floats:
        if self.spec.kind != "ar1":
            return np.exp(-distance / values[1])
        if values[1] >= 0:
            return values[1] ** distance
        whole = np.rint(distance)
        if (broken := np.abs(distance - whole) > 1e-6).any():
            raise DataError(
                f"{self.label} has a negative rho ({values[1]:.3g}), which has no meaning at a lag "
                f"of {distance[broken][0]:g}. Use times that are whole numbers apart."
            )
        return values[1] ** whole

    def nodes(self, rows: TermRows) -> Nodes:
        first, of_row = distinct(rows.codes, rows.values[:, 0])
        return Nodes(rows[first], of_row)

    @staticmethod
    def lags(nodes: TermRows) -> Floats:
        """Time since each node's predecessor; zero at the start of a series."""
        lags = np.diff(nodes.values[:, 0], prepend=nodes.values[:1, 0])
        lags[1:][np.diff(nodes.codes) != 0] = 0.0
        return lags

    def shape(self, nodes: TermRows) -> Shape:
        lags = self.lags(nodes)
        lags = lags[lags > 0] if lags.any() else np.ones(1)
        typical, whole = float(np.median(lags)), np.rint(lags)
        if self.spec.kind == "ar1" and np.abs(lags - whole).max() < 1e-9 and whole.max() < 2**53:
            unit = int(np.gcd.reduce(whole.astype(np.int64)))
            # The sign of rho shows only at odd lags, and only if they are short.
            if unit % 2 and typical <= 3 * unit:
                return SignedRho(unit)
        return Decay(typical, float(lags.min()), as_range=self.spec.kind != "ar1")

    def parents(self, nodes: TermRows) -> Ints:
        own = np.arange(len(nodes.codes))
        return np.column_stack([own, own - (self.lags(nodes) > 0)])

    def innovations(
        self, nodes: TermRows, parents: Ints, shape: Shape | None, phi: float
    ) -> tuple[Floats, Floats]:
        assert shape is not None
        lags = self.lags(nodes)
        r, slope = (part * (lags > 0) * (1 - _NUGGET) for part in shape.correlation(phi, lags)[:2])
        scale = 1 / np.sqrt((1 - r) * (1 + r))
        change = slope * scale**3
        return np.column_stack([scale, -r * scale]), np.column_stack([r * change, -change])

    def interpolate(self, values: Floats, nodes: TermRows, rows: TermRows) -> Interpolation:
        size, time = len(nodes.codes), rows.values[:, 0]
        # Complex numbers sort by their real part first: here, by group and then by time.
        keys = nodes.codes + 1j * nodes.values[:, 0]
        after = np.searchsorted(keys, rows.codes + 1j * np.nan_to_num(time), side="right")
        sides = np.column_stack([after - 1, after])
        index = sides.clip(0, size - 1)
        usable = (index == sides) & (nodes.codes[index] == rows.codes[:, None])
        usable &= np.isfinite(time)[:, None]
        lags = np.where(usable, np.abs(nodes.values[index, 0] - time[:, None]), 0.0)
        r = self.correlation(values, lags) * usable
        r[(lags[:, 0] == 0) & usable[:, 0], 1] = 0.0
        r[np.abs(r.prod(axis=1)) > 1 - _NUGGET, 1] = 0.0
        weight = r * (1 - r[:, ::-1] ** 2) / (1 - r.prod(axis=1, keepdims=True) ** 2 + 1e-300)
        index = np.where(usable, index, index[:, ::-1])
        residual = np.maximum(1 - (weight * r).sum(axis=1), 0.0)
        known = usable.any(axis=1)
        return Interpolation(Stencil(index, weight, size), residual * known, known)
