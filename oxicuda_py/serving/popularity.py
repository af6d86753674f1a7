"""The most popular items that a user has not seen, which fill the places that have no signal."""

from typing import Any

import numpy as np

from oxicuda_py.sparse.keys import among, owners, pair_keys, places_in_rows
from oxicuda_py.sparse.rows import Indices, Offsets, Rows


def item_popularity(matrix: Any) -> Offsets:
    """The number of users who gave each item a positive value."""
    liked = matrix.indices if matrix.data.min(initial=1) > 0 else matrix.indices[matrix.data > 0]
    return np.bincount(liked, minlength=matrix.shape[1]).astype(np.int64, copy=False)


def fill_in_order(lists: Indices, order: Indices, hidden: Rows, n_items: int) -> None:
    """Replace the trailing −1s of each list by the first items of `order` that may go there.

    An item may not if it is in the list already, or in that user's row of `hidden`.
    """
    width, n_listed = lists.shape[1], (lists >= 0).sum(axis=1)
    # However its barred items fall, a list is full after this many of the order.
    n_tried = np.where(n_listed < width, np.minimum(width + hidden.lengths, len(order)), 0)
    users, items = owners(n_tried), order[places_in_rows(n_tried)]
    _append(lists, users, items, pair_keys(hidden, n_items), n_items)


def fill_from_own(lists: Indices, ranks: Offsets, candidates: Rows) -> None:
    """The same from each user's own candidates, in the order of the items' `ranks`."""
    users = owners(candidates.lengths)
    order = np.lexsort((ranks[candidates.indices], users))
    _append(lists, users, candidates.indices[order], np.empty(0, np.int64), len(ranks))


def _append(lists: Indices, users: Offsets, items: Indices, barred: Offsets, n_items: int) -> None:
    listed = lists >= 0
    n_listed = listed.sum(axis=1)
    barred = np.concatenate([owners(n_listed) * n_items + lists[listed], barred])
    allowed = ~among(users * n_items + items, np.sort(barred))
    users, items = users[allowed], items[allowed]
    places = n_listed[users] + places_in_rows(np.bincount(users, minlength=len(lists)))
    fits = places < lists.shape[1]
    lists[users[fits], places[fits]] = items[fits]
