"""Finding a tile's candidates, and their entries of the linear term.

Unless the term is given, it is computed from X. Until all candidates are known, `tile.weights` then
holds their targets in the order of their discovery.
"""

from typing import Any

import numpy as np

from oxicuda_py.native.access import index_at, prefetch_range, row_length, span
from oxicuda_py.native.cooccurrence import fill_gram_row, take_gram_row
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.residual.tables import begin_numbering, include, number_of, take_in_order
from oxicuda_py.native.residual.tile import EXCLUDED, NEAR_AHEAD, Tile
from oxicuda_py.native.simd import LANES, lanes_above, load, prefetch, splat, store, where_above
from oxicuda_py.native.structures import MOST_USERS_SUMMED, Batch, ProblemArrays
from oxicuda_py.sparse.rows import Indices, Rows

LARGEST_EXACT_COUNT = 2**24  # in float32


@routine
def find_candidates(problem: ProblemArrays, tile: Tile, batch: Batch, first_row: int) -> int:
    """Give each column a lane of an empty tile. Returns the number of candidates."""
    columns, lambda_l1 = batch.columns[first_row : first_row + LANES], batch.settings.lambda_l1
    if batch.has_term:
        return _enter_term(tile, batch.allowed, first_row, len(columns), lambda_l1)
    longest = 0
    for column in columns:
        longest = max(longest, row_length(problem.by_item, column))
    counts_are_exact = problem.binary and longest <= LARGEST_EXACT_COUNT
    sums_suffice = counts_are_exact or (batch.float32_suffices and longest <= MOST_USERS_SUMMED)
    if sums_suffice and not batch.restricted:
        _keep_candidates(problem, tile, _sum_in_lanes(problem, tile, columns), lambda_l1)
    else:
        count: Any = np.int64(0)
        for row in range(first_row, first_row + len(columns)):
            count = _add_column(problem, tile, count, batch, row)
        store(tile.weights, count, splat(0))
        for item in tile.items[:count]:
            include(tile.entered, item)
    return _put_in_order(tile)


@routine
def _enter_term(tile: Tile, term: Rows, first_row: int, n_rows: int, lambda_l1: float) -> int:
    """A given linear term lists the candidates itself: they are its entries above λ₁."""
    for entry in range(term.indptr[first_row], term.indptr[first_row + n_rows]):
        if term.values[entry] > lambda_l1:
            include(tile.entered, term.indices[entry])
    count = take_in_order(tile.entered, tile.items)
    for position in range(count):
        tile.position_of[index_at(tile.items, position)] = position
        store(tile.targets, position, splat(EXCLUDED))
    for lane in range(n_rows):
        for entry in span(term, first_row + lane):
            if term.values[entry] > lambda_l1:
                position = index_at(tile.position_of, index_at(term.indices, entry))
                tile.targets[position, lane] = term.values[entry] - lambda_l1
    return count


@routine
def _sum_in_lanes(problem: ProblemArrays, tile: Tile, columns: Indices) -> int:
    """For flat data, one pass over a user's items serves all its columns. Counts the items seen."""
    by_user, by_item = problem.by_user, problem.by_item
    n_lookups = len(columns)
    for lane, column in enumerate(columns):
        n_lookups += problem.reach[column]
        for entry in span(by_item, column):
            user = index_at(by_item.indices, entry)
            tile.xw[user, lane] = by_item.values[entry] * by_item.values[entry]
            prefetch(by_user.indptr, user)
    n_seen, n_slots = 0, begin_numbering(tile.seen, n_lookups)
    for column in columns:
        users = by_item.indices[by_item.indptr[column] : by_item.indptr[column + 1]]
        for k in range(len(users)):
            user, ahead = index_at(users, k), index_at(users, min(k + NEAR_AHEAD, len(users) - 1))
            prefetch_range(by_user.indices, by_user.indptr[ahead], by_user.indptr[ahead + 1])
            terms = load(tile.xw, user)
            if lanes_above(terms, splat(0)):
                store(tile.xw, user, splat(0))
                for entry in span(by_user, user):
                    tile.items[np.uintp(n_seen)] = item = index_at(by_user.indices, entry)
                    place, n_seen = number_of(tile.seen, n_slots, item, n_seen)
                    store(tile.weights, place, load(tile.weights, place) + terms)
    for lane, column in enumerate(columns):
        tile.weights[number_of(tile.seen, n_slots, np.uint32(column), n_seen)[0], lane] = 0
    return n_seen


@routine
def _keep_candidates(problem: ProblemArrays, tile: Tile, n_seen: int, lambda_l1: float) -> None:
    """Turn entries of G into targets, and drop the items that have none above λ₁."""
    least = splat(np.floor(lambda_l1) if problem.binary else lambda_l1)
    for place in range(n_seen):
        common = load(tile.weights, place)
        if lanes_above(common, least):
            targets = where_above(common, least, common - splat(lambda_l1), splat(EXCLUDED))
            store(tile.weights, place, targets)
            item = index_at(tile.items, place)
            tile.position_of[item] = place
            include(tile.entered, item)
        else:
            store(tile.weights, place, splat(0))


@routine
def _put_in_order(tile: Tile) -> int:
    count = take_in_order(tile.entered, tile.items)
    for position in range(count):
        item = index_at(tile.items, position)
        place = index_at(tile.position_of, item)
        store(tile.targets, position, load(tile.weights, place))
        store(tile.weights, place, splat(0))
        tile.position_of[item] = position
    return count


@routine
def _add_column(problem: ProblemArrays, tile: Tile, count: int, batch: Batch, number: int) -> int:
    """Enter the candidates of one of the batch's columns. Returns how many the tile now has."""
    column, lane, lambda_l1 = batch.columns[number], number % LANES, batch.settings.lambda_l1
    allowed = batch.allowed.indices[batch.allowed.indptr[number] : batch.allowed.indptr[number + 1]]
    restricted, row = batch.restricted, tile.gram_row
    n_listed = fill_gram_row(problem.by_user, problem.by_item, column, row)
    least_correlation = lambda_l1 if problem.nonnegative else -np.inf
    if restricted or not problem.nonnegative:
        for k in range(len(allowed) if restricted else len(row.sums)):
            item = allowed[k] if restricted else k
            if row.sums[item] > least_correlation and item != column:
                count = _enter(tile, count, lane, np.uint32(item), row.sums[item] - lambda_l1)
        take_gram_row(row, n_listed, np.inf)
    else:
        for k in range(take_gram_row(row, n_listed, least_correlation)):
            if row.items[k] != column:
                count = _enter(tile, count, lane, index_at(row.items, k), row.values[k] - lambda_l1)
    return count


@inlined
def _enter(tile: Tile, count: int, lane: int, item: Any, target: float) -> int:
    # The next free place is made ready every time, which avoids an unpredictable branch.
    tile.items[np.uintp(count)] = item
    store(tile.weights, count, splat(EXCLUDED))
    known = tile.position_of[item]
    tile.position_of[item] = place = np.uint32(count if known < 0 else known)
    tile.weights[place, np.uintp(lane)] = target
    return count + (known < 0)
