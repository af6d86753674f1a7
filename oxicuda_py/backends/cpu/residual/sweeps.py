"""Reshuffled coordinate sweeps over a tile. One pass over an item's users serves all 16 lanes."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.residual.products import (
    clear_products,
    look_ahead,
    raw_step,
    rebuild_products,
    spread,
)
from oxicuda_py.backends.cpu.residual.tile import Tile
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
from oxicuda_py.host.jit import inlined, routine
from oxicuda_py.sparse.access import index_at
from oxicuda_py.sparse.rows import Indices

# Multiples of the threshold, tol × max(1, max w):
NEGLIGIBLE = 0.3  # a smaller step is not worth a pass over the item's users
SETTLED = 1.5  # after a sweep with no larger step, the check is likely to pass
CONVERGED = 0.9  # what the check asks; the rest covers float32 rounding

# From zero, the candidates that happen to come first would take far too much of the weight.
FIRST_DAMPING = 0.4
# Multiples of a sweep's largest step:
RETIRE_BELOW = -0.2  # a zero weight whose raw step is lower is unlikely to come back
HOT = 0.25  # the few candidates that moved more are swept again at once
HOT_SWEEPS = 2


@routine
def solve_tile(
    problem: Problem,
    tile: Tile,
    count: int,
    n_heads: int,
    seed: int,
    exact: bool,
    settings: Settings,
) -> tuple[Any, Any, int]:
    """Sweep until converged or out of sweeps. Xw is zero before and after.

    Returns per lane the updates and the largest step that remains, and a bit for each lane that
    has not converged. Unless `exact` says that Xw cannot drift, it is rebuilt for every check.
    """
    _activate_all(tile, count)
    is_warm = rebuild_products(problem, tile, count, n_heads)
    damping = 1.0 if is_warm else FIRST_DAMPING
    random, n_active, n_sweeps, n_updates = np.uint64(seed), count, 0, splat(0)
    floor, threshold = splat(-np.inf), _threshold(tile, count, settings.tol)
    while True:
        may_sweep = _within_budget(n_sweeps, n_updates, n_active, settings)
        if may_sweep:
            n_sweeps += 1
            random = _shuffle(tile.order[:n_active], random)
            n_active, largest, moves = _sweep(
                problem, tile, n_active, n_heads, damping, threshold, floor
            )
            damping, floor, n_updates = 1.0, splat(RETIRE_BELOW) * largest, n_updates + moves
            if not _has_settled(largest, threshold):
                random, n_updates = _sweep_hot(
                    problem, tile, n_active, n_heads, largest, threshold, random, n_updates
                )
                if not exact:
                    threshold = _threshold(tile, count, settings.tol)
                continue

        if not exact:
            _undo_drift(problem, tile, count, n_heads)
        threshold = _threshold(tile, count, settings.tol)
        n_active, max_step = _check(problem, tile, count, threshold)
        unconverged = lanes_above(max_step, splat(CONVERGED) * threshold)
        if not unconverged or not may_sweep:
            clear_products(problem, tile, count)
            return n_updates, max_step, unconverged


@inlined
def _activate_all(tile: Tile, count: int) -> None:
    for position in range(count):
        tile.order[position] = position


@inlined
def _within_budget(n_sweeps: int, n_updates: Any, n_active: int, settings: Settings) -> bool:
    most_updates = largest_lane(n_updates) + (1 + HOT_SWEEPS) * n_active
    return n_sweeps < MAX_SWEEPS and most_updates <= settings.max_updates


@inlined
def _has_settled(largest: Any, threshold: Any) -> bool:
    return lanes_above(largest, splat(SETTLED) * threshold) == 0


@inlined
def _undo_drift(problem: Problem, tile: Tile, count: int, n_heads: int) -> None:
    clear_products(problem, tile, count)
    rebuild_products(problem, tile, count, n_heads)


@routine
def _sweep_hot(
    problem: Problem,
    tile: Tile,
    n_active: int,
    n_heads: int,
    largest: Any,
    threshold: Any,
    random: Any,
    n_updates: Any,
) -> tuple[Any, Any]:
    """Sweep again over the few that moved most. Returns the generator's state and the updates."""
    heat = maximum(splat(HOT) * largest, splat(0.5) * threshold)
    n_hot, floor = n_active, splat(RETIRE_BELOW) * largest
    for _ in range(HOT_SWEEPS):
        n_hot = _bring_forward(tile, n_hot, heat)
        random = _shuffle(tile.order[:n_hot], random)
        undamped = np.float64(1)
        _, _, moves = _sweep(problem, tile, n_hot, n_heads, undamped, threshold, floor)
        n_updates = n_updates + moves
    return random, n_updates


@routine
def _sweep(
    problem: Problem,
    tile: Tile,
    n_active: int,
    n_heads: int,
    damping: float,
    threshold: Any,
    floor: Any,
) -> tuple[int, Any, Any]:
    """Update the active candidates. Returns how many stay so, the largest steps and the updates."""
    negligible = splat(NEGLIGIBLE) * threshold
    largest = moves = splat(0)
    n_kept = 0
    for k in range(n_active):
        look_ahead(problem, tile, k, n_active)
        position = index_at(tile.order, k)
        weights = load(tile.weights, position)
        raw = raw_step(problem, tile, position, weights)
        size = abs(maximum(raw, -weights))
        store(tile.last_steps, position, size)
        largest = maximum(largest, size)
        if lanes_above(size, negligible):
            moved = maximum(multiply_add(splat(damping), raw, weights), splat(0))
            store(tile.weights, position, moved)
            spread(problem, tile, position, n_heads, moved - weights)
            moves = moves + where_above(size, splat(0), splat(1), splat(0))
        n_kept = _keep_if(lanes_above(weights, splat(0)) | lanes_above(raw, floor), tile, k, n_kept)
    return n_kept, largest, moves


@routine
def _check(problem: Problem, tile: Tile, count: int, threshold: Any) -> tuple[int, Any]:
    """The largest steps of all candidates. Those that have a weight, or nearly, become active."""
    _activate_all(tile, count)
    largest = splat(0)
    n_kept = 0
    for k in range(count):
        look_ahead(problem, tile, k, count)
        weights = load(tile.weights, k)
        raw = raw_step(problem, tile, np.uint32(k), weights)
        largest = maximum(largest, abs(maximum(raw, -weights)))
        is_near = lanes_above(weights, splat(0)) | lanes_above(raw, -threshold)
        n_kept = _keep_if(is_near, tile, k, n_kept)
    return n_kept, largest


@routine
def _bring_forward(tile: Tile, n_active: int, heat: Any) -> int:
    """Move the candidates whose last step exceeded `heat` to the front, and count them."""
    n_hot = 0
    for k in range(n_active):
        last_steps = load(tile.last_steps, index_at(tile.order, k))
        n_hot = _keep_if(lanes_above(last_steps, heat), tile, k, n_hot)
    return n_hot


@inlined
def _keep_if(lanes: int, tile: Tile, k: int, n_kept: int) -> int:
    """One step of a partition of `tile.order`, with no branch."""
    here, front = np.uintp(k), np.uintp(n_kept)
    tile.order[here], tile.order[front] = tile.order[front], tile.order[here]
    return n_kept + (lanes != 0)


@routine
def _threshold(tile: Tile, count: int, tol: float) -> Any:
    scale = splat(1)
    for position in range(count):
        scale = maximum(scale, load(tile.weights, position))
    return splat(tol) * scale


@routine
def _shuffle(values: Indices, random: Any) -> Any:
    """Fisher–Yates on Knuth's 64-bit linear congruential generator. Returns its new state."""
    for last in range(len(values) - 1, 0, -1):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((random >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        values[np.uintp(last)], values[other] = values[other], values[np.uintp(last)]
    return random
