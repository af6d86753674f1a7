"""Versioned .npz files: written atomically, holding no pickle, and read without being trusted.

The member `header` is a JSON object in UTF-8, whose `format` and `version` say what the file is.
Every other member is an array of numbers.
"""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from oxicuda_py.errors import InsufficientMemory, InvalidModelFile, RecsysError
from oxicuda_py.host.files import atomic_write
from oxicuda_py.host.memory import format_bytes, free_host_memory

Arrays = dict[str, NDArray[Any]]

_HEADER = "header"
_OUR_NAME = b'"oxicuda '
_MAX_HEADER_BYTES = 1 << 20
# We do not compress, but others may have. Real weights shrink far less than this.
_MAX_EXPANSION = 100
_ZIP_MAGIC = b"PK\x03\x04"


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
) -> None:
    """Write a file of this `kind`, such as "model". The header must be JSON-able."""
    text = json.dumps({"format": f"oxicuda {kind}", "version": version, **header})
    members: dict[str, Any] = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_write(path) as file:
        np.savez(file, **members)


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], Arrays]:
    """The header and arrays that `write_archive` was given, for any format up to `version`."""
    with Path(path).open("rb") as file:
        if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
            raise _foreign(path, kind)
        try:
            return _read(file, path, kind, version)
        except (RecsysError, MemoryError):
            raise
        except Exception as error:  # zipfile, NumPy and json raise a dozen types for bad bytes
            raise damaged(path, kind, f"it is cut short or corrupt: {error}") from error


def damaged(path: str | os.PathLike[str], kind: str, fault: str) -> InvalidModelFile:
    """The error for a file that is ours but cannot be used."""
    return InvalidModelFile(
        f"The {kind} file {os.fspath(path)} is damaged ({fault}). Copy it or make it again."
    )


def _foreign(path: str | os.PathLike[str], kind: str) -> InvalidModelFile:
    return InvalidModelFile(
        f"{os.fspath(path)} is not an oxicuda {kind} file. Give a .npz {kind} that oxicuda wrote."
    )


def _read(
    file: BinaryIO, path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], Arrays]:
    file_size = os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        first = members.pop(_HEADER, None)
        if not first or first.file_size > _MAX_HEADER_BYTES or _OUR_NAME not in archive.read(first):
            raise _foreign(path, kind)
        header = json.loads(_read_array(archive, first).tobytes())
        if not isinstance(header, dict) or header.pop("format", None) != f"oxicuda {kind}":
            raise _foreign(path, kind)
        found = header.pop("version", None)
        if type(found) is not int or found < 1:
            raise damaged(path, kind, "it states no format version")
        if found > version:
            raise InvalidModelFile(
                f"{os.fspath(path)} is in {kind} format {found}, which is newer than the format "
                f"{version} that this release reads. Upgrade oxicuda_py."
            )
        needed = sum(member.file_size for member in members.values())
        if needed > _MAX_EXPANSION * file_size + _MAX_HEADER_BYTES:
            fault = f"it claims {format_bytes(needed)} in {format_bytes(file_size)}"
            raise damaged(path, kind, fault)
        if needed > _MAX_HEADER_BYTES and needed > (free := free_host_memory()):
            raise InsufficientMemory(
                f"Reading {os.fspath(path)} needs {format_bytes(needed)} of memory, and "
                f"{format_bytes(free)} is free. Free some, or fit a smaller model with top_k."
            )
        return header, {name: _read_array(archive, member) for name, member in members.items()}


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """NumPy allocates whatever shape a member claims, so hold the claim to its size first."""
    with archive.open(member) as stream:
        major, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.kind not in "biuf":
            raise ValueError(f"{member.filename} holds {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} claims the shape {shape}, unlike its size")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
