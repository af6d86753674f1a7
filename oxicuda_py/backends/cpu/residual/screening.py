"""Finding a tile's candidates, and their entries of G."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.greedy import has_short_flat_sums
from oxicuda_py.backends.cpu.residual.products import gather_users
from oxicuda_py.backends.cpu.residual.tile import BARRED, Tile
from oxicuda_py.backends.cpu.simd import lanes_above, splat, store, where_above
from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.jit import inlined, routine
from oxicuda_py.sparse.access import index_at, span
from oxicuda_py.sparse.cooccurrence import drain_gram_row, fill_gram_row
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
    reach = 0
    for column in columns:
        reach += problem.reach[column]
    counts_are_exact = problem.binary and len(tile.fitted) <= LARGEST_EXACT_COUNT
    sums_suffice = counts_are_exact or (single and has_short_flat_sums(problem))
    if sums_suffice and not restricted and reach > len(problem.by_item.indices):
        return _add_all_columns(problem, tile, columns, lambda_l1)

    count: Any = np.int64(0)
    for lane, column in enumerate(columns):
        row = first_row + lane
        eligible = allowed.indices[allowed.indptr[row] : allowed.indptr[row + 1]]
        count = _add_column(problem, tile, count, lane, column, lambda_l1, eligible, restricted)
    return count


@routine
def _add_all_columns(problem: Problem, tile: Tile, columns: Indices, lambda_l1: float) -> int:
    """Where the columns reach most of X anyway, one pass over it counts for all the lanes."""
    _mark_users(problem, tile, columns, np.float32(1))
    least, count = splat(np.floor(lambda_l1) if problem.binary else lambda_l1), 0
    for item in range(len(problem.norms)):
        common = gather_users(problem, np.uint32(item), tile.fitted)
        if lanes_above(common, least):
            tile.items[count], tile.position_of[item] = item, count
            targets = where_above(common, least, common - splat(lambda_l1), splat(BARRED))
            store(tile.targets, count, targets)
            store(tile.weights, count, splat(0))
            count += 1
    _mark_users(problem, tile, columns, np.float32(0))
    for lane, column in enumerate(columns):
        if tile.position_of[column] >= 0:
            tile.targets[tile.position_of[column], lane] = BARRED
    return count


@routine
def _mark_users(problem: Problem, tile: Tile, columns: Indices, mark: Any) -> None:
    for lane, column in enumerate(columns):
        for entry in span(problem.by_item, column):
            value = problem.by_item.values[entry]
            tile.fitted[index_at(problem.by_item.indices, entry), lane] = mark * value * value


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
    store(tile.targets, count, splat(BARRED))
    store(tile.weights, count, splat(0))
    known = tile.position_of[item]
    tile.position_of[item] = position = np.uint32(count if known < 0 else known)
    tile.targets[position, np.uintp(lane)] = target
    return count + (known < 0)
