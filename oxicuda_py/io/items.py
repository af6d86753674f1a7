"""A table that describes items: their titles, categories or tags."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.data.ids import IdIndex, as_ids
from oxicuda_py.data.item_table import Cells, ItemTable
from oxicuda_py.data.tables.cells import Column, Table, as_arrow, is_text
from oxicuda_py.data.tables.columns import columns_of, item_id_columns, named_columns, usual_columns
from oxicuda_py.data.tables.frames import Frame, is_frame
from oxicuda_py.data.tables.id_columns import encode_ids, unprotected, warn_of_respelled_ids
from oxicuda_py.data.tables.options import Options, Recipe
from oxicuda_py.errors import InvalidData, InvalidNumUsers, argument, warn
from oxicuda_py.io.files import open_table, read_files
from oxicuda_py.io.layout import find_catalogue_layout
from oxicuda_py.io.paths import are_files

Names = Sequence[str]


def read_item_table(
    source: Any, recipe: Recipe | None = None, known: IdIndex | None = None, of_log: Names = ()
) -> pd.DataFrame:
    """The rows of files or of a frame, with the ids first, as those of a log would be spelled.

    The `known` items decide where several columns could hold the ids. Cells of delimited text stay
    text, empty ones are missing, and lists are Python's. A log gives only the columns `of_log`.
    """
    options = Options.for_pairs(recipe or {})
    if is_frame(source):
        return _items_of(Frame(source), options, known, of_log)
    if not are_files(source):
        raise InvalidData(
            f"A table of items must be a DataFrame or a file, not a {type(source).__name__}."
        )
    open_items = partial(open_table, find=find_catalogue_layout)
    try:
        return read_files(
            source, options, lambda *how: _items_of(open_items(*how), options, known, of_log)
        )
    except InvalidNumUsers:
        raise InvalidData(f"{source}: The table of items is empty. Export it again.") from None


def _items_of(table: Table, options: Options, known: IdIndex | None, of_log: Names) -> pd.DataFrame:
    names, sample = table.names or [], table.sample()
    if not names:
        raise InvalidData("The table of items has no columns. Give it one of ids.")
    first, *others = candidates = item_id_columns(names, options)
    if known is not None and others:
        first = max(candidates, key=lambda n: np.count_nonzero(known.find(list({*sample[n]})) >= 0))
    order = [first, *(_chosen(names, of_log) or (n for n in range(len(names)) if n != first))]
    users = columns_of(names, "user", options)[:1] if of_log else []
    cells, *columns = table.load(order + users)
    codes, ids = encode_ids(cells, "item", trim=bool(table.separator))
    if users:  # Rows without a user are often adjustments of stock, with remarks for names.
        codes = np.where(encode_ids(columns.pop(), "user").codes < 0, -1, codes)
    elif table.separator:
        warn_of_respelled_ids(ids, "item")
    details = pd.DataFrame(dict(enumerate(map(_plain, columns), 1)), pd.RangeIndex(len(codes)))
    if not of_log and len(lost := np.flatnonzero((codes < 0) & details.notna().any(axis=1))):
        warn(
            f"{table.place_of(lost[0])} has no item in {names[first]!r}. The {len(lost):,} such "
            "rows were left out. Fill in their ids."
        )
    details = details[codes >= 0].reset_index(drop=True)
    ids = ids if known is None else unprotected(ids, known)
    details.insert(0, 0, pd.Series(ids[codes[codes >= 0]], dtype=ids.dtype))
    details = details.set_axis([names[n] for n in order], axis=1)
    # A separator at the end of each line leaves a column with no name and no cells.
    return details.loc[:, details.notna().any().to_numpy() | (details.columns != "")]


def _chosen(names: list[str], wanted: Names) -> list[int]:
    if missing := [name for name in wanted if not named_columns(names, str(name))]:
        raise InvalidData(
            f"The log has no column {missing[0]!r}. Choose {argument('feature_columns')} among "
            f"{names[:12]}."
        )
    return list(dict.fromkeys(named_columns(names, str(name))[0] for name in wanted))


def read_features(source: Any, recipe: Recipe, known: IdIndex, of_log: Names = ()) -> ItemTable:
    """A table of items as a model holds it, with each item's rows gathered."""
    if of_log and hasattr(source, "read"):
        raise InvalidData(f"{argument('feature_columns')} needs files or a frame, not a stream.")
    rows = read_item_table(source, recipe, known, [of_log] if isinstance(of_log, str) else of_log)
    names = list(map(str, rows.columns[1:]))
    if not names or not len(rows):
        raise InvalidData(
            f"The table of items has no {'rows' if names else 'column beside its ids'}. Give each "
            "item a name, a category or tags."
        )
    if not of_log and usual_columns(names, "user") and usual_columns(names, "time"):
        raise InvalidData(
            "The table of items has users and times, so it is a log. Read the log with "
            f"{argument('feature_columns')} instead, to name the columns that describe its items."
        )
    codes, ids = pd.factorize(rows.iloc[:, 0].to_numpy())
    columns: dict[str, Cells] = {}
    for number, name in enumerate(names, 1):
        cells = columns.setdefault(name, [[] for _ in ids])
        texts = pd.DataFrame({"item": codes, "text": as_texts(rows.iloc[:, number])}).dropna()
        for item, text in texts.drop_duplicates(keep="last").to_numpy().tolist():
            cells[item] += [text] * bool(text)
    return ItemTable.of(as_ids(ids), columns, tuple(columns) if of_log else ())


def as_texts(column: pd.Series) -> pd.Series:
    """The members of a list are joined by |."""

    def text(cell: Any) -> str:
        is_list = isinstance(cell, list | tuple | set | np.ndarray)
        return "|".join(map(str, cell)) if is_list else str(cell)

    return (column.map(text, na_action="ignore") if column.dtype == object else column).astype(
        "string"
    )


def _plain(column: Column) -> Any:
    if isinstance(column, pd.Series):
        return column.array
    column = as_arrow(column)
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(), dtype=object)
    if is_text(column):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    return pd.arrays.ArrowExtensionArray(column)
