"""The `gram` solver: greedy descent with the gradient and the rows read from a dense G."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from oxicuda_py.native import greedy, simd
from oxicuda_py.native.access import aligned_zeros, append_bits, index_at, row_length, span
from oxicuda_py.native.greedy import Candidates, WorkingSet, implements, solve_column
from oxicuda_py.native.jit import ROUTINE_OPTIONS, entry_point, inlined, routine
from oxicuda_py.native.simd import LANES, lanes_above, load, multiply_add, splat, store
from oxicuda_py.native.structures import Batch, ProblemArrays
from oxicuda_py.sparse.rows import Floats, Indices

# Picking an entry out of a row of G costs about as much as streaming this many.
GATHER_COST = 8


class DenseGram(NamedTuple):
    """G, and scratch by candidate position."""

    gram: Any
    sums: Any  # b − G·applied, in the precision that the gradient needs
    applied: Floats  # the weights as they were when `sums` was last brought up to date
    moved: Indices  # the positions at which the weights differ from `applied`

    @classmethod
    def around(cls, gram: Any, dtype: Any) -> "DenseGram":
        n_items, width = gram.shape
        sums, moved = aligned_zeros(width, dtype), np.empty(n_items, np.int32)
        return cls(gram, sums, aligned_zeros(width), moved)


@entry_point
def solve_columns(
    problem: ProblemArrays, source: DenseGram, scratch: tuple[Candidates, WorkingSet], batch: Batch
) -> None:
    candidates, working = scratch
    settings, start, allowed = batch.settings, batch.start, batch.allowed
    floor = settings.lambda_l1 if problem.nonnegative else -np.inf
    start_weights = np.zeros(len(source.gram), np.float32)
    inverse_curvature = np.empty(len(source.gram), np.float32)
    for item, norm in enumerate(problem.norms):
        inverse_curvature[item] = 1 / (norm + greedy.ridge_of(candidates, item, settings))
    b = np.empty(source.gram.shape[1], np.float32)
    for row, column in enumerate(batch.columns):
        _fill_linear_term(source.gram, batch, row, b)
        if batch.restricted and not batch.has_term:
            count = row_length(allowed, row)
            for position in range(count):
                candidates.items[position] = allowed.indices[allowed.indptr[row] + position]
        else:
            count = _screen(b, len(source.gram), floor, candidates.items)

        for entry in span(start, row):
            start_weights[start.indices[entry]] = start.values[entry]
        for position in range(count):
            item = index_at(candidates.items, position)
            may_move = (b[item] > floor) & (item != column)
            candidates.weights[position] = start_weights[item] * may_move
            candidates.inverse_curvature[position] = inverse_curvature[item] * may_move
            source.sums[position], source.applied[position] = b[item], 0
        source.applied[count : count + LANES] = 0
        for entry in span(start, row):
            start_weights[start.indices[entry]] = 0
        solve_column(source, batch, row, candidates, count, working)


@routine
def _fill_linear_term(gram: Any, batch: Batch, row: int, b: Floats) -> None:
    of_gram = gram[batch.columns[row]]
    for first in range(0, len(b), LANES):
        store(b, first, splat(0) if batch.has_term else load(of_gram, first))
    if batch.has_term:
        for entry in span(batch.allowed, row):
            b[index_at(batch.allowed.indices, entry)] = batch.allowed.values[entry]


@routine
def _screen(b: Floats, n_items: int, floor: float, items: Indices) -> int:
    """List the items that may have a weight, or all items where picking them out would not pay."""
    # Rounded down, since the caller repeats the test exactly.
    level = splat(floor * (1 - 1e-6))
    count = 0
    for first in range(0, n_items, LANES):
        count += simd.count_bits(lanes_above(load(b, first), level))
    if count * GATHER_COST >= n_items:
        for item in range(n_items):
            items[item] = item
        return n_items
    count = 0
    for first in range(0, n_items, LANES):
        count = append_bits(lanes_above(load(b, first), level), first, items, count)
    return count


@implements(greedy.compute_gradient, DenseGram)
def _compute_gradient(
    source: DenseGram, batch: Batch, row: int, candidates: Candidates, count: int, n_support: int
) -> None:
    # Only the rows of the weights that moved are read. Each adds one term a round to `sums`,
    # however often it was updated, so rounding errors do not build up as they do in the descent.
    settings, sums, real = batch.settings, source.sums, source.sums.dtype.type
    moved = source.moved[: _list_moved(source, candidates, count)]
    # A list of allowed items never has the column itself, so a full list is 0…n−1.
    if count == len(source.gram):
        _subtract_whole_rows(source, candidates, moved)
    else:
        for position in moved:
            gram_row = source.gram[candidates.items[position]]
            change = _take_change(source, candidates, position)
            for other in range(count):
                sums[other] -= change * real(gram_row[index_at(candidates.items, other)])
    l1 = real(settings.lambda_l1)
    for position in range(count):
        candidates.gradient[position] = sums[position] - l1
    for position in candidates.support[:n_support]:
        l2 = real(greedy.ridge_of(candidates, candidates.items[position], settings))
        candidates.gradient[position] = sums[position] - l1 - l2 * candidates.weights[position]


@inlined
def _list_moved(source: DenseGram, candidates: Candidates, count: int) -> int:
    n_moved = 0
    for first in range(0, count, LANES):
        changes = load(candidates.weights, first) - load(source.applied, first)
        n_moved = append_bits(lanes_above(abs(changes), splat(0)), first, source.moved, n_moved)
    return n_moved


@routine
def _subtract_whole_rows(source: DenseGram, candidates: Candidates, moved: Indices) -> None:
    """Four rows at a time, so that each pass over `sums` does more."""
    gram, last = source.gram, len(moved) - 1
    for k in range(0, len(moved), 4):
        # The last row fills any spare places. Its change is zero once it has been taken.
        a, b = moved[k], moved[min(k + 1, last)]
        c, d = moved[min(k + 2, last)], moved[min(k + 3, last)]
        wa, wb = _take_change(source, candidates, a), _take_change(source, candidates, b)
        wc, wd = _take_change(source, candidates, c), _take_change(source, candidates, d)
        _subtract_four(source.sums, (wa, wb, wc, wd), (gram[a], gram[b], gram[c], gram[d]))


def _subtract_four(sums: Any, factors: Any, rows: Any) -> None:
    """sums −= Σ factor × row, in the precision of `sums`."""


@overload(_subtract_four, jit_options=ROUTINE_OPTIONS)
def _subtract_four_by_precision(sums: Any, factors: Any, rows: Any) -> Any:
    def in_float64(sums: Any, factors: Any, rows: Any) -> None:
        (wa, wb, wc, wd), (a, b, c, d) = factors, rows
        for i in range(len(sums)):
            sums[i] -= (wa * a[i] + wb * b[i]) + (wc * c[i] + wd * d[i])

    # Left to itself, LLVM uses only half of the vector width on Intel processors.
    def in_float32(sums: Any, factors: Any, rows: Any) -> None:
        (wa, wb, wc, wd), (a, b, c, d) = factors, rows
        for i in range(0, len(sums), LANES):
            front = multiply_add(splat(wa), load(a, i), splat(wb) * load(b, i))
            back = multiply_add(splat(wc), load(c, i), splat(wd) * load(d, i))
            store(sums, i, load(sums, i) - (front + back))

    return in_float32 if sums.dtype == types.float32 else in_float64


@inlined
def _take_change(source: DenseGram, candidates: Candidates, position: int) -> Any:
    real = source.sums.dtype.type
    change = real(candidates.weights[position]) - real(source.applied[position])
    source.applied[position] = candidates.weights[position]
    return change


@implements(greedy.fetch_row, DenseGram)
def _fetch_row(source: DenseGram, item: int, others: Indices, row: Floats) -> None:
    whole_row = source.gram[item]
    for k in range(len(others)):
        row[k] = whole_row[index_at(others, k)]
