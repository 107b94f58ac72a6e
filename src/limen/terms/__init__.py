"""Random terms: one class for each covariance structure."""

from limen.data.sample import RandomTerm
from limen.terms.base import Nodes, Parameter, Term
from limen.terms.grouped import Grouped
from limen.terms.serial import Serial
from limen.terms.spatial.field import Spatial

__all__ = ["Grouped", "Nodes", "Parameter", "Serial", "Spatial", "Term", "make_term"]


def make_term(spec: RandomTerm) -> Term:
    """The covariance structure that a formula's term names."""
    if spec.kind == "grouped":
        return Grouped(spec)
    # An exponential field on a line is Markov: the same model as AR(1).
    markov = spec.kind == "ar1" or (len(spec.effects) == 1 and spec.nu == 0.5)
    return Serial(spec) if markov else Spatial(spec)
