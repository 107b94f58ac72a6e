"""How kernels are compiled and cached.

Kernels never allocate: callers pass outputs and scratch space in. That lets numba drop
reference counting, which would otherwise cost more than the arithmetic of a small cluster.

numba has no public way to change how a function is cached, so `_Cache` and the `_nrt` option use
its private names, and pyproject.toml admits only the versions that they were tested with.
"""

import contextlib
import functools
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize

from limen._numerics import lanes, progress

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},  # fused multiply-add only: NaN and infinity keep their meaning
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and cache it between runs."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small function into the body of the kernels that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


class _Cache(caching.NullCache):
    """numba's cache files, where anything stale, damaged or unwritable only means compiling.

    Loading skips numba's preparation of its compiler, which takes a third of a short run.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _disk(self) -> Any:
        return caching.FunctionCache(self._function)  # raises if no folder is writable

    def load_overload(self, signature: Any, context: Any) -> Any:
        key = self._key(signature, context.codegen())
        try:
            if entry := self._disk._cache_file.load(key):
                checksum, code = entry
                if checksum == _checksum(key, code):
                    return self._disk._impl.rebuild(context, pickle.loads(code))
        except Exception:  # unpickling damaged bytes can raise anything
            with contextlib.suppress(OSError, RuntimeError):
                self._disk.flush()
        progress.announce("compiling for this machine, once; later runs start at once")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        key = self._key(signature, result.codegen)
        with contextlib.suppress(Exception):  # a full disk, or an index that could not be mended
            if self._disk._impl.check_cachable(result):
                code = serialize.dumps(self._disk._impl.reduce(result))
                self._disk._cache_file.save(key, (_checksum(key, code), code))

    def _key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        checked = bool(numba.config.BOUNDSCHECK)
        return str(signature), codegen.magic_tuple(), checked, digest(self._function)


def _checksum(key: tuple[Any, ...], code: bytes) -> bytes:
    # With the key, since an interrupted write can leave the index pointing to older code.
    return hashlib.sha256(repr(key).encode() + code).digest()


def digest(function: Callable[..., Any]) -> str:
    """A hash of a function and all that it compiles in. numba watches only the function's file."""
    # No name leads to the options, or to the operators of lanes.
    parts = [repr(_OPTIONS), Path(lanes.__file__).read_text(encoding="utf-8")]
    return hashlib.sha256("\0".join([*parts, *_describe(function, set())]).encode()).hexdigest()


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    """Text for a value, the same in every process, that follows the names in our functions."""
    options = getattr(value, "targetoptions", None)
    value = getattr(value, "__wrapped__", value)  # a compiled function's or an intrinsic's source
    parts: Any = ()
    if inspect.isfunction(value) and (options or value.__module__.startswith("limen.")):
        yield f"{value.__module__}.{value.__qualname__} {options}"
        if value not in seen:
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            named = _named(value.__globals__, _names(value.__code__))
            parts = value.__code__, value.__defaults__, cells, list(named)
    elif inspect.iscode(value):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        parts = value.co_consts
    elif isinstance(value, tuple | list):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        parts = value
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    else:
        yield f"{getattr(value, '__name__', None) or repr(value)} {getattr(value, '_fields', '')}"
    for part in parts:
        yield from _describe(part, seen)


def _names(code: Any) -> list[str]:
    """The globals and attributes that code reads, with those of the functions inside it."""
    inner = [name for part in code.co_consts if inspect.iscode(part) for name in _names(part)]
    return [*code.co_names, *inner]


def _named(namespace: dict[str, Any], names: list[str]) -> Iterator[Any]:
    """The values of these names, looked up also in our modules that they lead to."""
    for name in filter(namespace.__contains__, names):
        yield (value := namespace[name])
        if inspect.ismodule(value) and value.__name__.partition(".")[0] == "limen":
            yield from _named(vars(value), [other for other in names if other != name])
