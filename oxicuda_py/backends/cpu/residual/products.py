"""Gw for a tile, kept as Xw over the users of the tail and as the products of the head."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.residual.tile import INVERSE, RIDGE, Tile
from oxicuda_py.backends.cpu.simd import (
    LANES,
    lanes_above,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
)
from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.jit import inlined, routine
from oxicuda_py.sparse.access import index_at, row_length, span
from oxicuda_py.sparse.rows import Floats, Rows

# How many candidates ahead of a sweep its own data, and then its list of users, are fetched.
FAR_AHEAD, NEAR_AHEAD = 6, 3
LINES_AHEAD = 3  # of that list


@inlined
def raw_step(problem: Problem, tile: Tile, position: Any, weights: Any) -> Any:
    """The candidate's best move, if its weights were free to go below zero."""
    item = index_at(tile.items, position)
    if item < len(tile.head_rank):
        product = load(tile.head_products, tile.head_rank[item])
    else:
        product = gather_users(problem, item, tile.fitted)
        if len(tile.head_rank):
            product = product + _gather(tile.with_heads, False, position, tile.head_weights)
    ridge = splat(tile.curvatures[np.uintp(2 * position + RIDGE)])
    gradient = load(tile.targets, position) - multiply_add(ridge, weights, product)
    return gradient * splat(tile.curvatures[np.uintp(2 * position + INVERSE)])


@inlined
def spread(problem: Problem, tile: Tile, position: Any, n_heads: int, change: Any) -> None:
    """Carry a change that was made to the candidate's weights into the products."""
    item = index_at(tile.items, position)
    if item < len(tile.head_rank):
        store(tile.head_weights, tile.head_rank[item], load(tile.weights, position))
        row = tile.head.among_head[item]
        for rank in range(n_heads):
            _add_scaled(tile.head_products, rank, row[index_at(tile.heads, rank)], change)
    else:
        _scatter_users(problem, item, change, tile.fitted)
        if n_heads:
            _scatter(tile.with_heads, False, position, change, tile.head_products)


@inlined
def look_ahead(problem: Problem, tile: Tile, k: int, n_active: int) -> None:
    """Hide the cache misses of a shuffled order, whose addresses depend on one another."""
    if k + FAR_AHEAD < n_active:
        position = index_at(tile.order, k + FAR_AHEAD)
        item = index_at(tile.items, position)
        prefetch(tile.weights, position)
        prefetch(tile.targets, position)
        prefetch(tile.curvatures, 2 * position)
        prefetch(problem.by_item.indptr, item)
        first = problem.by_item.indptr[index_at(tile.items, index_at(tile.order, k + NEAR_AHEAD))]
        for line in range(LINES_AHEAD):
            prefetch(problem.by_item.indices, first + line * LANES)
            if not problem.binary:
                prefetch(problem.by_item.values, first + line * LANES)


@routine
def rebuild_products(problem: Problem, tile: Tile, count: int, n_heads: int) -> bool:
    """Compute the products from the weights, given Xw = 0. Returns whether there were any."""
    for rank in range(n_heads):
        store(tile.head_weights, rank, splat(0))
        store(tile.head_products, rank, splat(0))
    found = False
    for position in range(count):
        weights = load(tile.weights, position)
        if lanes_above(weights, splat(0)):
            spread(problem, tile, position, n_heads, weights)
            found = True
    return found


@routine
def clear_products(problem: Problem, tile: Tile, count: int) -> None:
    """Zero Xw: for the users of the candidates, or for all users if that is less work."""
    n_head = len(tile.head_rank)
    n_entries = 0
    for item in tile.items[:count]:
        n_entries += row_length(problem.by_item, item) * (item >= n_head)
    if n_entries >= len(tile.fitted):
        for user in range(len(tile.fitted)):
            store(tile.fitted, user, splat(0))
        return
    for item in tile.items[:count]:
        if item >= n_head:
            for entry in span(problem.by_item, item):
                store(tile.fitted, index_at(problem.by_item.indices, entry), splat(0))


# Each branch is compiled to a loop of its own, and the one for flat data reads no values.
@inlined
def gather_users(problem: Problem, item: Any, fitted: Floats) -> Any:
    if problem.flat:
        return _gather(problem.by_item, True, item, fitted)
    return _gather(problem.by_item, False, item, fitted)


@inlined
def _scatter_users(problem: Problem, item: Any, change: Any, fitted: Floats) -> None:
    if problem.binary:
        _scatter(problem.by_item, True, item, change, fitted)
    elif problem.flat:  # it brings the value that gathering leaves out
        for entry in span(problem.by_item, item):
            value = problem.by_item.values[entry]
            _add_scaled(fitted, index_at(problem.by_item.indices, entry), value * value, change)
    else:
        _scatter(problem.by_item, False, item, change, fitted)


@inlined
def _gather(rows: Rows, ones: bool, row: Any, vectors: Floats) -> Any:
    """Σ value × vectors[index] over the row, in four sums so that none waits for another."""
    entry, end = rows.indptr[np.uintp(row)], rows.indptr[np.uintp(row + 1)]
    a = b = c = d = splat(0)
    while entry + 4 < end:
        a = _add_term(a, rows, ones, entry, True, vectors)
        b = _add_term(b, rows, ones, entry + 1, True, vectors)
        c = _add_term(c, rows, ones, entry + 2, True, vectors)
        d = _add_term(d, rows, ones, entry + 3, True, vectors)
        entry += 4
    if entry < end:  # one to four are left: masking costs less than a mispredicted loop
        a = _add_term(a, rows, ones, entry, True, vectors)
        b = _add_term(b, rows, ones, min(entry + 1, end - 1), entry + 1 < end, vectors)
        c = _add_term(c, rows, ones, min(entry + 2, end - 1), entry + 2 < end, vectors)
        d = _add_term(d, rows, ones, end - 1, entry + 3 < end, vectors)
    return (a + b) + (c + d)


@inlined
def _add_term(total: Any, rows: Rows, ones: bool, entry: int, counts: bool, vectors: Floats) -> Any:
    value = _value(rows, ones, entry) * np.float32(counts)
    return multiply_add(splat(value), load(vectors, index_at(rows.indices, entry)), total)


@inlined
def _scatter(rows: Rows, ones: bool, row: Any, change: Any, vectors: Floats) -> None:
    for entry in span(rows, row):
        _add_scaled(vectors, index_at(rows.indices, entry), _value(rows, ones, entry), change)


@inlined
def _value(rows: Rows, ones: bool, entry: Any) -> Any:
    return np.float32(1) if ones else rows.values[np.uintp(entry)]


@inlined
def _add_scaled(vectors: Floats, index: Any, factor: float, change: Any) -> None:
    store(vectors, index, multiply_add(splat(factor), change, load(vectors, index)))
