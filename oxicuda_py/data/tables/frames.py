"""Tables whose columns have types already: those of pandas, Arrow and Polars."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from oxicuda_py.data.matrices import check_shape
from oxicuda_py.data.tables.columns import choose_columns
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed, Table, convert

SAMPLE_LINES = 1000
_SAMPLE_CELLS = 20_000


def is_frame(source: Any) -> bool:
    """Whether this is a table of pandas, Arrow, Polars or the like."""
    is_foreign = hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    return isinstance(source, pd.DataFrame) or is_foreign


def read_frame(frame: Any, options: Options) -> Parsed:
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        columns = choose_in_arrow(table, options)
        return convert(
            Table({role: table[n] for role, n in columns.items()}, place_of_row), options
        )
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
    return convert(Table({role: series[n] for role, n in columns.items()}, place_of_row), options)


def choose_in_arrow(table: pa.Table, options: Options) -> dict[str, int]:
    check_shape(min(len(table), 1), 1)
    head = table.slice(0, _sample_length(table.num_columns))
    sample = [_as_text(column.drop_null().to_pylist()) for column in head.columns]
    return choose_columns(table.column_names, sample, options)


def _sample_length(width: int) -> int:
    return min(SAMPLE_LINES, _SAMPLE_CELLS // (width + 1) + 1)


def _as_text(values: Iterable[Any]) -> list[str]:
    return [str(value)[:100] for value in values]


def place_of_row(row: int) -> str:
    return f"Row {row} (counting from 0)"
