"""Write results so that no file is left half written, and no input is lost."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from typing import IO, Any

from limen.errors import LimenError


def write_atomically(
    path: str | os.PathLike[str],
    content: bytes | str | Callable[[IO[bytes]], object],
    *,
    inputs: Iterable[Any] = (),
) -> None:
    """Write a file whole or not at all.

    Parameters
    ----------
    path : path
    content : bytes, text, or a function that writes to the binary file it is given
    inputs : paths
        Files that must not be overwritten, under any name. Entries that are not paths, such as
        frames, are ignored.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_atomically(f"{folder}/note.txt", "done")
    ...     pathlib.Path(folder, "note.txt").read_text()
    'done'
    """
    check_output(path, inputs=inputs)

    def write(file: IO[bytes]) -> None:
        if callable(content):
            content(file)
        else:
            file.write(content.encode() if isinstance(content, str) else content)

    target = os.path.expanduser(path)
    try:
        if os.path.exists(target) and not os.path.isfile(target):  # a pipe or device stays one
            with open(target, "wb") as file:
                write(file)
        else:
            _replace(os.path.realpath(target), write)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LimenError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from None


def check_output(path: str | os.PathLike[str], *, inputs: Iterable[Any] = ()) -> None:
    """Refuse a path that cannot or must not be written. Call it before long work, too."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise LimenError(f"The output must be a file's path, not {path!r}.")
    name, target = os.fspath(path), os.path.expanduser(path)
    if os.path.isdir(target) or not os.path.basename(target):
        raise LimenError(f"Cannot write {name!r}: it names a folder. Give a file name.")
    if not os.path.isdir(os.path.dirname(target) or "."):
        raise LimenError(f"Cannot write {name!r}: its folder does not exist.")
    if not os.path.isfile(target):
        return
    for source in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if isinstance(source, str | os.PathLike) and _is_same(source, target):
            raise LimenError(f"The output {name!r} would overwrite an input. Choose another name.")
    if not os.access(target, os.W_OK):
        raise LimenError(f"Cannot write {name!r}: it is read-only.")


def _is_same(source: str | os.PathLike[str], target: str) -> bool:
    try:
        given = os.fstat(0) if source == "-" else os.stat(os.path.expanduser(source))
    except OSError:
        return False
    return os.path.samestat(given, os.stat(target))


def _replace(target: str, write: Callable[[IO[bytes]], None]) -> None:
    draft = os.path.join(os.path.dirname(target), f".limen-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            write(file)
            if not file.closed:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
