"""The three links, each with its distribution function and its averages over a normal variable."""

from limen.families.links import LINKS, Link, get_link

__all__ = ["LINKS", "Link", "get_link"]
