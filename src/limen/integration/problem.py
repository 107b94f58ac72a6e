"""A sample, a link and terms, in the working coordinates that every integrator shares."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from limen._numerics.arrays import Floats, Ints
from limen._numerics.whitening import Whitening, whiten
from limen.data.sample import Sample
from limen.families import Link
from limen.integration.chart import Chart
from limen.terms import Grouped, Nodes, Term


@dataclass(frozen=True, eq=False)
class Problem:
    """Working parameters are the coefficients of the whitened design, then each term's chart."""

    sample: Sample
    link: Link
    fixed: Whitening
    charts: tuple[Chart, ...]
    known_nodes: dict[Term, Nodes] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, link: Link, terms: tuple[Term, ...]) -> Problem:
        fixed = whiten(sample.rows.fixed)
        charts, known, first = [], {}, fixed.basis.shape[1]
        for term, rows in zip(terms, sample.rows.terms, strict=True):
            nodes = None
            if not isinstance(term, Grouped):
                known[term] = term.nodes(rows)
                nodes = known[term].rows
            charts.append(Chart.of(term, rows, nodes, first))
            first = charts[-1].span.stop
        return cls(sample, link, fixed, tuple(charts), known)

    def with_sample(self, sample: Sample) -> Problem:
        """The same coordinates on other rows."""
        known = self.known_nodes if sample.rows is self.sample.rows else {}
        return dataclasses.replace(self, sample=sample, known_nodes=known)

    def subset(self, index: Ints) -> Problem:
        """The same coordinates on some of the rows."""
        return self.with_sample(self.sample.subset(index))

    def nodes(self, t: int) -> Nodes:
        """The nodes of term `t`."""
        term = self.charts[t].term
        if term not in self.known_nodes:
            self.known_nodes[term] = term.nodes(self.sample.rows.terms[t])
        return self.known_nodes[term]

    @property
    def rank(self) -> int:
        """The number of working coefficients."""
        return self.fixed.basis.shape[1]

    @property
    def size(self) -> int:
        """The number of working parameters."""
        return self.charts[-1].span.stop if self.charts else self.rank

    @cached_property
    def constant(self) -> float:
        """The binomial coefficients' part of the log-likelihood."""
        s = self.sample
        if s.trials.max() == 1:
            return 0.0
        ways = (
            gammaln(s.trials + 1) - gammaln(s.successes + 1) - gammaln(s.trials - s.successes + 1)
        )
        for weights in (s.weights, s.cluster_weights):
            ways = ways if weights is None else ways * weights
        return float(ways.sum())

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for chart in self.charts:
            if chart.shape:
                lower[chart.entries.stop], upper[chart.entries.stop] = chart.shape.bounds
        return lower, upper

    def reported(self, theta: Floats) -> Floats:
        """Coefficients (zero where aliased), then each term's parameters."""
        coefficients = self.fixed.basis @ theta[: self.rank]
        return np.concatenate([coefficients, *(chart.reported(theta) for chart in self.charts)])

    def working(self, values: Floats) -> Floats:
        """The inverse of `reported`."""
        p = len(self.fixed.basis)
        terms = (chart.working(values[p - self.rank :][chart.span]) for chart in self.charts)
        return np.concatenate([self.fixed.inverse @ values[:p], *terms])

    def jacobian(self, theta: Floats) -> Floats:
        """The derivative of `reported`; zero for a value on its boundary."""
        p = len(self.fixed.basis)
        jacobian = np.zeros((p - self.rank + self.size, self.size))
        jacobian[:p, : self.rank] = self.fixed.basis
        for chart in self.charts:
            for j in range(chart.span.start, chart.span.stop):
                step = np.eye(self.size)[j] * 1e-6
                with np.errstate(invalid="ignore"):  # an infinite range stays so
                    change = chart.reported(theta + step) - chart.reported(theta - step)
                jacobian[p - self.rank :][chart.span, j] = np.nan_to_num(change / 2e-6)
        return jacobian
