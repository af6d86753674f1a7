"""Reshuffled coordinate sweeps over a tile. One pass over an item's users serves all 16 lanes."""

from typing import Any

import numpy as np

from oxicuda_py.native import simd
from oxicuda_py.native.access import append_if, index_at
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.residual import products
from oxicuda_py.native.residual.products import apply_change, free_step, prefetch_next
from oxicuda_py.native.residual.tail import Tail, TailScratch, list_users
from oxicuda_py.native.residual.tile import EXCLUDED, INVERSE, Tile, link_heads
from oxicuda_py.native.simd import lanes_above, largest_lane, load, maximum, splat, store
from oxicuda_py.native.structures import MAX_SWEEPS, Batch, ProblemArrays
from oxicuda_py.sparse.rows import Indices

# These are multiples of the threshold, tol × max(1, max w).
NEGLIGIBLE = 0.27  # a smaller step is not worth a pass over the item's users
WORTH_CHECKING = 2.4  # after a sweep with no larger step, the check is likely to pass
CONVERGED = 0.9  # the check asks this much, and the rest is left for float32's rounding
LEAST_REVISITED = 0.5
# A gradient is an entry of G less a sum of about that size. Its error is this share of the entry.
ROUNDING = 2.0**-21

# From zero, the candidates that happen to come first would take far too much of the weight.
FIRST_DAMPING = 0.6
# These are multiples of a sweep's largest step.
RETIRE_BELOW = -0.15  # a zero weight whose free step is lower is unlikely to come back
REVISIT_ABOVE = 0.15  # the few candidates that moved more are swept again at once
REVISITS = 2

# Candidates are shuffled in runs, so that the processor still predicts the lengths and addresses
# of their lists of users. With too few runs the order would vary too little to converge quickly.
LONGEST_RUN, FEWEST_RUNS = 16, 128


@routine
def solve_tile(
    problem: ProblemArrays, tile: Tile, scratch: TailScratch, count: int, batch: Batch, first: int
) -> tuple[Any, Any, int]:
    """Sweep until converged or out of sweeps. Xw is zero before and after.

    Returns per lane the updates and the largest step that remains, and a bit for each lane that
    is not shown to have converged. Where rounding errors in Xw could matter, it is rebuilt for
    every check.
    """
    settings, may_drift = batch.settings, not batch.float32_suffices
    tail = list_users(problem, tile, link_heads(tile, count), count, scratch)
    _activate_all(tile, count)
    damping = 1.0 if products.rebuild_products(tile, tail, count) else FIRST_DAMPING
    random, n_active, n_sweeps, n_updates = np.uint64(batch.columns[first]), count, 0, splat(0)
    floor, threshold = splat(-np.inf), _threshold(tile, count, settings.tol)
    while True:
        most_updates = largest_lane(n_updates) + (1 + REVISITS) * n_active
        may_sweep = n_sweeps < MAX_SWEEPS and most_updates <= settings.max_updates
        if may_sweep:
            n_sweeps += 1
            run = max(1, min(LONGEST_RUN, n_active // FEWEST_RUNS))
            random = _shuffle(tile.active[:n_active], run, random)
            n_active, largest, moves = _sweep(
                tile, tail, tile.active, n_active, damping, threshold, floor
            )
            damping, floor, n_updates = 1.0, splat(RETIRE_BELOW) * largest, n_updates + moves
            if lanes_above(largest, splat(WORTH_CHECKING) * threshold):
                random, n_updates = _revisit(
                    tile, tail, n_active, largest, threshold, random, n_updates
                )
                if may_drift:
                    threshold = _threshold(tile, count, settings.tol)
                continue

        if may_drift:
            products.clear_products(tile, tail, count)
            products.rebuild_products(tile, tail, count)
        if tail.first and count > products.LONGEST_SUM:
            products.resum_head_products(tile, tail, count)
        threshold = _threshold(tile, count, settings.tol)
        n_active, max_step = _check(tile, tail, count, threshold)
        unconverged = lanes_above(max_step, splat(CONVERGED) * threshold)
        if not unconverged or not may_sweep:
            products.clear_products(tile, tail, count)
            if may_drift:
                unconverged |= lanes_above(max_step + _rounding_of_steps(tile, count), threshold)
            return n_updates, max_step, unconverged


@inlined
def _activate_all(tile: Tile, count: int) -> None:
    for position in range(count):
        tile.active[position] = position


@routine
def _revisit(
    tile: Tile, tail: Tail, n_active: int, largest: Any, threshold: Any, random: Any, n_updates: Any
) -> tuple[Any, Any]:
    """Sweep again over the few that moved most. Returns the generator's state and the updates."""
    least = max(REVISIT_ABOVE * largest_lane(largest / threshold), LEAST_REVISITED)
    floor, undamped, singly = splat(RETIRE_BELOW) * largest, np.float64(1), np.int64(1)
    swept, n_swept = tile.active, n_active
    for _ in range(REVISITS):
        n_revisited = 0
        for position in swept[:n_swept]:
            moved_far = tile.step_sizes[np.uint32(position)] > least
            n_revisited = append_if(moved_far, position, tile.revisited, n_revisited)
        random = _shuffle(tile.revisited[:n_revisited], singly, random)
        swept = tile.revisited
        n_swept, _, moves = _sweep(tile, tail, swept, n_revisited, undamped, threshold, floor)
        n_updates = n_updates + moves
    return random, n_updates


@routine
def _sweep(
    tile: Tile, tail: Tail, order: Indices, count: int, damping: float, threshold: Any, floor: Any
) -> tuple[int, Any, Any]:
    """Update these candidates. Returns how many stay in `order`, the largest steps and updates."""
    negligible, per_threshold = splat(NEGLIGIBLE) * threshold, splat(1) / threshold
    largest = moves = splat(0)
    n_kept = 0
    for k in range(count):
        prefetch_next(tile, tail, order, k)
        position = index_at(order, k)
        weights = load(tile.weights, position)
        step = free_step(tile, tail, position, weights)
        size = abs(maximum(step, -weights))
        tile.step_sizes[position] = largest_lane(size * per_threshold)
        largest = maximum(largest, size)
        n_kept = append_if(_stays_active(weights, step, floor), position, order, n_kept)
        if lanes_above(size, negligible):
            moved = maximum(simd.multiply_add(splat(damping), step, weights), splat(0))
            store(tile.weights, position, moved)
            moves = moves + simd.where_above(size, splat(0), splat(1), splat(0))
            apply_change(tile, tail, position, moved - weights)
    return n_kept, largest, moves


@routine
def _check(tile: Tile, tail: Tail, count: int, threshold: Any) -> tuple[int, Any]:
    """The largest steps of all candidates. Those that have a weight, or nearly, become active."""
    _activate_all(tile, count)
    largest = splat(0)
    n_kept = 0
    for k in range(count):
        prefetch_next(tile, tail, tile.active, k)
        weights = load(tile.weights, k)
        step = free_step(tile, tail, np.uint32(k), weights)
        largest = maximum(largest, abs(maximum(step, -weights)))
        n_kept = append_if(_stays_active(weights, step, -threshold), k, tile.active, n_kept)
    return n_kept, largest


@inlined
def _stays_active(weights: Any, step: Any, floor: Any) -> bool:
    """Whether any lane has a weight, or a free step above the floor."""
    return lanes_above(maximum(weights, step - floor), splat(0)) != 0


@routine
def _threshold(tile: Tile, count: int, tol: float) -> Any:
    scale = splat(1)
    for position in range(count):
        scale = maximum(scale, load(tile.weights, position))
    return splat(tol) * scale


@routine
def _rounding_of_steps(tile: Tile, count: int) -> Any:
    """The error of a step in float32, which values of very different sizes can make large."""
    largest = splat(0)
    for position in range(count):
        targets = load(tile.targets, position)
        sizes = simd.where_above(targets, splat(EXCLUDED), abs(targets), splat(0))
        largest = maximum(largest, sizes * splat(tile.curvatures[2 * position + INVERSE]))
    return splat(ROUNDING) * largest


@routine
def _shuffle(values: Indices, run: int, random: Any) -> Any:
    """Fisher–Yates on runs, by Knuth's 64-bit congruential generator. Returns its new state."""
    for last in range(len(values) // run - 1, 0, -1):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.int64(((random >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32))
        for k in range(run):
            a, b = np.uintp(last * run + k), np.uintp(other * run + k)
            values[a], values[b] = values[b], values[a]
    return random
