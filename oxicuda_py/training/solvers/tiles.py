"""The residual solver's order of columns."""

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.native.access import index_at, row_length, span
from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

Flags = NDArray[np.bool_]

# A sample of an item's users is enough to find its companions.
USERS_SAMPLED = 256
# The sizes to which a tile grows, each time by the users of all that it holds so far. In stages
# its columns have a tenth fewer candidates between them, for four times the work here.
AT_ONCE, IN_STAGES = (TILE,), (TILE // 8, TILE // 4, TILE // 2, TILE)
LONGEST_COUNTED = 2**18  # of a user's entries, so that a tile's sum of them fits 32 bits


def tiled_order(problem: Problem, in_stages: bool) -> Indices:
    """The columns, roughly heaviest first, so that each tile's share many candidates."""
    stages = np.array(IN_STAGES if in_stages else AT_ONCE)
    return _grow_tiles(problem.by_user, problem.by_item, stages)


@entry_point
def _grow_tiles(by_user: Rows, by_item: Rows, stages: Offsets) -> Indices:
    """Follow each most popular free item with the free items that share most of its reach."""
    n_items = len(by_item.indptr) - 1
    order = np.empty(n_items, np.int32)
    is_free = np.ones(n_items, np.bool_)
    shared = np.zeros(n_items, np.int32)
    met = np.empty(n_items + 1, np.int32)
    last_seed = np.full(len(by_user.indptr), -1, np.int32)  # for which each user was counted
    n_placed = 0
    for seed in range(n_items):
        if not is_free[seed]:
            continue
        first, n_counted, n_met = n_placed - n_placed % TILE, n_placed, np.int64(0)
        order[n_placed], is_free[seed] = seed, False
        n_placed += 1
        for size in stages:
            for member in order[n_counted:n_placed]:
                users = by_item.indices[by_item.indptr[member] : by_item.indptr[member + 1]]
                for user in users[:USERS_SAMPLED]:
                    if last_seed[user] != seed:
                        last_seed[user] = seed
                        n_met = _count_user(by_user, user, is_free, shared, met, n_met)
            n_counted = n_placed
            companions = order[n_placed : max(first + size, n_placed)]
            n_placed += _take_largest(met[:n_met], shared, is_free, companions)
        for item in met[:n_met]:
            shared[item] = 0
    return order


@inlined
def _count_user(
    by_user: Rows, user: int, is_free: Flags, shared: Indices, met: Indices, n_met: int
) -> int:
    length = min(row_length(by_user, user), LONGEST_COUNTED)
    for entry in span(by_user, user):
        item = index_at(by_user.indices, entry)
        met[np.uintp(n_met)] = item
        n_met += is_free[item] & (shared[item] == 0)
        shared[item] += length * is_free[item]
    return n_met


@routine
def _take_largest(items: Indices, scores: Indices, is_free: Flags, best: Indices) -> int:
    """Fill `best`, a few places, by insertion, and return how many that took out of the free."""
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


def sample_of_tiles(problem: Problem, share: float) -> Indices:
    """Whole tiles at even steps through the order, so items of every popularity are among them."""
    order = tiled_order(problem, in_stages=True)
    tiles = np.arange(len(order)) // TILE
    return order[np.floor(tiles * share + 0.5) < np.floor((tiles + 1) * share + 0.5)]
