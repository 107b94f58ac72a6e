"""Expectation propagation, for terms that do not nest."""

from limen.integration.propagation.refined import Refined

__all__ = ["Refined"]
