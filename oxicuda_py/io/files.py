"""Telling the kinds of file apart, and reading each."""

import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import scipy.sparse as sp

from oxicuda_py.data.interactions import events_of, from_matrix
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.log import Parsed, read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, InvalidNumUsers, RecsysError, argument
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.layout import find_layout
from oxicuda_py.io.lists import read_lists
from oxicuda_py.io.parts import Parts, naming
from oxicuda_py.io.sources import Source, require_room
from oxicuda_py.io.typed import JsonTable, ParquetTable

_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "Save the sheet as CSV"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it"),
    ".npz": "A matrix is read alone, and a model is no log. Take it out of the list",
    ".mtx": "Load it with scipy.io.mmread",
    ".npy": "Load it with numpy.load",
}
_NPZ_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, ZeroDivisionError),
    *(OSError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error),
)
_LAYOUT_OPTIONS = ("separator", "header", "skip_rows", "quoting", "decimal", "skip_missing")
_Result = TypeVar("_Result")


def read_files(given: Any, options: Options) -> Parsed:
    """One log, from a stream, a file, a folder, a pattern or a list."""
    sources = Source.all_of(given)
    with naming(*sources):
        if len(sources) == 1 and sources[0].suffixes[-1:] == [".npz"]:
            return _read_npz(sources[0])
        parts = _open_parts(sources, options)
        lists = [
            table for _, table in parts if isinstance(table, TextTable) and table.layout.is_lists
        ]
        if len(lists) == len(parts):
            return read_lists(lists, options)
        if lists:
            raise InvalidData(
                f"{lists[0].source.name}: Its lines look like lists of items, and those of other "
                f"files do not. Pass {argument('format', 'lists')} or "
                f"{argument('format', 'table')}."
            )
        return read_log(Parts(parts), options)


def _open_parts(sources: list[Source], options: Options) -> list[tuple[Source, Table]]:
    parts: list[tuple[Source, Table]] = []
    layout = None
    for source in sources:
        # Among several files, one may well have no rows, such as that of a holiday.
        with suppress(*[InvalidNumUsers][: len(sources) - 1]), naming(source):
            if (table := typed_table(source, options)) is None:
                layout = find_layout(source, options, like=layout)
                table = TextTable(source, layout, options)
            parts.append((source, table))
    if not parts:
        raise InvalidNumUsers("The data has no users: no file has any rows.")
    return parts


def read_second_file(
    path: Path, options: Options, read: Callable[[Source, Options], _Result]
) -> _Result:
    """Call `read` on a file that comes with a log, whose `options` are given.

    The encoding holds for both, as do the chosen columns where the file has them. It may be laid
    out differently, so any other option holds only once an error has asked for it.
    """
    source, held = Source.all_of(path)[0], options.for_second_file()
    with naming(source):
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
        table = typed_table(source, options) or TextTable(
            source, find_layout(source, options), options
        )
        return read(table, options)

    return read_second_file(path, options, open_and_read)


def typed_table(source: Source, options: Options) -> Table | None:
    """The file as a table if its columns have types, and None if it is delimited text."""
    with source.open() as file:
        start = file.read(5)
    if start == b"PAR1\x15" or source.suffixes[-1:] in ([".parquet"], [".pq"]):
        return ParquetTable(source)
    if start[:2] == b'{"' or {".json", ".jsonl", ".ndjson"} & set(source.suffixes[-2:]):
        return JsonTable(source, options.encoding)
    for suffix in source.suffixes[-2:]:
        if suffix in _REMEDIES:
            raise InvalidData(f"Files of type {suffix} are not read. {_REMEDIES[suffix]} first.")
    return None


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
