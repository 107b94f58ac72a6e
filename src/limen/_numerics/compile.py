"""How kernels are compiled and cached.

Kernels never allocate: callers pass outputs and scratch space in. That lets numba drop
reference counting, which would otherwise cost more than the arithmetic of a small cluster.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

from limen._numerics import progress

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},  # fused multiply-add only: NaN and infinity keep their meaning
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _Cache(caching.FunctionCache):
    """numba's own first imports all that compiling needs, which takes a third of a short run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and cache it between runs."""
    # numba only watches the function's own file, so name the cache after its callees' too.
    function.__qualname__ += "_" + _digest(function.__module__)
    dispatcher = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
        dispatcher._cache = _Cache(function)
    return dispatcher


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small function into the body of the kernels that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@functools.cache
def _digest(module: str) -> str:
    path = Path(__file__).parents[2] / f"{module.replace('.', '/')}.py"
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    if not re.search(r"^ *@(kernel|routine|inline|intrinsic)", source, flags=re.MULTILINE):
        return ""
    callees = re.findall(r"^from (limen[\w.]*) import", source, flags=re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, callees)]).encode()).hexdigest()[:12]


class _CompilationNotice(event.Listener):
    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("limen."):
            progress.announce("compiling for this machine, once; later runs start at once")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
