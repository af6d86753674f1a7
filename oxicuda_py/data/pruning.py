"""Dropping users and items that have too few entries."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.data.events import Mask
from oxicuda_py.data.interactions import Interactions, events_of, with_events
from oxicuda_py.errors import InvalidNumUsers, argument
from oxicuda_py.sparse.keys import entries_of


def drop_rare(data: Interactions, min_user_count: int, min_item_count: int) -> Interactions:
    """The largest part of the data in which every user and every item has enough entries."""
    if not min_user_count and not min_item_count:
        return data
    users, items = _core(data.matrix, min_user_count, min_item_count)
    if not users.any() or not items.any():
        raise InvalidNumUsers(
            f"Nothing is left with {argument('min_user_count', min_user_count)} and "
            f"{argument('min_item_count', min_item_count)}. Lower them."
        )
    positions = np.where(items, np.cumsum(items) - 1, -1)
    events = events_of(data).take_users(np.flatnonzero(users))
    events = events.with_items(positions[events.items], int(items.sum()))
    return with_events(data, events, data.user_ids[users], data.item_ids[items])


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
