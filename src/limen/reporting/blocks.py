"""What a page is made of. Everything is plain text; only the template writes markup."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from limen.errors import LimenError, LimitError, warn
from limen.results.summary import Section

T = TypeVar("T")


@dataclass(frozen=True)
class Text:
    """A paragraph, or with the style "code" a listing. `lead` opens it in bold."""

    text: str
    lead: str = ""
    style: str = "plain"  # or "warning", "missing", "note", "fact", "code"
    items: tuple[str, ...] = ()  # a list under the paragraph
    quoted: str = ""  # an error's text, which may hold values of the data and so needs labels=True


@dataclass(frozen=True)
class Table:
    section: Section
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Picture:
    source: str  # a data URL
    width: int
    height: int
    title: str
    caption: str


@dataclass(frozen=True)
class Card:
    """One check, with its verdict in words."""

    title: str
    verdict: str
    flagged: bool
    message: str
    blocks: list[Block]


Block = Text | Table | Picture | Card


@dataclass(frozen=True)
class Part:
    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)


class Omitted(LimenError):
    """The report's own reason for leaving a part out, which holds nothing from the data."""


def attempt(what: str, work: Callable[[], T]) -> T | Text:
    """The result, or a paragraph that says why there is none. One part never costs the page."""
    try:
        return work()
    except TimeoutError:  # a caller's alarm, which must stop the page as Ctrl-C does
        raise
    except (Omitted, LimitError) as error:
        return Text(str(error), f"{what}: not available.", "missing")
    except LimenError as error:
        reason = str(error)
    except Exception as error:  # the fit may have taken an hour
        reason = f"It failed unexpectedly ({type(error).__name__}: {error})."
        warn(f"The report lacks a part: {what}. {reason}")
    return Text("", f"{what}: not available.", "missing", quoted=reason)


def gather(what: str, work: Callable[[], list[Block]]) -> list[Block]:
    """Some blocks, or the paragraph that stands in for them."""
    found = attempt(what, work)
    return [found] if isinstance(found, Text) else found
