"""The most popular items that a user has not seen: the fill for weak lists, and a baseline."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows, offsets_of


def item_popularity(matrix: sp.csr_array) -> Offsets:
    """The number of users who gave each item a positive value."""
    liked = matrix.indices if matrix.data.min(initial=1) > 0 else matrix.indices[matrix.data > 0]
    return np.bincount(liked, minlength=matrix.shape[1]).astype(np.int64, copy=False)


def by_popularity(popularity: Offsets, pool: Indices | None = None) -> Indices:
    """The items of the pool, most popular first and then by ascending index."""
    if pool is None:
        return np.argsort(-popularity, kind="stable").astype(np.int32)
    return pool[np.argsort(-popularity[pool], kind="stable")]


class PopularityRanker:
    """Ranks as a backend's ranker does, by popularity alone."""

    def __init__(self, popularity: Offsets) -> None:
        self._popularity, self._order = popularity, by_popularity(popularity)

    def top_k(
        self, histories: Rows, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        order = self._order if pool is None else by_popularity(self._popularity, pool)
        lists = np.full((hidden.n_rows, k), -1, np.int32)
        fill_in_order(lists, order, hidden.to_csr(len(self._popularity)))
        return lists, np.where(lists < 0, -np.inf, self._popularity[lists]).astype(np.float32)


def fill_in_order(lists: Indices, order: Indices, hidden: sp.csr_array) -> None:
    """Replace the trailing −1s of each list by the first items of `order` that may go there.

    An item may not if it is in the list already, or in that user's row of `hidden`.
    """
    n_users, width = lists.shape
    n_items = hidden.shape[1]
    listed = lists >= 0
    n_listed, n_hidden = listed.sum(axis=1), np.diff(hidden.indptr)
    # However its barred items fall, a list is full after this many of the order.
    n_tried = np.where(n_listed < width, np.minimum(width + n_hidden, len(order)), 0)
    users, items = owners(n_tried), order[_places(n_tried)]
    barred = np.concatenate(
        [owners(n_listed) * n_items + lists[listed], owners(n_hidden) * n_items + hidden.indices]
    )
    allowed = ~among(users * n_items + items, np.sort(barred))
    users, items = users[allowed], items[allowed]
    places = n_listed[users] + _places(np.bincount(users, minlength=n_users))
    fits = places < width
    lists[users[fits], places[fits]] = items[fits]


def owners(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the row of each entry."""
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)


def _places(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the place of each entry in its row."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def among(keys: Offsets, ascending: Offsets) -> NDArray[np.bool_]:
    """Like np.isin for keys of at least 0, without sorting anything again."""
    return np.append(ascending, -1)[np.searchsorted(ascending, keys)] == keys
