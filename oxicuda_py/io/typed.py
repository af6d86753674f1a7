"""Files whose cells have types: Parquet and JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.tables.cells import SAMPLE_ROWS, Column, as_arrow, joined
from oxicuda_py.data.tables.frames import Frame
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.sources import Source, require_room

_BYTES_PER_ROW = 16  # a row is counted as text of this length, for the check on memory


class ParquetTable(Frame):
    """A frame of the first rows, which loads whole columns from the file."""

    def __init__(self, source: Source) -> None:
        content = source.content
        self.file = content if isinstance(content, Path) else pa.py_buffer(content)
        with self._opened() as file:
            n_rows = file.metadata.num_rows
            check_shape(min(n_rows, 1), 1)
            check_entry_count(n_rows)
            require_room(n_rows * _BYTES_PER_ROW)
            super().__init__(next(file.iter_batches(SAMPLE_ROWS)))

    def load(self, columns: list[int]) -> list[Column]:
        with self._opened() as file:
            table = file.read([self.names[n] for n in columns])
        return [table[self.names[n]] for n in columns]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.file) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
            raise InvalidData(
                f"It is not a whole Parquet file ({error}). Export it again."
            ) from None


class JsonTable(Frame):
    """An object on each line. The first lines give the columns and their types."""

    def __init__(self, source: Source, encoding: str) -> None:
        self.source, self.encoding = source, encoding
        with closing(source.blocks(encoding)) as blocks:
            records = _records(0, next(blocks, "").split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
        check_shape(min(len(records), 1), 1)
        self.head = _table(records, list({name: 0 for record in records for name in record}))
        super().__init__(self.head)

    def load(self, columns: list[int]) -> list[Column]:
        # Without a schema, Arrow would take an id such as "2024-01-31" for a time.
        schema = self.head.select(columns).schema
        options = pa.json.ParseOptions(schema, unexpected_field_behavior="ignore")
        tables, line = [], 0
        for block in self.source.blocks(self.encoding):
            try:
                tables.append(pa.json.read_json(pa.py_buffer(block.encode()), None, options))
            except pa.ArrowException:  # A field changes its type, or a line is faulty.
                tables.append(_table(_records(line, block.split("\n")), schema.names))
            line += block.count("\n")
        return [joined([table[name] for table in tables]) for name in schema.names]

    def place_of(self, row: int) -> str:
        return f"Record {row + 1}"


def _records(first_line: int, lines: list[str]) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(lines, first_line + 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError, RecursionError):
            raise InvalidData(
                f"Line {number} is not a whole JSON object: {line[:60]!r}. JSON is read with one "
                "object on each line. Load any other with pandas.read_json(…, dtype=False)."
            ) from None
    return records


def _table(records: list[dict[str, Any]], names: list[str]) -> pa.Table:
    def cell(value: Any) -> Any:
        """Text that was cut short may end in half a character, which Arrow cannot hold."""
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    columns = (
        pd.Series([cell(each.get(name)) for each in records], dtype=object) for name in names
    )
    return pa.table(list(map(as_arrow, columns)), names)
