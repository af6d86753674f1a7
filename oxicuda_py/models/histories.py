"""The ways to say whose recommendations are wanted: histories, known users, or item ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_numeric_dtype

from oxicuda_py import checks
from oxicuda_py.data.convert import (
    Histories,
    as_histories,
    warn_if_all_unknown,
    warn_if_counted_from_one,
    with_ids,
)
from oxicuda_py.data.events import Events
from oxicuda_py.data.ids import IdIndex, as_ids, is_one_id
from oxicuda_py.data.matrices import canonical_csr
from oxicuda_py.data.rule import ValueRule, for_values, kind_name
from oxicuda_py.data.tables.columns import usual_columns
from oxicuda_py.errors import InvalidConfig, InvalidData, RecsysError

UNKNOWN_USERS = ("error", "new")


def requested_histories(
    catalogue: IdIndex,
    rule: ValueRule,
    source: Any,
    users: Any,
    items: Any,
    unknown_users: str = "error",
) -> Histories:
    may_be_new = checks.one_of("unknown_users", unknown_users, UNKNOWN_USERS) == "new"
    if (source is None) == (items is None):
        raise InvalidConfig(
            "Give either histories (a vector, a matrix, Interactions or a DataFrame) or "
            "items=[…]. A model holds no histories, so a user's id alone is not enough."
        )
    if is_vector := _is_labelled_vector(source):
        source, items = None, source
    if items is not None:
        if users is not None:
            raise InvalidConfig("users picks from histories, so it cannot go with one history.")
        is_series = isinstance(items, pd.Series) and (
            is_vector or is_labelled_by_item(items, catalogue)
        )
        histories = _history_of_items(catalogue, rule, _by_label(items) if is_series else items)
    else:
        data = with_ids(source, rule)
        histories = as_histories(
            source if data is None else data, catalogue, rule, users, may_be_new
        )
        if data is not None:
            warn_if_counted_from_one(data.item_ids, catalogue)
        if users is not None and is_one_id(users):
            histories = histories._replace(single=True)
    warn_if_all_unknown(histories, catalogue)
    return histories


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


def _is_labelled_vector(source: Any) -> bool:
    if not isinstance(source, pd.Series) or source.index.nlevels > 1:
        return False
    return source.index.name is not None or not source.index.equals(pd.RangeIndex(len(source)))


def _by_label(series: pd.Series) -> dict[Any, Any]:
    """As in a vector, an item without a value is not in the history."""
    if not series.index.is_unique:
        raise InvalidData(
            "The labels of a history must be distinct items. Merge the repeats first."
        )
    return series[series.notna() & (series != 0)].to_dict()


def _history_of_items(catalogue: IdIndex, rule: ValueRule, items: Any) -> Histories:
    """A list of ids is read like a file without ratings, and a mapping like one with them."""
    no_user: Any = None
    if rule.duplicates != "sum" and (plain := catalogue.find_plain(items)) is not None:
        ones = Events(np.array([0, len(plain)], np.int32), plain, len(catalogue)).to_csr()
        return Histories(ones, ones, no_user, catalogue.ids[:0], True)
    is_rated = isinstance(items, Mapping)
    ids = as_ids(list(items) if is_rated else items, "items")
    positions = catalogue.find(ids)
    known = np.flatnonzero(positions >= 0)
    order = known[np.argsort(positions[known], kind="stable")]
    ratings = _ratings(items, rule)[order] if is_rated else None
    indptr = np.array([0, len(order)], np.int32)
    events = Events(indptr, positions[order].astype(np.int32), len(catalogue), ratings)
    unknown = pd.unique(ids[positions < 0]) if len(known) < len(ids) else ids[:0]
    values = events.under(for_values(rule)).to_csr()
    return Histories(values, events.pattern(), no_user, unknown, True)


def _ratings(items: Mapping[Any, Any], rule: ValueRule) -> np.ndarray:
    kinds = rule.event_values or {}
    values = [kinds.get(kind_name(v), v) if isinstance(v, str) else v for v in items.values()]
    try:
        row: sp.csr_array = canonical_csr([values], may_be_empty=True)
    except RecsysError:
        others = f", or the kinds {', '.join(map(repr, kinds))}" if kinds else ""
        raise InvalidData(
            f"The ratings in items must be finite numbers that fit float32{others}. For ids alone, "
            "pass items=[…]."
        ) from None
    return row.toarray()[0]
