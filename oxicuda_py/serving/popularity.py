"""The most popular items that a user has not seen, which fill the places that have no signal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.sparse.keys import (
    among,
    kept_entries,
    owners,
    pair_keys,
    places_in_rows,
    rows_or_empty,
)
from oxicuda_py.sparse.rows import Indices, Offsets, Rows


def item_popularity(matrix: Any) -> Offsets:
    """The number of users who gave each item a positive value."""
    liked = matrix.indices if matrix.data.min(initial=1) > 0 else matrix.indices[matrix.data > 0]
    return np.bincount(liked, minlength=matrix.shape[1]).astype(np.int64, copy=False)


def fill_in_order(lists: Indices, order: Indices, hidden: Rows, n_items: int) -> None:
    """Replace the trailing −1s of each list by the first items of `order` that may go there.

    An item may not if it is in the list already, or in that user's row of `hidden`.
    """
    width, short = lists.shape[1], np.flatnonzero(lists[:, -1] < 0)
    filled, hidden = lists[short], rows_or_empty(hidden, short)
    # However its barred items fall, a list is full after this many of the order.
    order = order[: width + hidden.lengths.max(initial=0)]
    hidden = kept_entries(hidden, among(hidden.indices, np.sort(order)))
    n_tried = np.minimum(width + hidden.lengths, len(order))
    users, items = owners(n_tried), order[places_in_rows(n_tried)]
    _append(filled, users, items, pair_keys(hidden, n_items), n_items)
    lists[short] = filled


def fill_from_own(lists: Indices, popularity: NDArray[Any], candidates: Rows) -> None:
    """The same from each user's own candidates, the most popular first."""
    users = owners(candidates.lengths)
    order = np.lexsort((-popularity[candidates.indices], users))
    _append(lists, users, candidates.indices[order], np.empty(0, np.int64), len(popularity))


def _append(lists: Indices, users: Offsets, items: Indices, barred: Offsets, n_items: int) -> None:
    listed = lists >= 0
    n_listed = listed.sum(axis=1)
    barred = np.concatenate([owners(n_listed) * n_items + lists[listed], barred])
    allowed = ~among(users * n_items + items, np.sort(barred))
    users, items = users[allowed], items[allowed]
    places = n_listed[users] + places_in_rows(np.bincount(users, minlength=len(lists)))
    fits = places < lists.shape[1]
    lists[users[fits], places[fits]] = items[fits]
