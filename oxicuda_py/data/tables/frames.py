"""Tables whose columns have types already: those of pandas, Arrow and Polars."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from oxicuda_py.data.matrices import check_shape
from oxicuda_py.data.tables.columns import choose_columns, labels, usual_columns
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed, Table, convert
from oxicuda_py.errors import InvalidData

SAMPLE_LINES = 1000
_SAMPLE_CELLS = 20_000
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
    first = source[0]
    if isinstance(first, Mapping) or hasattr(first, "_fields"):
        return pd.DataFrame(list(source))
    if not isinstance(first, _ROW) or not any(isinstance(cell, str) for cell in first):
        return None
    if not 2 <= len(first) <= 4 or any(
        not isinstance(r, _ROW) or len(r) != len(first) for r in source
    ):
        raise InvalidData(
            "A list of rows must have the same two to four cells in each: the user, the item, and "
            "a rating or a time. For anything else, pass a DataFrame with named columns."
        )
    words = [str(cell) * (len(str(cell)) > 1) for cell in first]
    if all(usual_columns(words, role) for role in ("user", "item")):
        return pd.DataFrame(list(source[1:]), columns=list(first))
    return pd.DataFrame(list(source))


def names_of(frame: Any) -> list[str]:
    if isinstance(frame, pd.DataFrame):
        return [str(name) for name in (*frame.columns, *filter(None, frame.index.names))]
    return pa.table(frame).column_names


def read_frame(frame: Any, options: Options) -> Parsed:
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        columns = choose_in_arrow(table, options)
        cells = {role: table[n] for role, n in columns.items()}
        return convert(Table(cells, place_of_row, labels(columns, table.column_names)), options)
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
    return convert(
        Table(
            {role: series[n] for role, n in columns.items()}, place_of_row, labels(columns, names)
        ),
        options,
    )


def choose_in_arrow(table: pa.Table, options: Options) -> dict[str, int]:
    check_shape(min(len(table), 1), 1)
    head = table.slice(0, _sample_length(table.num_columns))
    sample = [_as_text(v for v in column.to_pylist() if v is not None) for column in head.columns]
    return choose_columns(table.column_names, sample, options)


def _sample_length(width: int) -> int:
    return min(SAMPLE_LINES, _SAMPLE_CELLS // (width + 1) + 1)


def _as_text(values: Iterable[Any]) -> list[str]:
    return [str(value)[:100] for value in values]


def place_of_row(row: int) -> str:
    return f"Row {row} (counting from 0)"
