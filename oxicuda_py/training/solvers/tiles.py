"""The residual solver's order of columns."""

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.host.jit import entry_point, routine
from oxicuda_py.sparse.access import index_at, row_length, span
from oxicuda_py.sparse.rows import Indices, Rows

# A sample of an item's users is enough to find its companions.
USERS_SAMPLED = 256


def tiled_order(problem: Problem) -> Indices:
    """The columns, roughly heaviest first, so that each tile's share many candidates."""
    return _grow_tiles(problem.by_user, problem.by_item)


@entry_point
def _grow_tiles(by_user: Rows, by_item: Rows) -> Indices:
    """Follow each most popular free item with the free items that share most of its reach."""
    n_items = len(by_item.indptr) - 1
    order = np.empty(n_items, np.int32)
    is_free = np.ones(n_items, np.bool_)
    shared = np.zeros(n_items, np.int32)
    met = np.empty(n_items + 1, np.int32)
    n_placed = 0
    for seed in range(n_items):
        if not is_free[seed]:
            continue
        is_free[seed] = False
        order[n_placed] = seed
        n_placed += 1
        n_met = 0
        first = by_item.indptr[seed]
        for user in by_item.indices[first : first + min(row_length(by_item, seed), USERS_SAMPLED)]:
            length = min(row_length(by_user, user), 2**20)
            for entry in span(by_user, user):
                item = index_at(by_user.indices, entry)
                met[np.uintp(n_met)] = item
                n_met += is_free[item] & (shared[item] == 0)
                shared[item] += length * is_free[item]
        companions = order[n_placed : n_placed + min(-n_placed % TILE, n_met)]
        _pick_largest(met[:n_met], shared, companions)
        for item in companions:
            is_free[item] = False
        n_placed += len(companions)
        for item in met[:n_met]:
            shared[item] = 0
    return order


@routine
def _pick_largest(items: Indices, scores: Indices, best: Indices) -> None:
    """Fill `best`, a few places, by insertion."""
    if len(best) == 0:
        return
    for n_seen, item in enumerate(items):
        if n_seen >= len(best) and scores[item] <= scores[best[-1]]:
            continue
        place = min(n_seen, len(best) - 1)
        while place and scores[best[place - 1]] < scores[item]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = item


def sample_of_tiles(problem: Problem, share: float) -> Indices:
    """Whole tiles at even steps through the order, so items of every popularity are among them."""
    order = tiled_order(problem)
    tiles = np.arange(len(order)) // TILE
    return order[np.floor(tiles * share + 0.5) < np.floor((tiles + 1) * share + 0.5)]
