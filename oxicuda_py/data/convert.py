"""The ways in for training data and for histories."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from oxicuda_py.data.events import Events, ValueRule
from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    from_events,
    from_matrix,
    user_index,
)
from oxicuda_py.data.matrices import canonical_csr, on_host
from oxicuda_py.data.tables.frames import is_frame, read_frame
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import DimensionMismatch


class Histories(NamedTuple):
    """Users' histories over a model's items."""

    values: sp.csr_array
    seen: sp.csr_array
    user_ids: Ids
    n_unknown: int  # distinct items that the model does not know
    single: bool  # one vector was given


def as_interactions(X: Any) -> Interactions:
    """Checked training data. It may share arrays with X, so it must not be written to."""
    if isinstance(X, Interactions):
        return X
    return from_events(*read_frame(X, Options()), ValueRule()) if is_frame(X) else from_matrix(X)


def as_histories(source: Any, item_ids: IdIndex, rule: ValueRule, users: Any = None) -> Histories:
    """Histories over `item_ids`, with values read by `rule`. `users` picks rows by id."""
    if is_frame(source):
        options = Options(needs_ratings=rule.needs_ratings)
        source = from_events(*read_frame(source, options), rule)
    if not isinstance(source, Interactions):
        return _matrix_histories(source, len(item_ids), rule, users)
    events, user_ids = events_of(source), source.user_ids
    if users is not None:
        rows = user_index(source).require(users, "user")
        events, user_ids = events.take_users(rows), user_ids[rows]
    n_unknown = 0
    if source.item_ids is not item_ids.ids:
        events, n_unknown = _match_items(events, source.item_ids, item_ids)
    return Histories(events.under(rule).to_csr(), events.pattern(), user_ids, n_unknown, False)


def _match_items(events: Events, own_ids: Ids, item_ids: IdIndex) -> tuple[Events, int]:
    # Only the items in use are looked up, so that one user costs little in a large catalogue.
    codes, in_use = pd.factorize(events.items)
    found = item_ids.find(own_ids[in_use]).astype(np.int32)
    return events.with_items(found[codes], len(item_ids)), int((found < 0).sum())


def _matrix_histories(source: Any, n_items: int, rule: ValueRule, users: Any) -> Histories:
    matrix = on_host(source)
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != n_items:
        raise DimensionMismatch(
            f"A history must have one value for each of the model's {n_items:,} items, but the "
            f"shape given is {matrix.shape}. To name items by id, pass a DataFrame or items=[…]."
        )
    single = matrix.ndim == 1
    events = Events.of_matrix(canonical_csr(matrix, may_be_empty=True, may_be_vector=True))
    # A matrix of ones was made binary already, and a threshold such as 4 would empty it.
    if rule.binary and np.all(events.ratings == 1):
        rule = replace(rule, threshold=None)
    user_ids = np.arange(events.shape[0], dtype=np.int64)
    if users is not None:
        user_ids = IdIndex(user_ids).require(users, "user")
        events, single = events.take_users(user_ids), False
    return Histories(events.under(rule).to_csr(), events.pattern(), user_ids, 0, single)
