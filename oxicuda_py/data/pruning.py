"""Dropping users and items that have too few entries."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.data.events import Mask
from oxicuda_py.data.interactions import Interactions, events_of, from_events, reading_of
from oxicuda_py.errors import InvalidNumUsers, argument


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
    return from_events(
        events, data.user_ids[users], data.item_ids[items], data.rule, reading_of(data)
    )


def _core(matrix: sp.csr_array, min_user_count: int, min_item_count: int) -> tuple[Mask, Mask]:
    """Peels the graph of users and items. Each round touches only what the last one dropped."""
    n_users = matrix.shape[0]
    by_item = matrix.tocsc()
    starts = np.concatenate([matrix.indptr[:-1], by_item.indptr.astype(np.int64) + matrix.nnz])
    neighbours = np.concatenate([matrix.indices + n_users, by_item.indices])
    degrees = np.diff(starts)
    surplus = degrees - np.repeat([min_user_count, min_item_count], matrix.shape)
    kept = surplus >= 0
    dropped = np.flatnonzero(~kept)
    while len(dropped):
        lengths = degrees[dropped]
        shifts = np.repeat(starts[dropped] - (np.cumsum(lengths) - lengths), lengths)
        touched, losses = np.unique(neighbours[shifts + np.arange(len(shifts))], return_counts=True)
        surplus[touched] -= losses
        dropped = touched[kept[touched] & (surplus[touched] < 0)]
        kept[dropped] = False
    return kept[:n_users], kept[n_users:]
