"""Reshuffled coordinate sweeps over a tile. One pass over an item's users serves all 16 lanes."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.residual.products import (
    LONGEST_SUM,
    clear_products,
    look_ahead,
    raw_step,
    rebuild_products,
    resum_head_products,
    spread,
)
from oxicuda_py.backends.cpu.residual.tail import Tail, TailScratch, list_users
from oxicuda_py.backends.cpu.residual.tile import BARRED, INVERSE, Tile, link_heads
from oxicuda_py.backends.cpu.simd import (
    lanes_above,
    largest_lane,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    where_above,
)
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import MAX_SWEEPS, Settings
from oxicuda_py.native.access import index_at
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.sparse.rows import Indices

# Multiples of the threshold, tol × max(1, max w):
NEGLIGIBLE = 0.27  # a smaller step is not worth a pass over the item's users
SETTLED = 2.4  # after a sweep with no larger step, the check is likely to pass
CONVERGED = 0.9  # what the check asks; the rest covers float32 rounding
LEAST_HOT = 0.5
# Of a gradient in float32, as a share of the entry of G that it is the rest of.
ROUNDING = 2.0**-21

# From zero, the candidates that happen to come first would take far too much of the weight.
FIRST_DAMPING = 0.6
# Multiples of a sweep's largest step:
RETIRE_BELOW = -0.15  # a zero weight whose raw step is lower is unlikely to come back
HOT = 0.15  # the few candidates that moved more are swept again at once
HOT_SWEEPS = 2

# Neighbours are shuffled in runs, which keeps the processor's guesses at their lengths and
# addresses right. With few runs the order would vary too little, and converge more slowly.
LONGEST_RUN, FEWEST_RUNS = 16, 128


@routine
def solve_tile(
    problem: Problem,
    tile: Tile,
    scratch: TailScratch,
    count: int,
    seed: int,
    exact: bool,
    settings: Settings,
) -> tuple[Any, Any, int]:
    """Sweep until converged or out of sweeps. Xw is zero before and after.

    Returns per lane the updates and the largest step that remains, and a bit for each lane that
    is not shown to have converged. Unless `exact` says that Xw cannot drift, it is rebuilt for
    every check.
    """
    tail = list_users(problem, tile, link_heads(tile, count), count, scratch)
    _activate_all(tile, count)
    is_warm = rebuild_products(tile, tail, count)
    damping = 1.0 if is_warm else FIRST_DAMPING
    random, n_active, n_sweeps, n_updates = np.uint64(seed), count, 0, splat(0)
    floor, threshold = splat(-np.inf), _threshold(tile, count, settings.tol)
    while True:
        may_sweep = _within_budget(n_sweeps, n_updates, n_active, settings)
        if may_sweep:
            n_sweeps += 1
            run = max(1, min(LONGEST_RUN, n_active // FEWEST_RUNS))
            random = _shuffle(tile.active[:n_active], run, random)
            n_active, largest, moves = _sweep(
                tile, tail, tile.active, n_active, damping, threshold, floor
            )
            damping, floor, n_updates = 1.0, splat(RETIRE_BELOW) * largest, n_updates + moves
            if not _has_settled(largest, threshold):
                random, n_updates = _sweep_hot(
                    tile, tail, n_active, largest, threshold, random, n_updates
                )
                if not exact:
                    threshold = _threshold(tile, count, settings.tol)
                continue

        if not exact:
            _undo_drift(tile, tail, count)
        if tail.first and count > LONGEST_SUM:
            resum_head_products(tile, tail, count)
        threshold = _threshold(tile, count, settings.tol)
        n_active, max_step = _check(tile, tail, count, threshold)
        unconverged = lanes_above(max_step, splat(CONVERGED) * threshold)
        if not unconverged or not may_sweep:
            clear_products(tile, tail, count)
            if not exact:
                unconverged |= lanes_above(max_step + _rounding_of_steps(tile, count), threshold)
            return n_updates, max_step, unconverged


@inlined
def _activate_all(tile: Tile, count: int) -> None:
    for position in range(count):
        tile.active[position] = position


@inlined
def _within_budget(n_sweeps: int, n_updates: Any, n_active: int, settings: Settings) -> bool:
    most_updates = largest_lane(n_updates) + (1 + HOT_SWEEPS) * n_active
    return n_sweeps < MAX_SWEEPS and most_updates <= settings.max_updates


@inlined
def _has_settled(largest: Any, threshold: Any) -> bool:
    return lanes_above(largest, splat(SETTLED) * threshold) == 0


@inlined
def _undo_drift(tile: Tile, tail: Tail, count: int) -> None:
    clear_products(tile, tail, count)
    rebuild_products(tile, tail, count)


@routine
def _sweep_hot(
    tile: Tile, tail: Tail, n_active: int, largest: Any, threshold: Any, random: Any, n_updates: Any
) -> tuple[Any, Any]:
    """Sweep again over the few that moved most. Returns the generator's state and the updates."""
    least_heat = max(HOT * largest_lane(largest / threshold), LEAST_HOT)
    floor, undamped, singly = splat(RETIRE_BELOW) * largest, np.float64(1), np.int64(1)
    swept, n_swept = tile.active, n_active
    for _ in range(HOT_SWEEPS):
        n_hot = 0
        for position in swept[:n_swept]:
            n_hot = _append_if(
                tile.heat[np.uint32(position)] > least_heat, position, tile.hot, n_hot
            )
        random = _shuffle(tile.hot[:n_hot], singly, random)
        n_swept, _, moves = _sweep(tile, tail, tile.hot, n_hot, undamped, threshold, floor)
        swept, n_updates = tile.hot, n_updates + moves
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
        look_ahead(tile, tail, order, k)
        position = index_at(order, k)
        weights = load(tile.weights, position)
        raw = raw_step(tile, tail, position, weights)
        size = abs(maximum(raw, -weights))
        tile.heat[position] = largest_lane(size * per_threshold)
        largest = maximum(largest, size)
        n_kept = _append_if(_is_near(weights, raw, floor), position, order, n_kept)
        if lanes_above(size, negligible):
            moved = maximum(multiply_add(splat(damping), raw, weights), splat(0))
            store(tile.weights, position, moved)
            moves = moves + where_above(size, splat(0), splat(1), splat(0))
            spread(tile, tail, position, moved - weights)
    return n_kept, largest, moves


@routine
def _check(tile: Tile, tail: Tail, count: int, threshold: Any) -> tuple[int, Any]:
    """The largest steps of all candidates. Those that have a weight, or nearly, become active."""
    _activate_all(tile, count)
    largest = splat(0)
    n_kept = 0
    for k in range(count):
        look_ahead(tile, tail, tile.active, k)
        weights = load(tile.weights, k)
        raw = raw_step(tile, tail, np.uint32(k), weights)
        largest = maximum(largest, abs(maximum(raw, -weights)))
        n_kept = _append_if(_is_near(weights, raw, -threshold), k, tile.active, n_kept)
    return n_kept, largest


@inlined
def _is_near(weights: Any, raw: Any, floor: Any) -> bool:
    """Whether any lane has a weight, or a raw step above the floor."""
    return lanes_above(maximum(weights, raw - floor), splat(0)) != 0


@inlined
def _append_if(wanted: bool, position: Any, positions: Indices, count: int) -> int:
    # Written every time and kept only when wanted, which avoids an unpredictable branch.
    positions[np.uintp(count)] = position
    return count + wanted


@routine
def _threshold(tile: Tile, count: int, tol: float) -> Any:
    scale = splat(1)
    for position in range(count):
        scale = maximum(scale, load(tile.weights, position))
    return splat(tol) * scale


@routine
def _rounding_of_steps(tile: Tile, count: int) -> Any:
    """Values of very different sizes can make it larger than the threshold."""
    largest = splat(0)
    for position in range(count):
        targets = load(tile.targets, position)
        sizes = where_above(targets, splat(BARRED), abs(targets), splat(0))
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
