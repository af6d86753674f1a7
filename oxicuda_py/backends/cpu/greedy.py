"""Greedy coordinate descent on one column, shared by both solvers.

A round recomputes the gradient over all candidates, admits the strongest violators to a working
set, and descends on that set alone. Its rows of G are fetched on first use and then cached. Where
the gradient and the rows come from is up to the source: the dense G, or X itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload, register_jitable

from oxicuda_py.backends.cpu.simd import (
    LANES,
    aligned_zeros,
    count_bits,
    lane_numbers,
    lanes_above,
    largest_lane,
    load,
    lowest_bit,
    maximum,
    multiply_add,
    padded,
    splat,
    store,
    where_above,
)
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import ACCEPT, AIM, Settings
from oxicuda_py.native.access import index_at
from oxicuda_py.native.jit import ROUTINE_OPTIONS, inlined, routine
from oxicuda_py.sparse.rows import Doubles, Floats, Indices

WORKING_SET_CAPACITY = 4096
# A round admits this many violators, or so many for each weight if that is more.
MIN_ADMITTED, ADMITTED_PER_WEIGHT = 64, 3
# While violators wait outside the working set, descent stops at this share of the largest step.
EARLY_STOP = 0.2
# float32 cannot always reach a very small `tol`. Give up after this many rounds with no new best,
# or more where the support takes turns in the working set.
MAX_STALLED_ROUNDS = 50
MOST_USERS_SUMMED = 2**16


class Candidates(NamedTuple):
    """The items that may have a weight in the column. Arrays are padded to whole vectors."""

    items: Indices
    weights: Floats
    inverse_curvature: Floats  # 1 / (G_ii + λ₂), or 0 for an item that must stay at zero
    gradient: Floats  # G_ij − λ₁ − (Gw)_i − λ₂w_i
    priority: Floats
    outside: Floats  # 1 until admitted to the working set, then 0
    support: Indices  # the positions of the positive weights
    ridge_scales: Doubles  # by item: the problem's own array

    @classmethod
    def allocate(cls, problem: Problem) -> "Candidates":
        n_items = problem.n_items
        items, support = (np.zeros(padded(n_items) + 1, np.int32) for _ in range(2))
        weights, inverse, gradient, priority, outside = aligned_zeros((5, padded(n_items)))
        return cls(
            items, weights, inverse, gradient, priority, outside, support, problem.ridge_scales
        )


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

    @classmethod
    def allocate(cls, n_items: int, capacity: int) -> "WorkingSet":
        size = padded(min(n_items, capacity))
        positions, items, row_of_slot, row_length = np.zeros((4, size), np.int32)
        weights, inverse, gradient = aligned_zeros((3, size))
        # The extra vector keeps a power-of-two stride from mapping all rows to one cache set.
        rows = aligned_zeros((size, size + LANES))
        return cls(positions, items, weights, inverse, gradient, row_of_slot, row_length, rows)


def scratch_bytes(n_items: int) -> int:
    return 28 * padded(n_items) + 4 * (min(n_items, WORKING_SET_CAPACITY) + 2 * LANES) ** 2


def float32_suffices(problem: Problem, settings: Settings) -> bool:
    """Flat data has G_ij ≤ G_ii, so float32 sums give every step to about 1e-6."""
    return problem.flat and settings.tol >= 2e-5


@register_jitable(_nrt=False)
def has_short_flat_sums(problem: Problem) -> bool:
    """Whether an entry of G, as a float32 sum of users' weights, is right to about 1e-6."""
    return problem.flat and len(problem.by_user.indptr) <= MOST_USERS_SUMMED


def compute_gradient(
    source: Any, column: int, candidates: Candidates, count: int, n_support: int, settings: Settings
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


@inlined
def best_step(gradient: Any, inverse_curvature: Any, weights: Any) -> Any:
    return maximum(gradient * inverse_curvature, -weights)


@routine
def solve_column(
    source: Any,
    column: int,
    candidates: Candidates,
    count: int,
    working: WorkingSet,
    settings: Settings,
    n_updates: int,
) -> tuple[int, float, int]:
    """Descend from `candidates.weights`. Returns the updates, the last step and the support size.

    The first `count` candidates need their items, weights and inverse curvatures set.
    """
    for position in range(count, (count + LANES - 1) // LANES * LANES):
        candidates.weights[position] = candidates.inverse_curvature[position] = 0
        candidates.gradient[position] = 0
    _mark_all_outside(candidates, count)
    zero: Any = np.int64(0)  # a literal 0 would make Numba compile each callee twice
    n_slots = n_rows = stalled_rounds = zero
    smallest_step, capacity = np.inf, len(working.items)
    while True:
        n_support, largest_weight = _list_support(candidates, count)
        compute_gradient(source, column, candidates, count, n_support, settings)
        threshold = settings.tol * max(1, largest_weight)
        max_step = _largest_step(candidates, count)
        stalled_rounds = 0 if max_step < smallest_step else stalled_rounds + 1
        smallest_step = min(smallest_step, max_step)
        if (
            max_step < ACCEPT * threshold
            or n_updates >= settings.max_updates
            or stalled_rounds >= MAX_STALLED_ROUNDS * (1 + 4 * n_support // capacity)
        ):
            return n_updates, max_step, n_support

        if count > capacity and n_slots > capacity - capacity // 8:
            _mark_all_outside(candidates, count)
            n_slots = n_rows = 0
        n_slots, waiting_step = _admit(
            candidates, count, n_support, working, n_slots, AIM * threshold
        )
        _copy_in(candidates, working, n_slots)
        goal = max(AIM * threshold, EARLY_STOP * waiting_step)
        budget = settings.max_updates - n_updates
        made, n_rows = _descend(
            source, working, n_slots, n_rows, candidates, settings, goal, budget
        )
        n_updates += made
        for slot in range(n_slots):
            candidates.weights[index_at(working.positions, slot)] = working.weights[slot]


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
        positive = lanes_above(weights, splat(0))
        while positive:
            candidates.support[n_support] = first + lowest_bit(positive)
            n_support += 1
            positive &= positive - 1
    return n_support, largest_lane(largest)


@inlined
def _step_sizes(state: Any, first: int) -> Any:
    gradient, weights = load(state.gradient, first), load(state.weights, first)
    return abs(best_step(gradient, load(state.inverse_curvature, first), weights))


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
    least_step: float,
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
        priority = where_above(step, splat(least_step), step, splat(0))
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
            n_slots = _take_slot(candidates, first + lowest_bit(chosen), working, n_slots)
            chosen &= chosen - 1
    for first in range(0, count, LANES):
        waiting = maximum(waiting, _step_sizes(candidates, first) * load(candidates.outside, first))
    # Ties can fill the set and leave a far larger step out, which must not stop the admitted.
    waiting_step = min(largest_lane(waiting), cut)
    return n_slots, waiting_step if waiting_step > least_step else 0.0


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
        n_above += count_bits(lanes_above(load(priority, first), splat(level)))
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
        change = working.weights[slot] - weight  # what float32 really made of the step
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
    slots = chosen = -lane_numbers()
    for first in range(0, n_slots, LANES):
        gradient = multiply_add(factor, load(row, first), load(working.gradient, first))
        store(working.gradient, first, gradient)
        inverse_curvature = load(working.inverse_curvature, first)
        size = abs(best_step(gradient, inverse_curvature, load(working.weights, first)))
        chosen = where_above(size, largest, slots, chosen)
        largest = maximum(size, largest)
        slots = slots - splat(LANES)
    best = largest_lane(largest)
    slot = -largest_lane(where_above(splat(best), largest, splat(-np.inf), chosen))
    return np.uint32(slot), best
