"""Telling the kinds of file apart, and reading each."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import scipy.sparse as sp

from oxicuda_py.data.interactions import events_of, from_matrix
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed
from oxicuda_py.errors import InvalidData, RecsysError
from oxicuda_py.io.delimited import read_table
from oxicuda_py.io.layout import find_layout
from oxicuda_py.io.lists import read_lists
from oxicuda_py.io.parquet import read_parquet
from oxicuda_py.io.sources import Source, require_room

_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "Save the sheet as CSV"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "Load it with pandas.read_json"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it"),
    ".mtx": "Load it with scipy.io.mmread",
    ".npy": "Load it with numpy.load",
}
_NPZ_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, ZeroDivisionError),
    *(OSError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def read_file(path_or_stream: Any, options: Options) -> Parsed:
    source = Source.of(path_or_stream)
    try:
        return _read(source, options)
    except RecsysError as error:
        raise type(error)(f"{source.name}: {error.template}") from None


def _read(source: Source, options: Options) -> Parsed:
    if isinstance(source.content, Path) and source.content.is_dir():
        return read_parquet(source, options)
    with source.open() as file:
        start = file.read(5)
    last_suffix = "".join(source.suffixes[-1:])
    if start == b"PAR1\x15" or last_suffix in (".parquet", ".pq"):
        return read_parquet(source, options)
    for suffix in source.suffixes[-2:]:
        if suffix in _REMEDIES:
            raise InvalidData(f"Files of type {suffix} are not read. {_REMEDIES[suffix]} first.")
    if last_suffix == ".npz":
        return _read_npz(source)
    layout = find_layout(source, options)
    return (read_lists if layout.is_lists else read_table)(source, layout, options)


def _read_npz(source: Source) -> Parsed:
    try:
        with source.open() as file:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require_room(size)
            file.seek(0)
            matrix = sp.load_npz(file)
    except RecsysError:
        raise
    except _NPZ_DAMAGE:
        raise InvalidData(
            "It is not a whole sparse matrix as scipy.sparse.save_npz writes one. "
            "If it is a model, give the file of interactions in its place."
        ) from None
    data = from_matrix(matrix)
    return Parsed(events_of(data), data.user_ids, data.item_ids)
