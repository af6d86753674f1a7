"""Dropping users and items that have too few entries."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.data.events import Mask
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    reading_of,
    standing_for,
    whole_of,
    with_events,
)
from oxicuda_py.errors import InvalidNumUsers, argument
from oxicuda_py.sparse.keys import entries_of


def minimum_counts(data: Interactions) -> tuple[int, int]:
    """Of entries for a user and for an item, as the data was read."""
    options = reading_of(data).options
    return options.get("min_user_count", 0), options.get("min_item_count", 0)


def uncounted(data: Interactions) -> Interactions:
    """The log before its minimum counts, which hold anew for each part that is fitted on."""
    return whole_of(data) if any(minimum_counts(data)) else data


def drop_rare(
    data: Interactions, min_user_count: int, min_item_count: int, *, keep_ids: bool = False
) -> Interactions:
    """The largest part of the data in which every user and every item has enough entries."""
    if not min_user_count and not min_item_count:
        return data
    users, items = _core(data.matrix, min_user_count, min_item_count)
    if not users.any() or not items.any():
        raise InvalidNumUsers(
            f"Nothing is left with {argument('min_user_count', min_user_count)} and "
            f"{argument('min_item_count', min_item_count)}. Lower them."
        )
    if (table := reading_of(data).item_table) and table.ids is data.item_ids and not keep_ids:
        # A product that has never sold is new, and not rare.
        is_unsold = np.bincount(events_of(data).items, minlength=len(items)) == 0
        items |= is_unsold & table.is_described
    if keep_ids:
        events = events_of(data)
        kept = events.select(users[events.users] & items[events.items])
        return standing_for(with_events(data, kept), data)
    positions = np.where(items, np.cumsum(items) - 1, -1)
    events = events_of(data).take_users(np.flatnonzero(users))
    events = events.with_items(positions[events.items], int(items.sum()))
    return standing_for(with_events(data, events, data.user_ids[users], data.item_ids[items]), data)


def _core(matrix: sp.csr_array, min_user_count: int, min_item_count: int) -> tuple[Mask, Mask]:
    """Peels the graph of users and items. Each round touches only what the last one dropped."""
    n_users = matrix.shape[0]
    by_item = matrix.tocsc()
    starts = np.concatenate([matrix.indptr[:-1], by_item.indptr.astype(np.int64) + matrix.nnz])
    neighbours = np.concatenate([matrix.indices + n_users, by_item.indices])
    surplus = np.diff(starts) - np.repeat([min_user_count, min_item_count], matrix.shape)
    kept = surplus >= 0
    dropped = np.flatnonzero(~kept)
    while len(dropped):
        touched, losses = np.unique(neighbours[entries_of(starts, dropped)[1]], return_counts=True)
        surplus[touched] -= losses
        dropped = touched[kept[touched] & (surplus[touched] < 0)]
        kept[dropped] = False
    return kept[:n_users], kept[n_users:]
