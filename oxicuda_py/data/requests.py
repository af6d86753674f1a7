"""What a request may bring as a table or a Series: histories, filters and pairs to score."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from oxicuda_py.data.convert import with_ids
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.data.tables.columns import usual_columns
from oxicuda_py.data.tables.frames import as_frame, is_frame, names_of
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


def ids_or_pairs(source: Any, items: IdIndex) -> Ids | Interactions:
    """A filter: the items that it names for everyone, or those for each user."""
    if isinstance(source, Interactions):
        return source
    if isinstance(source, pd.Series) and len(source) and not is_one_id(source.iloc[0]):
        source = source.to_dict()  # lists by user, as groupby gives them
    if is_labelled_by_item(source, items):
        raise InvalidData(
            "This Series has items as its labels. Give its .index, or a part of that."
        )
    frame = _frame_of_lists(source) if isinstance(source, Mapping) else as_frame(source)
    if frame is None:
        return as_ids(source, "It")
    names = names_of(frame)
    item_columns = usual_columns(names, "item") if len(names) > 1 else [0]
    if not len(frame):
        return as_ids([])
    if len(item_columns) == 1 and (len(names) == 1 or not usual_columns(names, "user")):
        if len(names) > 1 and not isinstance(source, Mapping):
            warn(f"The filter has no column for the user among {names[:8]}, so it holds for all.")
        if isinstance(frame, pd.DataFrame):
            return as_ids(
                frame.reset_index()[names[item_columns[0]]] if len(names) > 1 else frame.iloc[:, 0],
                "It",
            )
        return as_ids(pa.table(frame).column(item_columns[0]), "It")
    pairs: Any = with_ids(frame, PAIRS_ONLY, time_column=False)
    return pairs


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


def as_pairs(source: Any) -> Interactions | None:
    """From a table or rows, even of numbers alone. None if there are no rows."""
    if (is_frame(source) or isinstance(source, list | tuple | np.ndarray)) and not len(source):
        return None
    try:
        pairs = with_ids(source, PAIRS_ONLY, time_column=False)
        if pairs is None and np.ndim(source) == 2 and np.shape(source)[1] == 2:
            pairs = with_ids(pd.DataFrame(source), PAIRS_ONLY)
    except RecsysError as error:
        raise type(error)(f"pairs: {error.template}") from None
    except ValueError:  # rows of unequal length
        pairs = None
    if pairs is None:
        raise InvalidData(
            "pairs must be a table with the columns user and item, or rows of the two."
        )
    return pairs


def given_order(pairs: Interactions) -> Any:
    lines = events_of(pairs).lines
    return slice(None) if lines is None else np.argsort(lines)
