"""The ways to say whose recommendations are wanted: histories, known users, or item ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.data.convert import Histories, as_histories
from oxicuda_py.data.events import Events, ValueRule
from oxicuda_py.data.ids import IdIndex, as_ids
from oxicuda_py.data.matrices import canonical_csr
from oxicuda_py.errors import InvalidConfig, InvalidData


def requested_histories(
    catalogue: IdIndex, rule: ValueRule, source: Any, users: Any, items: Any
) -> Histories:
    if (source is None) == (items is None):
        raise InvalidConfig(
            "Give either histories (a vector, a matrix, Interactions or a DataFrame) or "
            "items=[…]. A model holds no histories, so a user's id alone is not enough."
        )
    if items is not None:
        if users is not None:
            raise InvalidConfig("users picks from histories, so it cannot go with items=[…].")
        return _history_of_items(catalogue, rule, items)
    histories = as_histories(source, catalogue, rule, users)
    one_id = users is not None and (isinstance(users, str | bytes) or not np.iterable(users))
    return histories._replace(single=True) if one_id else histories


def _history_of_items(catalogue: IdIndex, rule: ValueRule, items: Any) -> Histories:
    """A list of ids is read like a file without ratings, and a mapping like one with them."""
    ids = as_ids(items, "items")
    positions = catalogue.find(ids)
    known = np.flatnonzero(positions >= 0)
    order = known[np.argsort(positions[known], kind="stable")]
    ratings = _ratings(items)[order] if isinstance(items, Mapping) else None
    indptr = np.array([0, len(order)], np.int32)
    events = Events(indptr, positions[order].astype(np.int32), len(catalogue), ratings)
    n_unknown = len(set(ids[positions < 0].tolist()))
    no_user: Any = None
    return Histories(events.under(rule).to_csr(), events.pattern(), no_user, n_unknown, True)


def _ratings(items: Mapping[Any, Any]) -> np.ndarray:
    try:
        row: sp.csr_array = canonical_csr([list(items.values())], may_be_empty=True)
    except InvalidData:
        raise InvalidData("The ratings in items must be finite numbers that fit float32.") from None
    return row.toarray()[0]
