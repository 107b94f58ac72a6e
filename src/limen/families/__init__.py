"""Families of outcomes, and the three links that they share."""

from limen.families.family import Binomial, Family
from limen.families.links import LINKS, Link, get_link

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Binomial,)}

__all__ = ["FAMILIES", "LINKS", "Binomial", "Family", "Link", "get_link"]
