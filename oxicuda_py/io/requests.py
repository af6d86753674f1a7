"""What a request may bring as a table or a Series: histories, filters and pairs to score."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.columns import columns_of, is_measure, usual_columns
from oxicuda_py.data.tables.frames import Frame, as_frame, is_frame, read_frame
from oxicuda_py.data.tables.id_columns import encode_ids, unprotected, unprotected_pairs
from oxicuda_py.data.tables.log import read_log
from oxicuda_py.data.tables.options import Options, Recipe
from oxicuda_py.errors import InvalidData, RecsysError, warn


def is_labelled_by_item(source: Any, catalogue: IdIndex) -> bool:
    """Whether this Series holds numbers for the items in its index, rather than ids."""
    if (
        not isinstance(source, pd.Series)
        or not is_numeric_dtype(source)
        or source.index.nlevels > 1
    ):
        return False
    own_name, index_name = ([str(name)] for name in (source.name, source.index.name))
    if usual_columns(own_name, "item"):
        return False
    if is_numeric_dtype(source.index):
        return bool(usual_columns(index_name, "item"))
    return bool((catalogue.find(source.index.astype(str)) >= 0).any())


def is_labelled_vector(source: Any) -> bool:
    if not isinstance(source, pd.Series) or source.index.nlevels > 1:
        return False
    return source.index.name is not None or not source.index.equals(pd.RangeIndex(len(source)))


def by_label(series: pd.Series) -> dict[Any, Any]:
    """As in a vector, an item without a value is not in the history."""
    if not series.index.is_unique:
        raise InvalidData(
            "The labels of a history must be distinct items. Merge the repeats first."
        )
    return series[series.notna() & (series != 0)].to_dict()


def ids_or_pairs(
    source: Any, items: IdIndex, users: Ids | None, recipe: Recipe
) -> Ids | Interactions:
    """A filter: the items that it names for everyone, or those for each of the `users`."""
    if isinstance(source, Interactions):
        return source
    if is_labelled_by_item(source, items):
        raise InvalidData(
            "This Series has items as its labels. Give its .index, or a part of that."
        )
    if isinstance(source, pd.Series) and len(source):
        source = _of_series(source) if is_one_id(source.iloc[0]) else source.to_dict()
    frame = _frame_of_lists(source) if isinstance(source, Mapping) else as_frame(source)
    if frame is None or not len(frame):
        return as_ids(source if frame is None else [], "It")
    asking = IdIndex([] if users is None else users)
    return filter_of(Frame(frame), Options.for_pairs(recipe), items, asking)


def _of_series(series: pd.Series) -> Any:
    """The index of a Series of items may hold their users."""
    labels = [str(name) for name in series.index.names if name is not None]
    is_plain = series.index.nlevels > 1 or is_numeric_dtype(series.index)
    if usual_columns(labels, "item") or (is_plain and not labels):
        return series
    return (series if labels else series.rename_axis("index")).to_frame("item")


def filter_of(table: Table, options: Options, items: IdIndex, users: IdIndex) -> Ids | Interactions:
    names = table.names or []
    columns = columns_of(names, "item", options) if len(names) > 1 else [0]
    if len(columns) != 1 or (len(names) > 1 and columns_of(names, "user", options)):
        return unprotected_pairs(read_log(table, options), users, items)
    for name, cells in zip(names, table.sample(), strict=False):
        may_be_user = name != names[columns[0]] and not is_measure(name)
        if (
            may_be_user
            and (users.find([cell.removesuffix(".0") for cell in cells] + cells) >= 0).any()
        ):
            raise InvalidData(
                f"{name!r} holds ids of users. For each user's own items, name it user. For one "
                "list for all, give the items alone, and not a table or a Series with labels."
            )
    if len(names) > 1:
        warn(f"The filter has no column for the user among {names[:8]}, so it holds for all.")
    ids = encode_ids(table.load(columns)[0], "item", trim=bool(table.separator)).ids
    return unprotected(ids, items)


def _frame_of_lists(lists: Mapping[Any, Any]) -> pd.DataFrame:
    if any(map(is_one_id, lists.values())):
        raise InvalidData(
            "A mapping must give each user a list of items, as {'ann': ['tea']} does."
        )
    keys = [str(key) * (len(str(key)) > 1) for key in lists] if len(lists) < 9 else []
    if usual_columns(keys, "user") and usual_columns(keys, "item"):
        return pd.DataFrame(lists)
    own = [ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids) for ids in lists.values()]
    users = np.repeat(as_ids(list(lists), "Its users"), [len(ids) for ids in own])
    return pd.DataFrame({"user": users, "item": as_ids(chain.from_iterable(own), "Its items")})


def as_pairs(source: Any, recipe: Recipe) -> Interactions | None:
    """From a table or rows, even of numbers alone. None if there are no rows."""
    if isinstance(source, Interactions):
        return source
    if (is_frame(source) or isinstance(source, list | tuple | np.ndarray)) and not len(source):
        return None
    try:
        if (frame := as_frame(source)) is None and np.shape(source)[1:] == (2,):
            frame = pd.DataFrame(source)
        if frame is not None:
            return read_frame(frame, Options.for_pairs(recipe))
    except RecsysError as error:
        raise type(error)(f"pairs: {error.template}") from None
    except ValueError:  # rows of unequal length
        pass
    raise InvalidData("pairs must be a table with the columns user and item, or rows of the two.")


def given_order(pairs: Interactions) -> Any:
    lines = events_of(pairs).lines
    return slice(None) if lines is None else np.argsort(lines)
