"""A status line on standard error for work that takes a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PATIENCE = 2.0  # seconds of silence before the first line


class _StatusLine:
    def __init__(self) -> None:
        self.live = sys.stderr is not None and sys.stderr.isatty()
        self.started = time.monotonic()
        self.due = self.started + _PATIENCE
        self.width = 0
        self.announced = ""

    def write(self, message: str) -> None:
        now = time.monotonic()
        line = f"limen: {message} [{now - self.started:.0f} s]"
        if self.live:
            print("\r" + line.ljust(self.width), end="", file=sys.stderr, flush=True)
            self.width = len(line)
        else:
            print(line, file=sys.stderr, flush=True)
        self.due = now + (0.1 if self.live else 5.0)

    def clear(self) -> None:
        if self.width:
            print("\r" + " " * self.width + "\r", end="", file=sys.stderr, flush=True)


_current: ContextVar[_StatusLine | None] = ContextVar("status_line", default=None)


@contextmanager
def showing(enabled: bool = True) -> Iterator[None]:
    """Show (or silence) what is reported inside this block."""
    outer = _current.get()
    line = (outer or _StatusLine()) if enabled else None
    token = _current.set(line)
    try:
        yield
    finally:
        _current.reset(token)
        if line is not None and outer is None:
            line.clear()


def report(message: str) -> None:
    """Say how far the work has come. Nothing is shown until it has run for a while."""
    line = _current.get()
    if line is not None and time.monotonic() >= line.due:
        line.write(message)


def announce(message: str) -> None:
    """Say at once, and only once, that something slow is starting."""
    line = _current.get()
    if line is not None and line.announced != message:
        line.announced = message
        line.write(message)
