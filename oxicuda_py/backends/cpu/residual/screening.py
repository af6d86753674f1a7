"""Finding a tile's candidates, and their entries of G.

Their targets wait in `tile.weights` in the order in which they were met, until all are known.
"""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.greedy import MOST_USERS_SUMMED
from oxicuda_py.backends.cpu.residual.item_set import drain, include
from oxicuda_py.backends.cpu.residual.numbering import begin_numbering, number_of
from oxicuda_py.backends.cpu.residual.tile import BARRED, NEAR_AHEAD, Tile
from oxicuda_py.backends.cpu.simd import (
    lanes_above,
    load,
    prefetch,
    prefetch_range,
    splat,
    store,
    where_above,
)
from oxicuda_py.backends.problem import Problem
from oxicuda_py.native.access import index_at, row_length, span
from oxicuda_py.native.cooccurrence import drain_gram_row, fill_gram_row
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.sparse.rows import Indices, Rows

LARGEST_EXACT_COUNT = 2**24  # in float32


@routine
def enter_candidates(
    problem: Problem,
    tile: Tile,
    columns: Indices,
    lambda_l1: float,
    allowed: Rows,
    first_row: int,
    restricted: bool,
    single: bool,
) -> int:
    """Give each column a lane of an empty tile. Returns the number of candidates."""
    longest = 0
    for column in columns:
        longest = max(longest, row_length(problem.by_item, column))
    counts_are_exact = problem.binary and longest <= LARGEST_EXACT_COUNT
    sums_suffice = counts_are_exact or (single and longest <= MOST_USERS_SUMMED)
    if sums_suffice and not restricted:
        _keep_candidates(problem, tile, _sum_in_lanes(problem, tile, columns), lambda_l1)
    else:
        count: Any = np.int64(0)
        for lane, column in enumerate(columns):
            row = first_row + lane
            eligible = allowed.indices[allowed.indptr[row] : allowed.indptr[row + 1]]
            count = _add_column(problem, tile, count, lane, column, lambda_l1, eligible, restricted)
        store(tile.weights, count, splat(0))
        for item in tile.items[:count]:
            include(tile.entered, item)
    return _put_in_order(tile)


@routine
def _sum_in_lanes(problem: Problem, tile: Tile, columns: Indices) -> int:
    """For flat data, one pass over a user's items serves all its columns. Returns the items met."""
    by_user, by_item = problem.by_user, problem.by_item
    n_looks = len(columns)
    for lane, column in enumerate(columns):
        n_looks += problem.reach[column]
        for entry in span(by_item, column):
            user = index_at(by_item.indices, entry)
            tile.fitted[user, lane] = by_item.values[entry] * by_item.values[entry]
            prefetch(by_user.indptr, user)
    n_met, n_slots = 0, begin_numbering(tile.met, n_looks)
    for column in columns:
        users = by_item.indices[by_item.indptr[column] : by_item.indptr[column + 1]]
        for k in range(len(users)):
            user, ahead = index_at(users, k), index_at(users, min(k + NEAR_AHEAD, len(users) - 1))
            prefetch_range(by_user.indices, by_user.indptr[ahead], by_user.indptr[ahead + 1])
            terms = load(tile.fitted, user)
            if lanes_above(terms, splat(0)):
                store(tile.fitted, user, splat(0))
                for entry in span(by_user, user):
                    tile.items[np.uintp(n_met)] = item = index_at(by_user.indices, entry)
                    place, n_met = number_of(tile.met, n_slots, item, n_met)
                    store(tile.weights, place, load(tile.weights, place) + terms)
    for lane, column in enumerate(columns):
        tile.weights[number_of(tile.met, n_slots, np.uint32(column), n_met)[0], lane] = 0
    return n_met


@routine
def _keep_candidates(problem: Problem, tile: Tile, n_met: int, lambda_l1: float) -> None:
    """Turn entries of G into targets, and drop the items that have none above λ₁."""
    least = splat(np.floor(lambda_l1) if problem.binary else lambda_l1)
    for place in range(n_met):
        common = load(tile.weights, place)
        if lanes_above(common, least):
            targets = where_above(common, least, common - splat(lambda_l1), splat(BARRED))
            store(tile.weights, place, targets)
            item = index_at(tile.items, place)
            tile.position_of[item] = place
            include(tile.entered, item)
        else:
            store(tile.weights, place, splat(0))


@routine
def _put_in_order(tile: Tile) -> int:
    count = drain(tile.entered, tile.items)
    for position in range(count):
        item = index_at(tile.items, position)
        place = index_at(tile.position_of, item)
        store(tile.targets, position, load(tile.weights, place))
        store(tile.weights, place, splat(0))
        tile.position_of[item] = position
    return count


@routine
def _add_column(
    problem: Problem,
    tile: Tile,
    count: int,
    lane: int,
    column: int,
    lambda_l1: float,
    allowed: Indices,
    restricted: bool,
) -> int:
    """Enter the column's candidates in its lane. Returns the tile's new number of candidates."""
    row = tile.gram_row
    n_listed = fill_gram_row(problem.by_user, problem.by_item, column, row)
    least_correlation = lambda_l1 if problem.nonnegative else -np.inf
    if restricted or not problem.nonnegative:
        for k in range(len(allowed) if restricted else len(row.sums)):
            item = allowed[k] if restricted else k
            if row.sums[item] > least_correlation and item != column:
                count = _enter(tile, count, lane, np.uint32(item), row.sums[item] - lambda_l1)
        drain_gram_row(row, n_listed, np.inf)
    else:
        for k in range(drain_gram_row(row, n_listed, least_correlation)):
            if row.items[k] != column:
                count = _enter(tile, count, lane, index_at(row.items, k), row.values[k] - lambda_l1)
    return count


@inlined
def _enter(tile: Tile, count: int, lane: int, item: Any, target: float) -> int:
    # The next free place is made ready every time, which avoids an unpredictable branch.
    tile.items[np.uintp(count)] = item
    store(tile.weights, count, splat(BARRED))
    known = tile.position_of[item]
    tile.position_of[item] = place = np.uint32(count if known < 0 else known)
    tile.weights[place, np.uintp(lane)] = target
    return count + (known < 0)
