"""Tables whose columns have types already: DataFrames, Arrow tables and Parquet files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.reading.columns import choose_columns
from oxicuda_py.data.reading.layout import SAMPLE_LINES
from oxicuda_py.data.reading.options import Options
from oxicuda_py.data.reading.sources import Source, require_room
from oxicuda_py.data.reading.table import Parsed, Table, convert
from oxicuda_py.errors import InvalidData
from oxicuda_py.host.memory import free_host_memory

_MEMORY_PER_ROW = 48
_SAMPLE_CELLS = 20_000


def is_frame(source: Any) -> bool:
    """Whether this is a table of pandas, Arrow, Polars or the like."""
    is_foreign = hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    return isinstance(source, pd.DataFrame) or is_foreign


def read_frame(frame: Any, options: Options) -> Parsed:
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        columns = _choose_in_arrow(table, options)
        return convert(Table({role: table[n] for role, n in columns.items()}, _place_of), options)
    series = [frame.iloc[:, column] for column in range(frame.shape[1])]
    names = [str(name) for name in frame.columns]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in names:
            series.append(pd.Series(frame.index.get_level_values(level)))
            names.append(str(name))
    check_shape(min(len(frame), 1), 1)
    n_sampled = _sample_length(len(names))
    sample = [_as_text(column.iloc[:n_sampled].dropna()) for column in series]
    columns = choose_columns(names, sample, options)
    return convert(Table({role: series[n] for role, n in columns.items()}, _place_of), options)


def read_parquet(source: Source, options: Options) -> Parsed:
    """A Parquet file, or a folder of them. Only the chosen columns are loaded."""
    content = source.content
    try:
        if isinstance(content, Path):
            files = pyarrow.dataset.dataset(content, format="parquet", partitioning="hive")
        else:
            files = pyarrow.dataset.ParquetFileFormat().make_fragment(pa.py_buffer(content))
        n_rows = files.count_rows()
        if not n_rows and isinstance(content, Path) and not files.files:
            raise FileNotFoundError
        check_entry_count(n_rows)
        require_room(n_rows * _MEMORY_PER_ROW, free_host_memory())
        head = files.head(SAMPLE_LINES)
        columns = _choose_in_arrow(head, options)
        names = {role: head.column_names[column] for role, column in columns.items()}
        table = files.to_table(columns=list(names.values()))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, PermissionError):
            raise
        if isinstance(content, Path) and content.is_dir():
            raise InvalidData(
                "It is a folder, and not one of Parquet files alone. Name a file in it."
            ) from None
        raise InvalidData(f"It is not a whole Parquet file ({error}). Export it again.") from None
    cells = Table({role: table[name] for role, name in names.items()}, _place_of)
    del table
    return convert(cells, options)


def _choose_in_arrow(table: pa.Table, options: Options) -> dict[str, int]:
    check_shape(min(len(table), 1), 1)
    head = table.slice(0, _sample_length(table.num_columns))
    sample = [_as_text(column.drop_null().to_pylist()) for column in head.columns]
    return choose_columns(table.column_names, sample, options)


def _sample_length(width: int) -> int:
    return min(SAMPLE_LINES, _SAMPLE_CELLS // (width + 1) + 1)


def _as_text(values: Iterable[Any]) -> list[str]:
    return [str(value)[:100] for value in values]


def _place_of(row: int) -> str:
    return f"Row {row} (counting from 0)"
