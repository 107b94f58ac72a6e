"""Families of outcomes, and the three links that they share."""

from limen.families.family import Binomial, Family
from limen.families.links import LINKS, Link, get_link
from limen.families.ordered import Ordered
from limen.families.several import Several

__all__ = ["LINKS", "Binomial", "Family", "Link", "Ordered", "Several", "get_link"]
