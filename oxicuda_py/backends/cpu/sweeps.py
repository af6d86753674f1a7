"""Reshuffled coordinate sweeps over a tile. One pass over an item's users serves all 16 lanes."""

from typing import Any

import numpy as np

from oxicuda_py.backends.cpu.products import (
    clear_products,
    look_ahead,
    raw_step,
    rebuild_products,
    spread,
)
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
from oxicuda_py.backends.cpu.sparse_source import Design
from oxicuda_py.backends.cpu.tile import Tile
from oxicuda_py.backends.protocol import MAX_SWEEPS, Settings
from oxicuda_py.host.jit import index_at, inlined, routine
from oxicuda_py.host.rows import Indices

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
    design: Design, tile: Tile, count: int, n_heads: int, seed: int, exact: bool, settings: Settings
) -> tuple[Any, Any, int]:
    """Sweep until converged or out of sweeps. Xw is zero before and after.

    Returns per lane the updates and the largest step that remains, and a bit for each lane that
    has not converged. Unless `exact` says that Xw cannot drift, it is rebuilt for every check.
    """
    for position in range(count):
        tile.order[position] = position
    is_warm = rebuild_products(design, tile, count, n_heads)
    damping = 1.0 if is_warm else FIRST_DAMPING
    random, n_active, n_sweeps, n_updates = np.uint64(seed), count, 0, splat(0)
    floor, threshold = splat(-np.inf), _threshold(tile, count, settings.tol)
    while True:
        most_updates = largest_lane(n_updates) + (1 + HOT_SWEEPS) * n_active
        may_sweep = n_sweeps < MAX_SWEEPS and most_updates <= settings.max_updates
        if may_sweep:
            n_sweeps += 1
            random = _shuffle(tile.order[:n_active], random)
            n_active, largest, moves = _sweep(
                design, tile, n_active, n_heads, settings.lambda_l2, damping, threshold, floor
            )
            damping, floor, n_updates = 1.0, splat(RETIRE_BELOW) * largest, n_updates + moves
            if lanes_above(largest, splat(SETTLED) * threshold):
                n_hot, heat = n_active, maximum(splat(HOT) * largest, splat(0.5) * threshold)
                for _ in range(HOT_SWEEPS):
                    n_hot = _bring_forward(tile, n_hot, heat)
                    random = _shuffle(tile.order[:n_hot], random)
                    _, _, moves = _sweep(
                        design, tile, n_hot, n_heads, settings.lambda_l2, damping, threshold, floor
                    )
                    n_updates = n_updates + moves
                if not exact:
                    threshold = _threshold(tile, count, settings.tol)
                continue

        if not exact:
            clear_products(design, tile, count)
            rebuild_products(design, tile, count, n_heads)
        threshold = _threshold(tile, count, settings.tol)
        n_active, max_step = _check(design, tile, count, settings.lambda_l2, threshold)
        unconverged = lanes_above(max_step, splat(CONVERGED) * threshold)
        if not unconverged or not may_sweep:
            clear_products(design, tile, count)
            return n_updates, max_step, unconverged


@routine
def _sweep(
    design: Design,
    tile: Tile,
    n_active: int,
    n_heads: int,
    lambda_l2: float,
    damping: float,
    threshold: Any,
    floor: Any,
) -> tuple[int, Any, Any]:
    """Update the active candidates. Returns how many stay so, the largest steps and the updates."""
    negligible = splat(NEGLIGIBLE) * threshold
    largest = moves = splat(0)
    n_kept = 0
    for k in range(n_active):
        look_ahead(design, tile, k, n_active)
        position = index_at(tile.order, k)
        weights = load(tile.weights, position)
        raw = raw_step(design, tile, position, weights, lambda_l2)
        size = abs(maximum(raw, -weights))
        store(tile.last_steps, position, size)
        largest = maximum(largest, size)
        if lanes_above(size, negligible):
            moved = maximum(multiply_add(splat(damping), raw, weights), splat(0))
            store(tile.weights, position, moved)
            spread(design, tile, position, n_heads, moved - weights)
            moves = moves + where_above(size, splat(0), splat(1), splat(0))
        n_kept = _keep_if(lanes_above(weights, splat(0)) | lanes_above(raw, floor), tile, k, n_kept)
    return n_kept, largest, moves


@routine
def _check(
    design: Design, tile: Tile, count: int, lambda_l2: float, threshold: Any
) -> tuple[int, Any]:
    """The largest steps of all candidates. Those that have a weight, or nearly, become active."""
    for position in range(count):
        tile.order[position] = position
    largest = splat(0)
    n_kept = 0
    for k in range(count):
        look_ahead(design, tile, k, count)
        weights = load(tile.weights, k)
        raw = raw_step(design, tile, np.uint32(k), weights, lambda_l2)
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
