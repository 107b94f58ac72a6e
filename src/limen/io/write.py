"""Write results so that no file is left half written, no input is lost, and text stays text."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
import pandas as pd

from limen.data.spelling import MISSING
from limen.errors import LimenError

_FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_ANY_DIGIT = str.maketrans("123456789", "000000000")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?0?[0-9]|[eE]-[0-9]+)?")
_LONGEST_WHOLE = 10**15  # Excel and Stata round whole numbers with more digits than this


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
    path = os.path.expanduser(source)
    try:
        given = os.fstat(0) if source == "-" else os.stat(path)
    except OSError:
        return False
    if given.st_ino:
        return os.path.samestat(given, os.stat(target))
    # Some network and cloud drives give every file the inode 0.
    return len({os.path.normcase(os.path.realpath(name)) for name in (path, target)}) == 1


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


def write_table(frame: pd.DataFrame, path: Any, inputs: Iterable[Any] = ()) -> None:
    """Write a frame, without its index, in the format that the path's extension names.

    "-" writes CSV to standard output. Text that a spreadsheet would run as a formula gets a
    leading apostrophe.

    Examples
    --------
    >>> write_table(pd.DataFrame({"site": ["=1+1", "-2"], "p": [0.5, -0.25]}), "-")
    site,p
    '=1+1,0.5
    -2,-0.25
    """
    if path == "-":
        return _write_text(frame, sys.stdout)
    write = table_writer(path, inputs)
    try:
        write_atomically(path, partial(write, frame))
    except (LimenError, OSError, MemoryError):
        raise
    except Exception as error:  # each library has its own errors for what its format cannot hold
        raise LimenError(f"Cannot write {os.fspath(path)!r}: {error} Write a .csv file.") from error


def write_points(frame: pd.DataFrame, longitude: Any, latitude: Any, path: Any) -> None:
    """Write GeoJSON (RFC 7946): each row is a point, or has no geometry if its place is NaN."""
    east, north = np.array([longitude, latitude], dtype=float)
    if (outside := (east < -180) | (east > 360) | (np.abs(north) > 90)).any():
        raise LimenError(
            f"GeoJSON takes longitude, then latitude, in degrees, and a row is at "
            f"{east[outside][0]:g}, {north[outside][0]:g}. Name such columns, or write a .csv file."
        )
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise LimenError(f"GeoJSON cannot hold two columns called {name!r}. Rename one.")
    places = np.column_stack([np.where(east > 180, east - 360, east), north]).tolist()
    rows = _typed(frame, True).to_json(orient="records", date_format="iso", double_precision=15)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": place} if known else None,
            "properties": row,
        }
        for place, known, row in zip(
            places, np.isfinite(east + north), json.loads(rows), strict=True
        )
    ]
    text = json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)
    write_atomically(path, lambda file: file.write(text.encode()))


def table_writer(path: Any, inputs: Iterable[Any] = ()) -> Callable[[pd.DataFrame, Any], object]:
    """The writer for a path's extension, or a refusal. Call it before long work, too."""
    check_output(path, inputs=inputs)
    name = os.fspath(path)
    stem, extension = os.path.splitext(name.lower())
    extension = os.path.splitext(stem)[1] + extension if extension == ".gz" else extension
    if (extension := extension or ".csv") not in _WRITERS:
        raise LimenError(
            f"Cannot write {name!r}: the extension names the format, and limen does not write "
            f"{extension}. End the name in {', '.join(_WRITERS)}."
        )
    library, write = _WRITERS[extension]
    if library and not find_spec(library):
        raise LimenError(f"Writing {name!r} needs another package: pip install {library}")
    return write


def _write_text(frame: pd.DataFrame, file: Any, **options: Any) -> None:
    _inert_frame(frame).to_csv(file, index=False, lineterminator="\n", **options)


def _typed(frame: pd.DataFrame, long_as_text: bool = False) -> pd.DataFrame:
    """For a format with types: cells that were typed as plain numbers become numbers."""
    typed = frame.reset_index(drop=True)
    typed.attrs = {}
    for i, (_, column) in enumerate(list(typed.items())):
        if frame.attrs.get("verbatim") and column.dtype == object:
            present = column.mask(column.isin(MISSING))
            if all(map(_PLAIN_NUMBER.fullmatch, present.dropna().unique())):
                whole = not present.hasnans and not re.search("[.eE]", "".join(present))
                typed.isetitem(i, present.astype("int64" if whole else "float64"))
        elif long_as_text and column.dtype.kind in "iu" and (column.abs() >= _LONGEST_WHOLE).any():
            typed.isetitem(i, column.astype("string").fillna("").astype(object))
    return typed


def _inert_frame(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {i: _inert_column(column) for i, (_, column) in enumerate(frame.items())}
    safe = pd.DataFrame(columns, copy=False)
    safe.columns = pd.Index([_inert(str(name)) for name in frame.columns])
    return safe


def _inert_column(column: pd.Series) -> Any:
    if column.dtype.kind in "biufmM":
        return column.array
    cells = column.tolist()
    # Cells that differ only in their digits are treated alike, so a few stand for them all.
    shapes = "\0".join(map(str, cells)).translate(_ANY_DIGIT).split("\0")
    if len(shapes) != len(cells) or any(_inert(shape) != shape for shape in set(shapes)):
        cells = list(map(_inert, cells))
    return pd.Series(cells, dtype=object).array


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    runs = _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    # The writer quotes a line feed but not a bare carriage return, which would start a new row.
    return ("'" + cell if runs else cell).replace("\r\n", "\n").replace("\r", "\n")


# By extension: the optional library that pandas needs, and the call.
_WRITERS: dict[str, tuple[str, Callable[[pd.DataFrame, Any], object]]] = {
    ".csv": ("", _write_text),
    ".txt": ("", _write_text),
    ".tsv": ("", partial(_write_text, sep="\t")),
    ".csv.gz": ("", partial(_write_text, compression={"method": "gzip", "filename": ""})),
    ".parquet": ("pyarrow", lambda frame, file: _typed(frame).to_parquet(file, index=False)),
    ".feather": ("pyarrow", lambda frame, file: _typed(frame).to_feather(file)),
    ".dta": (
        "",
        lambda frame, file: _typed(frame, True).to_stata(file, write_index=False, version=118),
    ),
    ".xlsx": (
        "openpyxl",
        lambda frame, file: _inert_frame(_typed(frame, True)).to_excel(
            file, index=False, engine="openpyxl"
        ),
    ),
}
