"""Any source as one table: a frame, or files of text, Parquet and JSON Lines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from oxicuda_py.data.item_table import named_columns
from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.errors import InvalidData, InvalidNumUsers, argument
from oxicuda_py.host.files import is_url
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.io.cells import SAMPLE_ROWS, Column, as_arrow, as_text
from oxicuda_py.io.databases import Database
from oxicuda_py.io.files import Source, naming, require_room, sources_of
from oxicuda_py.io.options import Options
from oxicuda_py.io.roles import names_role
from oxicuda_py.io.text import TextFile, open_text

_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "Save the sheet as CSV"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it"),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), "Give it as sqlite:///PATH, with a query"),
    ".npz": "A matrix is a whole log, and a model is none. Leave it out",
    ".mtx": "Load it with scipy.io.mmread",
    ".npy": "Load it with numpy.load",
}
_OUR_LISTS = ("rank,item,score", "items,scores", "item,neighbors,")
_SAMPLE_CELLS = 20_000
_BYTES_PER_ROW = 16  # A row of Parquet counts as text of this length, for the check on memory.
_ROW = list | tuple | np.ndarray


def is_frame(source: Any) -> bool:
    """Whether this is a table of pandas, Arrow, Polars or the like."""
    is_foreign = hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    return isinstance(source, pd.DataFrame) or is_foreign


def as_frame(source: Any) -> Any:
    """The table that `source` is or stands for, such as rows with text ids. Otherwise None."""
    if is_frame(source):
        return source
    if isinstance(source, pd.Series) and source.index.nlevels == 2:
        return source.rename("rating").reset_index()
    is_array = isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype.kind in "OU"
    if not (is_array or isinstance(source, list | tuple)) or not len(source):
        return None
    if isinstance(first := source[0], Mapping) or hasattr(first, "_fields"):
        return pd.DataFrame(list(source))
    if not isinstance(first, _ROW) or not any(isinstance(cell, str) for cell in first):
        return None
    if {len(row) if isinstance(row, _ROW) else 0 for row in source} not in ({2}, {3}, {4}):
        raise InvalidData(
            "A list of rows must have the same two to four cells in each: the user, the item, and "
            "a rating or a time. For anything else, pass a DataFrame with named columns."
        )
    if all(names_role(list(map(str, first)), role) for role in ("user", "item")):
        return pd.DataFrame(list(source[1:]), columns=list(first))
    return pd.DataFrame(list(source))


class Frame:
    """Columns that have types already. The named levels of a pandas index count as columns."""

    def __init__(self, frame: Any, options: Options) -> None:
        if not isinstance(frame, pd.DataFrame):
            table = pa.table(frame)
            self.names, self._columns = table.column_names, table.columns
            return
        self.names = [str(name) for name in frame.columns]
        self._columns = [frame.iloc[:, column] for column in range(frame.shape[1])]
        for level, name in enumerate(frame.index.names):
            if (name is not None or options.kind == "items") and str(name) not in self.names:
                self._columns.append(pd.Series(frame.index.get_level_values(level)))
                self.names.append("" if name is None else str(name))

    @property
    def sample(self) -> list[list[str]]:
        n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // (len(self.names) + 1) + 1)

        def head(column: Column) -> list[Any]:
            if isinstance(column, pd.Series):
                cells = column.array[:n_rows]
                return [None if no else c for c, no in zip(cells, cells.isna(), strict=True)]
            return as_text(column[:n_rows]).to_pylist()  # Python's dates end in the year 9999.

        return [["" if c is None else str(c)[:100] for c in head(each)] for each in self._columns]

    def load(self, columns: list[int]) -> list[Column]:
        return [self._columns[column] for column in columns]

    def place_of(self, row: int) -> str:
        return f"Row {row} (counting from 0)"


class ParquetFile(Frame):
    """A frame of the first rows, which loads whole columns from the file."""

    def __init__(self, source: Source) -> None:
        self.source, self._ranges = source, {}
        with self._opened() as file:
            n_rows = file.metadata.num_rows
            check_shape(min(n_rows, 1), 1)
            check_entry_count(n_rows)
            require_room(n_rows * _BYTES_PER_ROW)
            head = pa.table(next(file.iter_batches(SAMPLE_ROWS)))
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        # pandas saves an evenly spaced index as its ends alone.
        for index in (index for index in indexes if isinstance(index, dict)):
            name, labels = index["name"] or "", range(index["start"], index["stop"], index["step"])
            is_wanted = name or source.options.kind == "items"
            if is_wanted and len(labels) == n_rows and name not in head.column_names:
                self._ranges[str(name)] = as_arrow(pd.Series(labels))
                head = head.append_column(str(name), self._ranges[str(name)][: len(head)])
        super().__init__(head, source.options)

    def load(self, columns: list[int]) -> list[Column]:
        names = [self.names[column] for column in columns]
        with self._opened() as file:
            table = file.read([name for name in names if name not in self._ranges])
        return [self._ranges[name] if name in self._ranges else table[name] for name in names]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        content = self.source.content
        where = content if isinstance(content, Path) else pa.py_buffer(content)
        try:
            # In nanoseconds, Spark's times would wrap around after the year 2262.
            with pq.ParquetFile(where, coerce_int96_timestamp_unit="us") as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
            raise InvalidData(
                f"It is not a whole Parquet file ({error}). Export it again."
            ) from None


class JsonFile(Frame):
    """An object on each line. The first lines give the columns and their types."""

    def __init__(self, source: Source) -> None:
        with closing(source.blocks()) as blocks:
            lines = islice(chain.from_iterable(b[:-1].split("\n") for b in blocks), SAMPLE_ROWS)
            self.source, self._head = source, _json_table(0, list(lines))
        check_shape(min(len(self._head), 1), 1)
        super().__init__(self._head, source.options)

    def load(self, columns: list[int]) -> list[Column]:
        # Without a schema, Arrow would take an id such as "2024-01-31" for a time.
        schema = self._head.select(columns).schema
        options = pa.json.ParseOptions(schema, unexpected_field_behavior="ignore")
        tables, line = [], 0
        for block in self.source.blocks():
            try:
                tables.append(pa.json.read_json(pa.py_buffer(block.encode()), None, options))
            except pa.ArrowException:  # JSON lets a field change its type, and Arrow does not.
                tables.append(_json_table(line, block.split("\n"), schema.names))
            line += block.count("\n")
        return [_joined([table[name] for table in tables]) for name in schema.names]

    def place_of(self, row: int) -> str:
        return f"Record {row + 1}"


def _json_table(first_line: int, lines: list[str], names: Sequence[str] = ()) -> pa.Table:
    records = []
    for number, line in enumerate(lines, first_line + 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError, RecursionError):
            raise InvalidData(
                f"Line {number} is not a whole JSON object: {line[:60]!r}. JSON is read with one "
                "object on each line. Load any other with pandas.read_json(…, dtype=False)."
            ) from None

    def column(name: str) -> pa.ChunkedArray:
        """Text that was cut short may end in half a character, which Arrow cannot hold."""
        values = (record.get(name) for record in records)
        cells = [v.encode(errors="replace").decode() if type(v) is str else v for v in values]
        return as_arrow(pd.Series(cells, dtype=object))

    return pa.table({name: column(name) for name in names or dict.fromkeys(chain(*records))})


def _joined(pieces: Sequence[Column]) -> Column:
    """One column, of a type that holds every piece exactly. Failing all else, that is text."""
    if len(pieces) == 1:
        return pieces[0]
    with suppress(pa.ArrowException):
        tables = [pa.table({"cells": as_arrow(piece)}) for piece in pieces]
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    return _joined(list(map(as_text, pieces)))


Part = Frame | TextFile


class Table:
    """Its parts' columns are matched by name, or by position if none has a header.

    The cells are converted together, so that every file has one order of day and month.
    """

    def __init__(self, parts: Sequence[tuple[Source, Part]]) -> None:
        self.parts, (first_source, first) = parts, parts[0]
        self.texts = [part for _, part in parts if isinstance(part, TextFile)]
        separators = {part.dialect.separator for part in self.texts}
        self.separator = ";" if ";" in separators else min(separators, default=None)
        self.lists = [part for part in self.texts if part.format != "table"]
        self.names = None if first.names is None else list(first.names)
        self.ends: list[int] = []  # of the parts, in rows, once they are loaded
        if 0 < len(self.lists) < len(parts):
            raise InvalidData(
                f"{self.lists[0].source.name}: Its lines look like lists of items, and those of "
                f"other files do not. Pass {argument('format', 'lists')} or "
                f"{argument('format', 'table')}."
            )
        for source, part in () if self.lists else parts:
            if self.names is not None and part.names is not None:
                own = [*(part.names if part.names != first.names else ()), *source.keys]
                self.names += [name for name in own if not named_columns(self.names, name)]
            elif part is not first and (
                part.names != first.names or len(part.sample) != len(first.sample)
            ):
                raise InvalidData(
                    f"{source.name}: Its columns cannot be matched with those of "
                    f"{first_source.name}. If it is no part of the log, move it away. Otherwise "
                    "give every file a header, or none of them and the same columns."
                )

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first cells of each column, as text."""
        if self.names is None:
            samples = zip(*(part.sample for _, part in self.parts[:SAMPLE_ROWS]), strict=True)
            return [list(islice(chain(*cells), SAMPLE_ROWS)) for cells in samples]
        if self.parts[0][1].names == self.names:
            return self.parts[0][1].sample
        cells: dict[str, list[str]] = {}
        for source, part in self.parts:
            if not cells.keys() >= {*source.keys, *(part.names or ())}:
                own = dict(zip(part.names or (), part.sample, strict=False))
                n_rows = max(map(len, own.values()), default=1)
                cells = (
                    {name: [str(key)] * n_rows for name, key in source.keys.items()} | own | cells
                )
        return [cells.get(name, []) for name in self.names]

    def load(self, columns: list[int], optional: Sequence[int] = ()) -> list[Column]:
        """These whole columns. The `optional` ones among them are empty where a file lacks them."""
        pieces = [self._load_part(*each, columns, optional) for each in self.parts]
        self.ends = list(accumulate(len(piece[0]) for piece in pieces))
        check_entry_count(self.ends[-1])
        return [_joined(column) for column in zip(*pieces, strict=True)]

    def _load_part(
        self, source: Source, part: Part, columns: list[int], optional: Sequence[int]
    ) -> list[Column]:
        with naming(source.name):
            if self.names is None or part.names == self.names:
                return part.load(columns)
            places, keys = {}, {}
            for column in columns:
                found = named_columns(part.names or (), name := self.names[column])
                if len(found) == 1:
                    places[column] = found[0]
                elif name in source.keys or column in optional:
                    keys[column] = source.keys.get(name)
                else:
                    raise InvalidData(
                        f"It has {len(found) or 'no'} columns named {name!r}, and the other files "
                        "have one. Name the columns alike, or leave this file out."
                    )
            loaded = part.load(list(places.values()) or [0])
            cells = {
                column: as_arrow(pa.repeat(key, len(loaded[0]))) for column, key in keys.items()
            }
            cells |= zip(places, loaded, strict=False)
            return [cells[column] for column in columns]

    def place_of(self, row: int) -> str:
        """Where a row is, for a message."""
        index = int(np.searchsorted(self.ends, row, side="right"))
        source, part = self.parts[index]
        place = part.place_of(row - [0, *self.ends][index])
        return f"{source.name}: {place}" if source.name else place


@contextmanager
def opened(given: Any, options: Options) -> Iterator[Table]:
    """A frame, a URL, files or their `Source`s as a table. An error meanwhile names the source."""
    if is_url(given) and (option := {"log": "query", "items": "items_query"}.get(options.kind)):
        database = Database(given)
        rows = database.read(getattr(options, option) or options.saved.get(option), option)
        with naming(database.name):
            if not len(rows):
                raise InvalidData(f"{argument(option)} gives no rows. Check its conditions.")
            yield Table([(Source(database.name, b"", options), Frame(rows, options))])
        return
    if is_frame(given):
        yield Table([(Source("", b"", options), Frame(given, options))])
        return
    is_listed = isinstance(given, list) and isinstance(given[0], Source)
    sources = given if is_listed else sources_of(given, options)
    parts: list[tuple[Source, Part]] = []
    for source in sources:
        # Among several files, one may well have no rows, such as that of a holiday.
        with suppress(*[InvalidNumUsers] * (len(sources) > 1)), naming(source.name):
            part = _open_file(source, parts[-1][1] if parts else None)
            is_our_output = ",".join(part.names or ()).removeprefix("user,").startswith(_OUR_LISTS)
            if not (is_our_output and source.is_found and options.kind == "log"):
                parts.append((source, part))
    with naming(*(source.name for source in sources)):
        if not parts:
            raise InvalidNumUsers("The data has no users: no file has any rows of a log.")
        yield Table(parts)


def _open_file(source: Source, previous: Part | None) -> Part:
    with source.open() as file:
        start = file.read(5)
    if start == b"PAR1\x15" or source.suffixes[-1:] in ([".parquet"], [".pq"]):
        return ParquetFile(source)
    if start[:2] == b'{"' or {".json", ".jsonl", ".ndjson"} & set(source.suffixes):
        return JsonFile(source)
    for suffix in filter(_REMEDIES.get, source.suffixes):
        raise InvalidData(f"Files of type {suffix} are not read here. {_REMEDIES[suffix]}.")
    return (isinstance(previous, TextFile) and previous.followed_by(source)) or open_text(source)
