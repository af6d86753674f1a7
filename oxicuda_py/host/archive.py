"""Versioned .npz files: written atomically, holding no pickle, and read without being trusted.

The member `header` is a JSON object in UTF-8, whose `format` and `version` say what the file is.
Every other member is an array of numbers, which starts on a cache line so that it can be mapped.
"""

import errno
import io
import json
import math
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.errors import InsufficientMemory, InvalidConfig, InvalidModelFile, RecsysError
from oxicuda_py.host.files import atomic_write
from oxicuda_py.host.memory import format_bytes, require_memory

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
File = str | os.PathLike[str] | IO[bytes]

_HEADER = "header"
_OUR_NAME = b'"oxicuda '
_MAX_HEADER_BYTES = 1 << 20
# We do not compress, but others may have. Real weights shrink far less than this.
_MAX_EXPANSION = 100
_ZIP_MAGIC, _END_MAGIC, _ZIP64_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06"
_ENTRY_BYTES, _END_BYTES, _MOST_IN_16_BITS = 46, 22, 0xFFFF
_ALIGNMENT = 64  # NumPy pads an array's own header to a multiple of it.
_LOCAL_HEADER_BYTES, _ZIP64_FIELD_BYTES = 30, 20
_PADDING_FIELD = 0xD935  # the id of the extra field that Android's zipalign pads with
# Python begins a streamed member with this date and zip64 field, and so do we and NumPy.
_STREAMED_DATE, _ZIP64_FIELD = (1980, 1, 1, 0, 0, 0), b"\x01\x00\x10\x00"
_NO_ROOM = "Free some memory, or fit a smaller model with row_top_k."


@dataclass(frozen=True)
class ArchiveFormat:
    kind: str  # such as "model"
    # The nth turns the contents of format n into those of format n + 1, in place.
    migrations: tuple[Callable[[Header, Arrays], None], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def write(
        self, file: File, header: Header, arrays: Mapping[str, Any], *, only_if_new: bool = False
    ) -> None:
        text = json.dumps({"format": f"oxicuda {self.kind}", "version": self.version, **header})
        members: dict[str, Any] = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
        with (
            (
                atomic_write(file, only_if_new=only_if_new)
                if isinstance(file, str | os.PathLike)
                else nullcontext(_binary(file, "write"))
            ) as stream,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            for name, array in members.items():
                _write_array(archive, name, array)

    def read(self, file: File, mapped: bool = False) -> tuple[Header, Arrays]:
        """What `write` was given, or would be today if the file is of an older format."""
        is_path = isinstance(file, str | os.PathLike)
        opened: Any = file
        with Path(opened).open("rb") if is_path else nullcontext(_binary(file, "read")) as source:
            can_seek = hasattr(source, "seekable") and source.seekable()
            stream = source if can_seek else io.BytesIO(source.read())
            if stream.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
                raise self._foreign(file)
            try:
                return self._unpack(stream, file, mapped, is_path and can_seek)
            except (RecsysError, ImportError):
                raise
            except Exception as error:  # zipfile, NumPy and json raise a dozen types for bad bytes
                _raise_if_the_machine_failed(error, file)
                raise self.damaged(file, f"it is cut short or corrupt: {error}") from error

    def damaged(self, file: File, fault: str) -> InvalidModelFile:
        """The error for a file that is ours but cannot be used."""
        return InvalidModelFile(
            f"The {self.kind} file {name_of(file)} is damaged ({fault}). Copy it or make it again."
        )

    def _foreign(self, file: File) -> InvalidModelFile:
        remedy = (
            "Give" if isinstance(file, str | os.PathLike) else "Rewind it with seek(0), or give"
        )
        return InvalidModelFile(
            f"{name_of(file)} is not an oxicuda {self.kind} file. "
            f"{remedy} a .npz {self.kind} that oxicuda wrote."
        )

    def _unpack(
        self, stream: IO[bytes], file: File, mapped: bool, can_map: bool
    ) -> tuple[Header, Arrays]:
        file_size = stream.seek(0, os.SEEK_END)
        with zipfile.ZipFile(stream) as archive:
            _check_directory(archive, stream, file_size)
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            top = members.pop(_HEADER, None)
            if not top or top.file_size > _MAX_HEADER_BYTES or _OUR_NAME not in archive.read(top):
                raise self._foreign(file)
            header = json.loads(_read_array(archive, top).tobytes())
            version = self._take_version(header, file)
            needed = sum(member.file_size for member in members.values())
            if needed > _MAX_EXPANSION * file_size + _MAX_HEADER_BYTES:
                fault = f"it claims {format_bytes(needed)} in {format_bytes(file_size)}"
                raise self.damaged(file, fault)
            can_map &= all(each.compress_type == zipfile.ZIP_STORED for each in members.values())
            if mapped and can_map:
                # The pages are shared until written to, and compiled code wants writeable arrays.
                pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
                arrays = {name: _map_array(pages, member) for name, member in members.items()}
            else:
                with suppress(ImportError):  # A server with NumPy alone cannot tell what is free.
                    require_memory(needed, f"Reading {name_of(file)}", _NO_ROOM)
                arrays = {name: _read_array(archive, member) for name, member in members.items()}
        for migrate in self.migrations[version - 1 :]:
            migrate(header, arrays)
        return header, arrays

    def _take_version(self, header: Any, file: File) -> int:
        if not isinstance(header, dict) or header.pop("format", None) != f"oxicuda {self.kind}":
            raise self._foreign(file)
        found = header.pop("version", None)
        if type(found) is not int or found < 1:
            raise self.damaged(file, "it states no format version")
        if found > self.version:
            raise InvalidModelFile(
                f"{name_of(file)} is in {self.kind} format {found}, which is newer than the format "
                f"{self.version} that this release reads. Upgrade oxicuda_py."
            )
        return found


def name_of(file: File) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return str(getattr(file, "name", f"<{type(file).__name__}>"))


def _binary(file: Any, method: str) -> Any:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise InvalidConfig(
            f"Give a path, or a file that is open to {method} bytes, not {type(file).__name__}."
        )
    return file


def _write_array(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    member = zipfile.ZipInfo(f"{name}.npy")
    start = archive.start_dir + _LOCAL_HEADER_BYTES + len(member.filename) + _ZIP64_FIELD_BYTES
    padding = -(start + 4) % _ALIGNMENT
    member.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
    with archive.open(member, "w", force_zip64=True) as stream:
        np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def _raise_if_the_machine_failed(error: Exception, file: File) -> None:
    """A lack of memory or descriptors, or a failing disk, says nothing about the file."""
    # zipfile wraps an error in reading its directory.
    cause = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
    code = getattr(cause, "errno", None)
    if isinstance(cause, MemoryError) or code == errno.ENOMEM:
        message = f"There is too little memory to open {name_of(file)}. {_NO_ROOM}"
        raise InsufficientMemory(message) from error
    if code not in (None, errno.EINVAL):  # A bad offset in the file gives the second.
        raise OSError(code, os.strerror(code), name_of(file)) from error


def _check_directory(archive: zipfile.ZipFile, stream: IO[bytes], file_size: int) -> None:
    """No checksum covers a zip's directory, so it is held to what the rest of the file says."""
    members = archive.infolist()
    stream.seek(max(0, file_size - _END_BYTES - _MOST_IN_16_BITS))
    tail = stream.read()
    _, disks, *counts, n_comment = struct.unpack_from("<LLHH8xH", tail, tail.rindex(_END_MAGIC))
    if disks or n_comment != len(archive.comment) or set(counts) - {len(members), _MOST_IN_16_BITS}:
        raise ValueError("its directory does not match its last record")
    stream.seek(archive.start_dir)
    for _ in members:  # zipfile lets the last entry claim more bytes than there are.
        stream.seek(sum(struct.unpack("<28x3H12x", stream.read(_ENTRY_BYTES))), os.SEEK_CUR)
    if stream.read(len(_END_MAGIC)) not in (_END_MAGIC, _ZIP64_END_MAGIC):
        raise ValueError("its directory does not end where it should")
    for member in members:
        archive.open(member).close()  # This compares the names.
        stream.seek(member.header_offset)
        local = struct.unpack("<6x4H12xHH", stream.read(_LOCAL_HEADER_BYTES))
        extra = stream.read(sum(local[4:]))[local[4] :]
        year, month, day, hour, minute, second = member.date_time
        when = hour << 11 | minute << 5 | second // 2, year - 1980 << 9 | month << 5 | day
        is_sound = local[:4] == (member.flag_bits, member.compress_type, *when)
        if member.compress_type == zipfile.ZIP_STORED:
            is_sound &= member.compress_size == member.file_size
        padding, last_field = extra[:-_ZIP64_FIELD_BYTES], extra[-_ZIP64_FIELD_BYTES:]
        if member.date_time == _STREAMED_DATE and last_field.startswith(_ZIP64_FIELD):
            # The other fields are only in the directory, but this writer's are always the same.
            is_sound &= member.extra.endswith(padding) and member.create_system in (0, 3)
            is_sound &= member.create_version == member.extract_version
            is_sound &= not (member.reserved or member.volume or member.internal_attr)
            is_sound &= not member.comment and member.external_attr == 0o600 << 16
        if not is_sound:
            raise ValueError(f"its directory does not match {member.filename}")


def _layout(stream: Any, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, the order and the type of the array that starts here, which fills its member."""
    start, npy = stream.tell(), np.lib.format
    # Versions 2.0 and 3.0 have a longer header, and differ only in the names of records' fields.
    is_first = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(stream)
    size = stream.tell() - start + math.prod(shape) * dtype.itemsize
    if dtype.kind not in "biuf" or size != member.file_size:
        raise ValueError(f"{member.filename} is not just an array of numbers")
    return shape, by_column, dtype


def _map_array(pages: mmap.mmap, member: zipfile.ZipInfo) -> NDArray[Any]:
    start = member.header_offset + _LOCAL_HEADER_BYTES
    start += sum(struct.unpack_from("<HH", pages, start - 4))  # the name and the extra field
    stored = memoryview(pages)[start : start + member.file_size]
    if zlib.crc32(stored) != member.CRC:
        raise ValueError(f"{member.filename} fails its checksum")
    pages.seek(start)
    shape, by_column, dtype = _layout(pages, member)
    array = np.frombuffer(stored, dtype, math.prod(shape), pages.tell() - start)
    return array.reshape(shape, order="F" if by_column else "C")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        _layout(stream, member)  # A false shape would otherwise pass for a lack of memory.
    with archive.open(member) as stream:  # Reading it to its end tests the checksum.
        return np.lib.format.read_array(stream, allow_pickle=False)
