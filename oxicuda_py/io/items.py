"""A table that describes items: their titles, categories or tags."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.tables.cells import Column, Table, as_arrow, is_text
from oxicuda_py.data.tables.columns import item_id_columns
from oxicuda_py.data.tables.frames import Frame, is_frame
from oxicuda_py.data.tables.id_columns import encode_ids, unprotected, warn_of_respelled_ids
from oxicuda_py.data.tables.options import Options, Recipe
from oxicuda_py.errors import InvalidData, InvalidNumUsers, warn
from oxicuda_py.io.files import open_table, read_files
from oxicuda_py.io.layout import find_catalogue_layout
from oxicuda_py.io.paths import are_files


def read_item_table(
    source: Any, recipe: Recipe | None = None, known: IdIndex | None = None
) -> pd.DataFrame:
    """The rows of files or of a frame, with the ids first, as those of a log would be spelled.

    The `known` items decide where several columns could hold the ids. Cells of delimited text stay
    text, empty ones are missing, and lists are Python's.
    """
    options = Options.for_pairs(recipe or {})
    if is_frame(source):
        return _items_of(Frame(source), options, known)
    if not are_files(source):
        raise InvalidData(
            f"A table of items must be a DataFrame or a file, not a {type(source).__name__}."
        )
    open_items = partial(open_table, find=find_catalogue_layout)
    try:
        return read_files(source, options, lambda *how: _items_of(open_items(*how), options, known))
    except InvalidNumUsers:
        raise InvalidData(f"{source}: The table of items is empty. Export it again.") from None


def _items_of(table: Table, options: Options, known: IdIndex | None) -> pd.DataFrame:
    names, sample = table.names or [], table.sample()
    if not names:
        raise InvalidData("The table of items has no columns. Give it one of ids.")
    first, *others = candidates = item_id_columns(names, options)
    if known is not None and others:
        first = max(candidates, key=lambda n: np.count_nonzero(known.find(list({*sample[n]})) >= 0))
    order = [first, *(n for n in range(len(names)) if n != first)]
    cells, *columns = table.load(order)
    codes, ids = encode_ids(cells, "item", trim=bool(table.separator))
    if table.separator:
        warn_of_respelled_ids(ids, "item")
    details = pd.DataFrame(dict(enumerate(map(_plain, columns), 1)), pd.RangeIndex(len(codes)))
    if len(lost := np.flatnonzero((codes < 0) & details.notna().any(axis=1))):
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
