"""Telling the kinds of file apart, and reading each."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import scipy.sparse as sp

from oxicuda_py.data.interactions import events_of, from_matrix
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.log import Parsed, read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, RecsysError, argument
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.layout import find_layout
from oxicuda_py.io.lists import read_lists
from oxicuda_py.io.parquet import ParquetTable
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
_LAYOUT_OPTIONS = ("separator", "header", "skip_rows", "quoting", "decimal", "skip_missing")
_Result = TypeVar("_Result")


def read_file(path_or_stream: Any, options: Options) -> Parsed:
    source = Source.of(path_or_stream)
    with _naming(source.name):
        if source.suffixes[-1:] == [".npz"]:
            return _read_npz(source)
        if table := typed_table(source):
            return read_log(table, options)
        layout = find_layout(source, options)
        if layout.is_lists:
            return read_lists(source, layout, options)
        return read_log(TextTable(source, layout, options), options)


def read_second_file(
    path: Path, options: Options, read: Callable[[Source, Options], _Result]
) -> _Result:
    """Call `read` on a file that comes with a log, whose `options` are given.

    The encoding holds for both, as do the chosen columns where the file has them. It may be laid
    out differently, so any other option holds only once an error has asked for it.
    """
    source, held = Source.of(path), options.for_second_file()
    with _naming(source.name):
        while True:
            try:
                return read(source, held)
            except InvalidData as error:
                asked = {
                    name: value
                    for name in _LAYOUT_OPTIONS
                    if (value := getattr(options, name)) != getattr(held, name)
                    and (argument(name, value) in error.template or name == "separator")
                }
                if not asked:
                    raise
                held = replace(held, **asked)


def read_table(path: Path, options: Options, read: Callable[[Table, Options], _Result]) -> _Result:
    """Call `read` on a second file that has a user and an item in each row."""

    def open_and_read(source: Source, options: Options) -> _Result:
        table = typed_table(source) or TextTable(source, find_layout(source, options), options)
        return read(table, options)

    return read_second_file(path, options, open_and_read)


def typed_table(source: Source) -> Table | None:
    """The file as a table if its columns have types, and None if it is delimited text."""
    if isinstance(source.content, Path) and source.content.is_dir():
        return ParquetTable(source)
    with source.open() as file:
        start = file.read(5)
    if start == b"PAR1\x15" or source.suffixes[-1:] in ([".parquet"], [".pq"]):
        return ParquetTable(source)
    for suffix in source.suffixes[-2:]:
        if suffix in _REMEDIES:
            raise InvalidData(f"Files of type {suffix} are not read. {_REMEDIES[suffix]} first.")
    return None


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except RecsysError as error:
        raise type(error)(f"{name}: {error.template}") from None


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
