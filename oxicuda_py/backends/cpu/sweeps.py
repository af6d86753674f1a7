"""Reshuffled coordinate sweeps over a tile. One pass over an item's users serves all 16 lanes."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.greedy import best_step
from oxicuda_py.backends.cpu.simd import (
    lanes_above,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    where_above,
)
from oxicuda_py.backends.cpu.sparse_source import Design
from oxicuda_py.backends.cpu.tile import Tile
from oxicuda_py.backends.protocol import ACCEPT, MAX_SWEEPS, Settings
from oxicuda_py.host.jit import index_at, inlined, routine, row_length, span
from oxicuda_py.host.rows import Floats, Indices, Rows
import os

# Steps below this share of the threshold are not worth a pass over the item's users.
NEGLIGIBLE = float(os.environ.get("V1", 0.1))
# A sweep whose steps stay below this multiple of the threshold leaves the next ones below ACCEPT.
SETTLED = float(os.environ.get("V2", 1.5))
OMEGA = float(os.environ.get("V3", 1.0))


@routine
def solve_tile(
    design: Design, tile: Tile, count: int, n_heads: int, seed: int, settings: Settings
) -> tuple[Any, Any, Any]:
    """Sweep until converged or out of sweeps, and leave `tile.fitted` zero.

    Returns per lane the updates, the largest step on a recomputed gradient, and the threshold.
    """
    for position in range(count):
        tile.order[position] = position
    random = np.uint64(seed)
    n_updates = splat(0)
    threshold = _accumulate_products(design, tile, count, n_heads, settings.tol)
    n_active = n_touched = count
    # A sweep updates each of a column's candidates at most once.
    sweeps_left = min(MAX_SWEEPS, settings.max_updates // max(count, 1))
    while True:
        while sweeps_left:
            sweeps_left -= 1
            random = _shuffle(tile.order[:n_active], random)
            n_active, largest, moves = _sweep(design, tile, n_active, n_heads, threshold, settings)
            n_updates = n_updates + moves
            if not lanes_above(largest, splat(SETTLED) * threshold):
                break
        _clear_fitted(design, tile, n_touched)
        threshold = _accumulate_products(design, tile, count, n_heads, settings.tol)
        n_active, max_step = _check(design, tile, count, threshold, settings)
        if not sweeps_left or not lanes_above(max_step, splat(ACCEPT) * threshold):
            _clear_fitted(design, tile, n_active)
            return n_updates, max_step, threshold


@routine
def _sweep(
    design: Design, tile: Tile, n_active: int, n_heads: int, threshold: Any, settings: Settings
) -> tuple[int, Any, Any]:
    """Update each active candidate, and retire those that stay at zero in every lane."""
    negligible = splat(NEGLIGIBLE) * threshold
    largest = moves = splat(0)
    n_kept = 0
    for k in range(n_active):
        position = index_at(tile.order, k)
        weights = load(tile.weights, position)
        step = _step(design, tile, position, weights, settings.lambda_l2)
        largest = maximum(largest, abs(step))
        if lanes_above(abs(step), negligible):
            moved = maximum(weights + splat(OMEGA) * step, splat(0))
            store(tile.weights, position, moved)
            _spread(design, tile, position, n_heads, moved - weights)
            moves = moves + where_above(abs(step), splat(0), splat(1), splat(0))
            weights = weights + moved
        if lanes_above(weights, splat(0)):
            tile.order[k], tile.order[n_kept] = tile.order[n_kept], tile.order[k]
            n_kept += 1
    return n_kept, largest, moves


@routine
def _check(
    design: Design, tile: Tile, count: int, threshold: Any, settings: Settings
) -> tuple[int, Any]:
    """The largest steps over all candidates. Those with a weight or a real step become active."""
    negligible = splat(NEGLIGIBLE) * threshold
    largest = splat(0)
    n_active = 0
    for k in range(count):
        position = index_at(tile.order, k)
        weights = load(tile.weights, position)
        size = abs(_step(design, tile, position, weights, settings.lambda_l2))
        largest = maximum(largest, size)
        if lanes_above(weights, splat(0)) | lanes_above(size, negligible):
            tile.order[k], tile.order[n_active] = tile.order[n_active], tile.order[k]
            n_active += 1
    return n_active, largest


@inlined
def _step(design: Design, tile: Tile, position: Any, weights: Any, lambda_l2: float) -> Any:
    item = index_at(tile.items, position)
    if item < len(tile.head_rank):
        product = load(tile.head_products, tile.head_rank[item])
    else:
        product = _gather(design.by_item, item, design.binary, tile.fitted)
        product = product + _gather(tile.with_heads, position, False, tile.head_weights)
    gradient = load(tile.targets, position) - multiply_add(splat(lambda_l2), weights, product)
    return best_step(gradient, splat(1 / (design.norms[item] + lambda_l2)), weights)


@inlined
def _spread(design: Design, tile: Tile, position: Any, n_heads: int, change: Any) -> None:
    """Carry a change of a candidate's weights into Xw and into the head's products."""
    item = index_at(tile.items, position)
    if item < len(tile.head_rank):
        store(tile.head_weights, tile.head_rank[item], load(tile.weights, position))
        row = design.among_head[item]
        for rank in range(n_heads):
            entry = splat(row[index_at(tile.heads, rank)])
            store(
                tile.head_products,
                rank,
                multiply_add(entry, change, load(tile.head_products, rank)),
            )
    else:
        _scatter(design.by_item, item, design.binary, change, tile.fitted)
        _scatter(tile.with_heads, position, False, change, tile.head_products)


@inlined
def _gather(rows: Rows, row: Any, all_ones: bool, vectors: Floats) -> Any:
    """Σ value × vectors[index] over the row."""
    total = splat(0)
    if all_ones:
        for entry in span(rows, row):
            total = total + load(vectors, index_at(rows.indices, entry))
    else:
        for entry in span(rows, row):
            vector = load(vectors, index_at(rows.indices, entry))
            total = multiply_add(splat(rows.values[entry]), vector, total)
    return total


@inlined
def _scatter(rows: Rows, row: Any, all_ones: bool, change: Any, vectors: Floats) -> None:
    """vectors[index] += value × change over the row."""
    if all_ones:
        for entry in span(rows, row):
            index = index_at(rows.indices, entry)
            store(vectors, index, load(vectors, index) + change)
    else:
        for entry in span(rows, row):
            index = index_at(rows.indices, entry)
            store(
                vectors,
                index,
                multiply_add(splat(rows.values[entry]), change, load(vectors, index)),
            )


@routine
def _accumulate_products(design: Design, tile: Tile, count: int, n_heads: int, tol: float) -> Any:
    """Build Xw, from zero, and the head's products. Returns the convergence threshold."""
    for rank in range(n_heads):
        store(tile.head_weights, rank, splat(0))
        store(tile.head_products, rank, splat(0))
    scale = splat(1)
    for position in range(count):
        weights = load(tile.weights, position)
        if lanes_above(weights, splat(0)):
            _spread(design, tile, position, n_heads, weights)
            scale = maximum(scale, weights)
    return splat(tol) * scale


@routine
def _clear_fitted(design: Design, tile: Tile, n_touched: int) -> None:
    """Zero the users of the first candidates in `tile.order`, or all users if that is less work."""
    n_entries = 0
    for k in range(n_touched):
        item = tile.items[index_at(tile.order, k)]
        n_entries += row_length(design.by_item, item) * (item >= len(tile.head_rank))
    if n_entries >= len(tile.fitted):
        for user in range(len(tile.fitted)):
            store(tile.fitted, user, splat(0))
        return
    for k in range(n_touched):
        item = tile.items[index_at(tile.order, k)]
        if item >= len(tile.head_rank):
            for entry in span(design.by_item, item):
                store(tile.fitted, index_at(design.by_item.indices, entry), splat(0))


@routine
def _shuffle(values: Indices, random: Any) -> Any:
    """Fisher–Yates on Knuth's 64-bit linear congruential generator. Returns its new state."""
    for last in range(len(values) - 1, 0, -1):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((random >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        values[np.uintp(last)], values[other] = values[other], values[np.uintp(last)]
    return random
