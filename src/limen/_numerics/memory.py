"""Refuse work that cannot fit in memory, before allocating for it."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from pathlib import Path

from limen.errors import LimenError, LimitError

_GB = 1e9


def require(n_bytes: float, what: str, remedy: str) -> None:
    """Raise `LimitError` if `what` needs more memory than this process may use.

    Examples
    --------
    >>> require(1000, "A small table", "Use fewer rows.")
    """
    allowed = allowance()
    if n_bytes > allowed:
        raise LimitError(
            f"{what[:1].upper()}{what[1:]} needs about {_gigabytes(n_bytes)} of memory, and the "
            f"limit here is {_gigabytes(allowed)}. {remedy}"
        )


def allowance() -> float:
    """Bytes that may be used: `LIMEN_MEMORY_GB`, or else the tightest limit of the machine."""
    chosen = os.environ.get("LIMEN_MEMORY_GB")
    if not chosen:
        return min(_installed(), _container_limit(), _address_limit())
    with contextlib.suppress(ValueError):
        if float(chosen) > 0:
            return float(chosen) * _GB
    raise LimenError(f"LIMEN_MEMORY_GB is {chosen!r}; set it to a number above 0.")


def _gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / _GB:,.0f} GB" if n_bytes >= 100 * _GB else f"{n_bytes / _GB:.3g} GB"


@functools.cache
def _installed() -> float:
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 if known else math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@functools.cache
def _container_limit(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> float:
    """The smallest limit on this process's control group and the groups above it."""
    limit = math.inf
    with contextlib.suppress(OSError):
        for line in membership.read_text(encoding="utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents) if file else ():
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    limit = min(limit, int((root / controller / folder / str(file)).read_bytes()))
    return limit


def _address_limit() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return math.inf if soft == resource.RLIM_INFINITY else soft
