"""A file that describes items, such as their titles."""

from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from oxicuda_py.data.ids import listed
from oxicuda_py.data.tables.columns import named_columns, usual_columns
from oxicuda_py.data.tables.log import encode_ids
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.files import read_second_file, typed_table
from oxicuda_py.io.layout import find_catalogue_layout
from oxicuda_py.io.sources import Source


def read_item_table(path: Path, options: Options) -> pd.DataFrame:
    """Every row that has an id, indexed by it. Cells of delimited text stay text."""
    return read_second_file(path, options, _read_item_table)


def read_titles(path: Path, options: Options) -> pd.DataFrame:
    """One row for each item. Its id and its details are text."""
    rows = read_item_table(path, options).astype("string")
    rows = rows.set_axis(rows.index.astype(str).astype(object))
    rows = rows[~rows.reset_index(allow_duplicates=True).duplicated().to_numpy()]
    if not rows.index.is_unique:
        repeated = listed(rows.index[rows.index.duplicated()].to_numpy()[:1])
        raise InvalidData(f"{path}: It describes {repeated} in two ways. Keep one row.")
    return rows


def _read_item_table(source: Source, options: Options) -> pd.DataFrame:
    table = typed_table(source, options) or TextTable(
        source, find_catalogue_layout(source, options), options, is_ragged=True
    )
    names = list(table.names or ())
    columns = table.load(list(range(len(names))))
    if table.separator:
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    position = _id_column(names, options)
    del names[position]
    codes, ids = encode_ids(columns.pop(position), "item")
    cells = {n: pd.arrays.ArrowExtensionArray(column) for n, column in enumerate(columns)}
    details = pd.DataFrame(cells, pd.RangeIndex(len(codes))).set_axis(names, axis=1)
    return details[codes >= 0].set_axis(pd.Index(ids[codes[codes >= 0]], ids.dtype, name="item"))


def _id_column(names: list[str], options: Options) -> int:
    chosen = options.item_column
    found = named_columns(names, chosen) if isinstance(chosen, str) else []
    found += named_columns(names, "id")
    found += usual_columns([name if len(name) > 1 else "" for name in names], "item")
    return found[0] if found else 0
