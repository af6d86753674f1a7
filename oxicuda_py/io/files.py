"""Telling the kinds of file apart, and reading each."""

import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import scipy.sparse as sp

from oxicuda_py.data.interactions import Interactions, from_matrix
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.log import read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, InvalidNumUsers, RecsysError, argument
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.layout import TextLayout, find_layout
from oxicuda_py.io.lists import read_lists
from oxicuda_py.io.parts import Parts, naming
from oxicuda_py.io.sources import Source, require_room
from oxicuda_py.io.typed import JsonTable, ParquetTable

_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "Save the sheet as CSV"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it"),
    ".npz": "A matrix is a whole log, and a model is none. Leave it out",
    ".mtx": "Load it with scipy.io.mmread",
    ".npy": "Load it with numpy.load",
}
_NPZ_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, ZeroDivisionError),
    *(OSError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error),
)
_Result = TypeVar("_Result")


def read_files(
    given: Any, options: Options, read: Callable[[list[Source], Options], _Result]
) -> _Result:
    """Call `read` on a stream, a file, a folder, a pattern or a list.

    These files may be laid out otherwise than the recipe says, so its layout holds only once an
    error has asked for it.
    """
    sources = Source.all_of(given)
    with naming(*sources):
        while True:
            try:
                return read(sources, options)
            except InvalidData as error:
                asked = {
                    name: value
                    for name, value in options.unused.items()
                    if (name in ("separator", "encoding") and name in error.arguments)
                    or argument(name, value) in error.template
                }
                if not asked:
                    raise
                options = replace(options, **asked)


def read_log_files(sources: list[Source], options: Options) -> Interactions:
    try:
        return _read_log_files(sources, options)
    except InvalidData:
        # No error asks for an option such as skip_rows=3, though the log may need it.
        if layout := {name: value for name, value in options.unused.items() if name != "encoding"}:
            with suppress(RecsysError):
                return _read_log_files(sources, replace(options, **layout))
        raise


def _read_log_files(sources: list[Source], options: Options) -> Interactions:
    if len(sources) == 1 and sources[0].suffixes[-1:] == [".npz"]:
        return _read_npz(sources[0])
    table = open_table(sources, options)
    lists = [part for _, part in table.parts if isinstance(part, TextTable) and part.is_lists]
    if 0 < len(lists) < len(table.parts):
        raise InvalidData(
            f"{lists[0].source.name}: Its lines look like lists of items, and those of other files "
            f"do not. Pass {argument('format', 'lists')} or {argument('format', 'table')}."
        )
    return read_lists(lists, options) if lists else read_log(table, options)


def open_table(
    sources: list[Source], options: Options, find: Callable[..., TextLayout] = find_layout
) -> Parts:
    """The files as one table. `find` gives the layout of those that are delimited text."""
    parts: list[tuple[Source, Table]] = []
    layout = None
    # Among several files, one may well have no rows, such as that of a holiday.
    ignored = [InvalidNumUsers] if len(sources) > 1 else []
    for source in sources:
        with suppress(*ignored), naming(source):
            if (table := _typed_table(source, options)) is None:
                layout = (layout and layout.of_next(source, options)) or find(source, options)
                table = TextTable(source, layout, options.encoding)
            parts.append((source, table))
    if not parts:
        raise InvalidNumUsers("The data has no users: no file has any rows.")
    return Parts(parts)


def _typed_table(source: Source, options: Options) -> Table | None:
    with source.open() as file:
        start = file.read(5)
    if start == b"PAR1\x15" or source.suffixes[-1:] in ([".parquet"], [".pq"]):
        return ParquetTable(source)
    if start[:2] == b'{"' or {".json", ".jsonl", ".ndjson"} & set(source.suffixes[-2:]):
        return JsonTable(source, options.encoding)
    for suffix in source.suffixes[-2:]:
        if suffix in _REMEDIES:
            raise InvalidData(f"Files of type {suffix} are not read here. {_REMEDIES[suffix]}.")
    return None


def _read_npz(source: Source) -> Interactions:
    try:
        with source.open() as file:
            require_room(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            file.seek(0)
            matrix = sp.load_npz(file)
    except RecsysError:
        raise
    except _NPZ_DAMAGE:
        raise InvalidData(
            "It is not a whole sparse matrix as scipy.sparse.save_npz writes one. "
            "If it is a model, give the file of interactions in its place."
        ) from None
    return from_matrix(matrix)
