"""Grouping columns into tiles, so that those of a tile share many candidates."""

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.native.access import append_if, index_at, row_length, span
from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.native.structures import TILE
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

Flags = NDArray[np.bool_]

# A sample of an item's users is enough to find its companions.
USERS_SAMPLED = 256
# A user counts as at most this many entries, so that a tile's sum over users fits 32 bits.
LONGEST_COUNTED = 2**18


@entry_point
def grow_tiles(by_user: Rows, by_item: Rows, stages: Offsets) -> Indices:
    """Follow the most popular item that is in no tile yet with those that share most users with it.

    Users count by their entries. A tile grows to each size in `stages`, each time by the users of
    all the columns that it holds so far.
    """
    n_items = len(by_item.indptr) - 1
    order = np.empty(n_items, np.int32)
    is_free = np.ones(n_items, np.bool_)
    shared = np.zeros(n_items, np.int32)
    seen = np.empty(n_items + 1, np.int32)
    last_seed = np.full(len(by_user.indptr), -1, np.int32)  # by user, so each counts once
    n_placed = 0
    for seed in range(n_items):
        if not is_free[seed]:
            continue
        first, n_counted, n_seen = n_placed - n_placed % TILE, n_placed, np.int64(0)
        order[n_placed], is_free[seed] = seed, False
        n_placed += 1
        for size in stages:
            for member in order[n_counted:n_placed]:
                users = by_item.indices[by_item.indptr[member] : by_item.indptr[member + 1]]
                for user in users[:USERS_SAMPLED]:
                    if last_seed[user] != seed:
                        last_seed[user] = seed
                        n_seen = _count_user(by_user, user, is_free, shared, seen, n_seen)
            n_counted = n_placed
            companions = order[n_placed : max(first + size, n_placed)]
            n_placed += _take_largest(seen[:n_seen], shared, is_free, companions)
        for item in seen[:n_seen]:
            shared[item] = 0
    return order


@inlined
def _count_user(
    by_user: Rows, user: int, is_free: Flags, shared: Indices, seen: Indices, n_seen: int
) -> int:
    length = min(row_length(by_user, user), LONGEST_COUNTED)
    for entry in span(by_user, user):
        item = index_at(by_user.indices, entry)
        n_seen = append_if(is_free[item] & (shared[item] == 0), item, seen, n_seen)
        shared[item] += length * is_free[item]
    return n_seen


@routine
def _take_largest(items: Indices, scores: Indices, is_free: Flags, best: Indices) -> int:
    """Put the items with the highest scores in `best`, mark them taken, and count them."""
    if len(best) == 0:
        return 0
    count = to_beat = 0
    for item in items:
        if scores[np.uint32(item)] > to_beat:
            place, count = min(count, len(best) - 1), min(count + 1, len(best))
            while place and scores[best[place - 1]] < scores[item]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = item
            to_beat = scores[best[-1]] if count == len(best) else 0
    for item in best[:count]:
        is_free[item], scores[item] = False, 0
    return count
