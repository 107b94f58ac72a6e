"""The container of a saved model: a zip file of one JSON document and plain arrays."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from limen._numerics import memory
from limen.errors import LimitError, require_valid

FORMAT, VERSION = "limen model", 2
MANIFEST = "model.json"
_ALWAYS_ALLOWED = 64 * 2**20  # bytes that a file may unpack to, or else
_MOST_EXPANSION = 20  # times its own size


def write_archive(file: IO[bytes], manifest: dict[str, Any], arrays: dict[str, NDArray]) -> None:
    """Nothing is compressed or dated, so the same model always gives the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.ascontiguousarray(array), (1, 0), allow_pickle=False)


class Archive:
    """Members are checked against their CRC-32 as they are read."""

    def __init__(self, file: IO[bytes]) -> None:
        self.zip = zipfile.ZipFile(file)
        members = self.zip.infolist()
        unpacked = sum(member.file_size for member in members)
        limit = max(_ALWAYS_ALLOWED, _MOST_EXPANSION * file.seek(0, os.SEEK_END))
        if unpacked > limit:
            raise LimitError(
                f"The model file unpacks to {unpacked / 2**20:,.0f} MB, and the limit for a file "
                f"of its size is {limit / 2**20:,.0f} MB. Use the file as limen saved it."
            )
        memory.require(2 * unpacked, "Loading this model", "Save it without its data.")
        plain = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        require_valid(all(member.compress_type in plain for member in members), "the compression")

    def _read(self, name: str) -> bytes:
        if name not in self.zip.namelist():
            raise ValueError(f"{name} is missing")
        with self.zip.open(name) as member:  # a size bounds what is inflated, should it lie
            return member.read(self.zip.getinfo(name).file_size + 1)

    def manifest(self) -> Any:
        return json.loads(self._read(MANIFEST))

    def array(self, name: str, kinds: str, *shape: int | None) -> NDArray:
        """An array of one of these dtype kinds and this shape, in which None is any length."""
        content = self._read(f"{name}.npy")
        stream = io.BytesIO(content)
        require_valid(npy.read_magic(stream) == (1, 0), name)
        found, fortran, dtype = npy.read_array_header_1_0(stream)
        require_valid(dtype.kind in kinds and not fortran, f"the type of {name}")
        fits = len(found) == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, found, strict=True)
        )
        require_valid(fits, f"the shape of {name}")
        require_valid(math.prod(found) * dtype.itemsize == len(content) - stream.tell(), name)
        values = np.frombuffer(content, dtype, offset=stream.tell()).reshape(found)
        return values.astype(dtype.newbyteorder("="))

    def floats(self, name: str, *shape: int | None, low: float = -math.inf) -> NDArray:
        """Finite numbers, from `low` up."""
        values = self.array(name, "f", *shape).astype(np.float64, copy=False)
        require_valid((np.isfinite(values) & (values >= low)).all(), f"a value in {name}")
        return values

    def indices(self, name: str, stop: int, *shape: int | None, low: int = 0) -> NDArray:
        """Whole numbers from `low` up to, but not including, `stop`."""
        values = self.array(name, "i", *shape).astype(np.int64, copy=False)
        require_valid(((values >= low) & (values < stop)).all(), f"an index in {name}")
        return values
