"""Tables whose columns have types already: those of pandas, Arrow and Polars."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oxicuda_py.data.interactions import Interactions
from oxicuda_py.data.matrices import check_shape
from oxicuda_py.data.tables.cells import SAMPLE_ROWS, Column, Table
from oxicuda_py.data.tables.columns import names_role
from oxicuda_py.data.tables.log import read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData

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
    if all(names_role(list(map(str, first)), role) for role in ("user", "item")):
        return pd.DataFrame(list(source[1:]), columns=list(first))
    return pd.DataFrame(list(source))


class Frame(Table):
    """The named levels of a pandas index count as columns."""

    names: list[str]

    def __init__(self, frame: Any) -> None:
        if not isinstance(frame, pd.DataFrame):
            table = pa.table(frame)
            self.names, self._columns = table.column_names, table.columns
            return
        self.names = [str(name) for name in frame.columns]
        self._columns = [frame.iloc[:, column] for column in range(frame.shape[1])]
        for level, name in enumerate(frame.index.names):
            if name is not None and str(name) not in self.names:
                self._columns.append(pd.Series(frame.index.get_level_values(level)))
                self.names.append(str(name))

    def sample(self) -> list[list[str]]:
        n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // (len(self.names) + 1) + 1)
        heads = (
            c.iloc[:n_rows].dropna() if isinstance(c, pd.Series) else c[:n_rows].to_pylist()
            for c in self._columns
        )
        return [[str(cell)[:100] for cell in head if cell is not None] for head in heads]

    def load(self, columns: list[int]) -> list[Column]:
        return [self._columns[column] for column in columns]


def read_frame(frame: Any, options: Options) -> Interactions:
    check_shape(min(len(frame), 1), 1)
    return read_log(Frame(frame), options)
