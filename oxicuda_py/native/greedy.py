"""Greedy coordinate descent on one column, shared by both solvers.

A round recomputes the gradient over all candidates, admits the strongest violators to a working
set, and descends on that set alone. Its rows of G are fetched on first use and then cached. Where
the gradient and the rows come from is up to the source: the dense G, or X itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from oxicuda_py.native import simd
from oxicuda_py.native.access import aligned_zeros, append_bits, index_at, padded
from oxicuda_py.native.jit import ROUTINE_OPTIONS, inlined, routine
from oxicuda_py.native.simd import LANES, lanes_above, largest_lane, load, maximum, splat, store
from oxicuda_py.native.structures import ACCEPT, AIM, Batch, ProblemArrays, Settings
from oxicuda_py.sparse.rows import Doubles, Floats, Indices

WORKING_SET_CAPACITY = 4096
# A round admits this many violators, or so many for each weight if that is more.
MIN_ADMITTED, ADMITTED_PER_WEIGHT = 64, 3
# While violators wait outside the working set, descent stops at this share of the largest step.
EARLY_STOP = 0.2
# float32 cannot always reach a very small `tol`, so give up after this many rounds with no gain.
# A support that is too large for the working set is updated in parts, and gets more rounds.
MAX_STALLED_ROUNDS = 50


class Candidates(NamedTuple):
    """The items that may have a weight in the column. Arrays are padded to whole vectors."""

    items: Indices
    weights: Floats
    inverse_curvature: Floats  # 1 / (G_ii + λ₂), or 0 for an item that must stay at zero
    gradient: Floats  # b_i − λ₁ − (Gw)_i − λ₂w_i
    priority: Floats
    outside: Floats  # 1 until admitted to the working set, then 0
    support: Indices  # the positions of the positive weights
    ridge_scales: Doubles  # by item: the problem's own array


class WorkingSet(NamedTuple):
    """A copy of some candidates, in slots that stay put as more are admitted."""

    positions: Indices  # among the candidates
    items: Indices
    weights: Floats
    inverse_curvature: Floats
    gradient: Floats
    row_of_slot: Indices  # in `rows`
    row_length: Indices  # how much of the slot's row has been fetched
    rows: Floats  # G + λ₂I, among the slots


def allocate(problem: ProblemArrays, most_candidates: int) -> tuple[Candidates, WorkingSet]:
    size = padded(most_candidates)
    items, support = np.zeros((2, size + 1), np.int32)
    weights, inverse, gradient, priority, outside = aligned_zeros((5, size))
    scales = problem.ridge_scales
    candidates = Candidates(items, weights, inverse, gradient, priority, outside, support, scales)

    size = min(size, WORKING_SET_CAPACITY)
    positions, items, row_of_slot, row_length = np.zeros((4, size), np.int32)
    weights, inverse, gradient = aligned_zeros((3, size))
    # The extra vector keeps a power-of-two stride from mapping all rows to one cache set.
    rows = aligned_zeros((size, size + LANES))
    working = WorkingSet(
        positions, items, weights, inverse, gradient, row_of_slot, row_length, rows
    )
    return candidates, working


def scratch_bytes(most_candidates: int) -> int:
    n_slots = min(most_candidates, WORKING_SET_CAPACITY)
    return 28 * padded(most_candidates) + 4 * (n_slots + 2 * LANES) ** 2


def compute_gradient(
    source: Any, batch: Batch, row: int, candidates: Candidates, count: int, n_support: int
) -> None:
    """Set `candidates.gradient`, free of the drift of the descent. Each source implements this."""


def fetch_row(source: Any, item: int, others: Indices, row: Floats) -> None:
    """Set row[k] = G[item, others[k]]. Each source implements this."""


def implements(operation: Callable[..., None], source_class: type) -> Callable[..., Any]:
    """Use the decorated function for `operation` on sources of this class."""

    def register(implementation: Callable[..., None]) -> Callable[..., None]:
        def choose(source: Any, *_: Any) -> Any:
            return implementation if source.instance_class is source_class else None

        overload(operation, jit_options=ROUTINE_OPTIONS, strict=False)(choose)
        return implementation

    return register


@inlined
def ridge_of(candidates: Candidates, item: Any, settings: Settings) -> Any:
    """The item's own λ₂."""
    return settings.lambda_l2 * candidates.ridge_scales[np.uintp(item)]


@routine
def solve_column(
    source: Any, batch: Batch, row: int, candidates: Candidates, count: int, working: WorkingSet
) -> None:
    """Descend from `candidates.weights`, and append the result as this row of the solution.

    The first `count` candidates need their items, weights and inverse curvatures set. Updates that
    the solution already counts for the column use up its budget.
    """
    settings, solution = batch.settings, batch.solution
    for position in range(count, (count + LANES - 1) // LANES * LANES):
        candidates.weights[position] = candidates.inverse_curvature[position] = 0
        candidates.gradient[position] = 0
    _mark_all_outside(candidates, count)
    zero: Any = np.int64(0)  # a literal 0 would make Numba compile each callee twice
    n_slots = n_rows = stalled_rounds = zero
    smallest_step, capacity = np.inf, len(working.items)
    while True:
        n_support, largest_weight = _list_support(candidates, count)
        compute_gradient(source, batch, row, candidates, count, n_support)
        threshold = settings.tol * max(1, largest_weight)
        max_step = _largest_step(candidates, count)
        stalled_rounds = 0 if max_step < smallest_step else stalled_rounds + 1
        smallest_step = min(smallest_step, max_step)
        budget = settings.max_updates - solution.n_updates[row]
        has_stalled = stalled_rounds >= MAX_STALLED_ROUNDS * (1 + 4 * n_support // capacity)
        if max_step < ACCEPT * threshold or budget <= 0 or has_stalled:
            break

        if count > capacity and n_slots > capacity - capacity // 8:
            _mark_all_outside(candidates, count)
            n_slots = n_rows = 0
        aim = AIM * threshold
        n_slots, waiting_step = _admit(candidates, count, n_support, working, n_slots, aim)
        _copy_in(candidates, working, n_slots)
        goal = max(aim, EARLY_STOP * waiting_step)
        n_updates, n_rows = _descend(
            source, working, n_slots, n_rows, candidates, settings, goal, budget
        )
        solution.n_updates[row] += n_updates
        for slot in range(n_slots):
            candidates.weights[index_at(working.positions, slot)] = working.weights[slot]

    weights, first = solution.weights, solution.weights.indptr[row]
    for k in range(n_support):
        weights.indices[first + k] = candidates.items[candidates.support[k]]
        weights.values[first + k] = candidates.weights[candidates.support[k]]
    weights.indptr[row + 1], solution.max_step[row] = first + n_support, max_step


@routine
def _mark_all_outside(candidates: Candidates, count: int) -> None:
    for first in range(0, count, LANES):
        store(candidates.outside, first, splat(1))


@routine
def _list_support(candidates: Candidates, count: int) -> tuple[int, float]:
    n_support = 0
    largest = splat(0)
    for first in range(0, count, LANES):
        weights = load(candidates.weights, first)
        largest = maximum(largest, weights)
        n_support = append_bits(
            lanes_above(weights, splat(0)), first, candidates.support, n_support
        )
    return n_support, largest_lane(largest)


@inlined
def _step_sizes(state: Any, first: int) -> Any:
    """How far an update would move each of 16 weights, of the candidates or of the working set."""
    free_step = load(state.gradient, first) * load(state.inverse_curvature, first)
    return abs(maximum(free_step, -load(state.weights, first)))


@routine
def _largest_step(candidates: Candidates, count: int) -> float:
    largest = splat(0)
    for first in range(0, count, LANES):
        largest = maximum(largest, _step_sizes(candidates, first))
    return largest_lane(largest)


@routine
def _admit(
    candidates: Candidates,
    count: int,
    n_support: int,
    working: WorkingSet,
    n_slots: int,
    aim: float,
) -> tuple[int, float]:
    """Admit the support and the best violators. Returns the slots and the largest step left out."""
    capacity = len(working.items)
    if count <= capacity or n_support <= capacity - capacity // 4:
        for k in range(n_support):
            if candidates.outside[candidates.support[k]] and n_slots < capacity:
                n_slots = _take_slot(candidates, candidates.support[k], working, n_slots)

    highest = splat(0)
    for first in range(0, count, LANES):
        step = _step_sizes(candidates, first) * load(candidates.outside, first)
        priority = simd.where_above(step, splat(aim), step, splat(0))
        store(candidates.priority, first, priority)
        highest = maximum(highest, priority)
    quota = max(MIN_ADMITTED, ADMITTED_PER_WEIGHT * n_support)
    if count > capacity:
        quota = min(quota, (capacity - n_slots) * 4 // 5)  # the cut may let a quarter more through
    cut = _cut_for_quota(candidates.priority, count, largest_lane(highest), quota)

    waiting = splat(0)
    for first in range(0, count, LANES):
        chosen = lanes_above(load(candidates.priority, first), splat(cut))
        while chosen and n_slots < capacity:
            n_slots = _take_slot(candidates, first + simd.lowest_bit(chosen), working, n_slots)
            chosen &= chosen - 1
    for first in range(0, count, LANES):
        waiting = maximum(waiting, _step_sizes(candidates, first) * load(candidates.outside, first))
    # Tied steps can fill the set and leave a far larger one out. The result is capped, so that the
    # descent on those that were admitted does not stop before it has begun.
    waiting_step = min(largest_lane(waiting), cut)
    return n_slots, waiting_step if waiting_step > aim else 0.0


@inlined
def _take_slot(candidates: Candidates, position: int, working: WorkingSet, slot: int) -> int:
    candidates.outside[position] = 0
    working.positions[slot] = position
    working.items[slot] = candidates.items[position]
    working.row_length[slot] = 0
    return slot + 1


@routine
def _cut_for_quota(priority: Floats, count: int, highest: float, quota: int) -> float:
    """A level that about `quota` priorities exceed, by bisection of its logarithm."""
    if _count_above(priority, count, 0.0) <= quota + quota // 4:
        return 0.0
    low, high = highest * 2.0**-32, np.float64(highest)
    for _ in range(12):
        middle = np.sqrt(low * high)
        n_above = _count_above(priority, count, middle)
        if n_above < quota - quota // 4:
            high = middle
        else:
            low = middle
            if n_above <= quota + quota // 4:
                break
    return low


@inlined
def _count_above(priority: Floats, count: int, level: float) -> int:
    n_above = 0
    for first in range(0, count, LANES):
        n_above += simd.count_bits(lanes_above(load(priority, first), splat(level)))
    return n_above


@routine
def _copy_in(candidates: Candidates, working: WorkingSet, n_slots: int) -> None:
    for slot in range(n_slots):
        position = index_at(working.positions, slot)
        working.weights[slot] = candidates.weights[position]
        working.inverse_curvature[slot] = candidates.inverse_curvature[position]
        working.gradient[slot] = candidates.gradient[position]
    for slot in range(n_slots, (n_slots + LANES - 1) // LANES * LANES):
        working.weights[slot] = working.inverse_curvature[slot] = working.gradient[slot] = 0


@routine
def _descend(
    source: Any,
    working: WorkingSet,
    n_slots: int,
    n_rows: int,
    candidates: Candidates,
    settings: Settings,
    goal: float,
    budget: int,
) -> tuple[int, int]:
    """Take the largest step until none exceeds `goal`. Returns the updates and the cached rows."""
    n_updates = 0
    slot, size = _move_and_choose(working, n_slots, working.gradient, np.float32(0))
    while size > goal and n_updates < budget:
        weight = working.weights[slot]
        working.weights[slot] = max(
            weight + working.gradient[slot] * working.inverse_curvature[slot], 0
        )
        change = working.weights[slot] - weight  # the step, after rounding to float32
        if change == 0:
            break
        n_updates += 1

        fetched = working.row_length[slot]
        if fetched == 0:
            working.row_of_slot[slot] = n_rows
            n_rows += 1
        row = working.rows[index_at(working.row_of_slot, slot)]
        if fetched < n_slots:
            item = working.items[slot]
            fetch_row(source, item, working.items[fetched:n_slots], row[fetched:n_slots])
            if fetched == 0:
                row[slot] += ridge_of(candidates, item, settings)
            working.row_length[slot] = n_slots
        slot, size = _move_and_choose(working, n_slots, row, change)
    return n_updates, n_rows


@inlined
def _move_and_choose(working: WorkingSet, n_slots: int, row: Floats, change: Any) -> Any:
    """Apply a weight's change to the gradient, and find the next largest step in the same pass."""
    factor = splat(-change)
    largest = splat(0)
    # Negated, so that the maximum picks the lowest slot on ties.
    slots = chosen = -simd.lane_numbers()
    for first in range(0, n_slots, LANES):
        gradient = simd.multiply_add(factor, load(row, first), load(working.gradient, first))
        store(working.gradient, first, gradient)
        size = _step_sizes(working, first)
        chosen = simd.where_above(size, largest, slots, chosen)
        largest = maximum(size, largest)
        slots = slots - splat(LANES)
    best = largest_lane(largest)
    slot = -largest_lane(simd.where_above(splat(best), largest, splat(-np.inf), chosen))
    return np.uint32(slot), best
