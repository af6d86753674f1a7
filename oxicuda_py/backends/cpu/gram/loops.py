"""The `gram` solver: greedy descent with the gradient and the rows read from a dense G."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from oxicuda_py.backends.cpu import greedy
from oxicuda_py.backends.cpu.gram.matrix import (
    build_gram,
    compact_dtype,
    scratch_bytes,
    shared_bytes,
)
from oxicuda_py.backends.cpu.greedy import Candidates, WorkingSet, implements, solve_column
from oxicuda_py.backends.cpu.output import allocate_solution, append_support, trimmed
from oxicuda_py.backends.cpu.simd import (
    LANES,
    aligned_zeros,
    count_bits,
    lanes_above,
    load,
    lowest_bit,
    multiply_add,
    padded,
    splat,
    store,
)
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Settings, Solution
from oxicuda_py.host.threads import ScratchPool
from oxicuda_py.native.access import index_at, row_length, span
from oxicuda_py.native.jit import ROUTINE_OPTIONS, entry_point, inlined, routine
from oxicuda_py.sparse.rows import Floats, Indices, Rows

# Picking an entry out of a row of G costs about as much as streaming this many.
GATHER_COST = 8


class DenseGram(NamedTuple):
    """G, and scratch by candidate position."""

    gram: Any
    sums: Any  # G[column] − G·applied, in the precision that the gradient needs
    applied: Floats
    moved: Indices  # the positions at which the weights differ from `applied`

    @classmethod
    def around(cls, gram: Any, dtype: Any) -> "DenseGram":
        n_items, width = gram.shape
        sums, moved = aligned_zeros(width, dtype), np.empty(n_items, np.int32)
        return cls(gram, sums, aligned_zeros(width), moved)


class CpuGramLoops:
    def __init__(self, problem: Problem, n_threads: int) -> None:
        self.concurrency = n_threads
        self._problem = problem
        n_items = problem.n_items
        self._gram = build_gram(problem, compact_dtype(problem), padded(n_items), n_threads)
        self._scratch = ScratchPool(
            lambda: (
                Candidates.allocate(problem),
                WorkingSet.allocate(n_items, greedy.WORKING_SET_CAPACITY),
            )
        )

    @staticmethod
    def memory(problem: Problem) -> tuple[int, int]:
        """The bytes that the threads share, and those of each."""
        n_items = problem.n_items
        gram = n_items * padded(n_items) * compact_dtype(problem).itemsize
        return gram + shared_bytes(problem), greedy.scratch_bytes(n_items) + scratch_bytes(problem)

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        problem = self._problem
        single = greedy.float32_suffices(problem, settings)
        ridge = settings.lambda_l2 * problem.ridge_scales
        solution = allocate_solution(problem, columns)
        no_rows = Rows.empty(len(columns))
        with self._scratch.borrow() as (candidates, working):
            _solve_columns(
                DenseGram.around(self._gram, np.float32 if single else np.float64),
                (1 / (problem.norms + ridge)).astype(np.float32),
                settings.lambda_l1 if problem.nonnegative else -np.inf,
                columns,
                settings,
                no_rows if start is None else start,
                no_rows if allowed is None else allowed,
                allowed is not None,
                candidates,
                working,
                solution,
            )
        return trimmed(solution)


@entry_point
def _solve_columns(
    source: DenseGram,
    inverse_curvature: Floats,
    least_correlation: float,
    columns: Indices,
    settings: Settings,
    start: Rows,
    allowed: Rows,
    restricted: bool,
    candidates: Candidates,
    working: WorkingSet,
    solution: Solution,
) -> None:
    start_weights = np.zeros(len(inverse_curvature), np.float32)
    for row, column in enumerate(columns):
        correlations = source.gram[column]
        if restricted:
            count = row_length(allowed, row)
            for position in range(count):
                candidates.items[position] = allowed.indices[allowed.indptr[row] + position]
        else:
            count = _screen(correlations, len(source.gram), least_correlation, candidates.items)

        for entry in span(start, row):
            start_weights[start.indices[entry]] = start.values[entry]
        for position in range(count):
            item = index_at(candidates.items, position)
            may_move = (correlations[item] > least_correlation) & (item != column)
            candidates.weights[position] = start_weights[item] * may_move
            candidates.inverse_curvature[position] = inverse_curvature[item] * may_move
            source.sums[position], source.applied[position] = correlations[item], 0
        source.applied[count : count + LANES] = 0
        for entry in span(start, row):
            start_weights[start.indices[entry]] = 0

        solution.n_updates[row], solution.max_step[row], n_support = solve_column(
            source, column, candidates, count, working, settings, np.int64(0)
        )
        append_support(solution.weights, row, candidates, n_support)


@routine
def _screen(correlations: Any, n_items: int, least_correlation: float, items: Indices) -> int:
    """List the items that may have a weight, or all items where picking them out would not pay."""
    # Rounded down, since the caller repeats the test exactly.
    level = splat(least_correlation * (1 - 1e-6))
    count = 0
    for first in range(0, n_items, LANES):
        count += count_bits(lanes_above(load(correlations, first), level))
    if count * GATHER_COST >= n_items:
        for item in range(n_items):
            items[item] = item
        return n_items
    count = 0
    for first in range(0, n_items, LANES):
        passed = lanes_above(load(correlations, first), level)
        while passed:
            items[count] = first + lowest_bit(passed)
            count += 1
            passed &= passed - 1
    return count


@implements(greedy.compute_gradient, DenseGram)
def _compute_gradient(
    source: DenseGram,
    column: int,
    candidates: Candidates,
    count: int,
    n_support: int,
    settings: Settings,
) -> None:
    # Late rounds move few weights, and only their rows are read. `sums` takes one term a round
    # from each, however often it was updated, so it does not drift as the descent's gradient does.
    sums, real = source.sums, source.sums.dtype.type
    moved = source.moved[: _list_moved(source, candidates, count)]
    # A list of allowed items never has the column itself, so a full list is 0…n−1.
    if count == len(source.gram):
        _subtract_whole_rows(source, candidates, moved)
    else:
        for position in moved:
            row = source.gram[candidates.items[position]]
            change = _take_change(source, candidates, position)
            for other in range(count):
                sums[other] -= change * real(row[index_at(candidates.items, other)])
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
        differing = lanes_above(abs(changes), splat(0))
        while differing:
            source.moved[n_moved] = first + lowest_bit(differing)
            n_moved += 1
            differing &= differing - 1
    return n_moved


@routine
def _subtract_whole_rows(source: DenseGram, candidates: Candidates, moved: Indices) -> None:
    """Four rows at a time, so that each pass over `sums` does more."""
    gram, last = source.gram, len(moved) - 1
    for k in range(0, len(moved), 4):
        # A row that is named twice has no change left the second time.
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
