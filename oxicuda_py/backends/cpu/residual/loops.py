"""The `residual` solver: sweeps over tiles of columns, then greedy descent on the slow ones."""

import numpy as np

from oxicuda_py.backends.cpu import greedy
from oxicuda_py.backends.cpu.greedy import Candidates, WorkingSet, solve_column
from oxicuda_py.backends.cpu.output import allocate_solution, append_support, trimmed
from oxicuda_py.backends.cpu.residual import tail
from oxicuda_py.backends.cpu.residual.screening import enter_candidates
from oxicuda_py.backends.cpu.residual.sparse_source import SparseSource
from oxicuda_py.backends.cpu.residual.sweeps import solve_tile
from oxicuda_py.backends.cpu.residual.tail import TailScratch
from oxicuda_py.backends.cpu.residual.tile import (
    BARRED,
    INVERSE,
    Tile,
    release,
    scratch_bytes,
    set_curvatures,
    set_start,
)
from oxicuda_py.backends.cpu.simd import LANES, lane
from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import Settings, Solution
from oxicuda_py.host.threads import ScratchPool
from oxicuda_py.native.access import index_at
from oxicuda_py.native.jit import entry_point, routine
from oxicuda_py.sparse.rows import Indices, Rows


class CpuResidualLoops:
    def __init__(self, problem: Problem, n_threads: int, head: HeadRows) -> None:
        self.concurrency = n_threads
        self._problem = problem
        self._scratch = ScratchPool(
            lambda: (
                SparseSource.allocate(problem, head),
                Tile.allocate(problem, head),
                TailScratch.allocate(problem),
                Candidates.allocate(problem),
                WorkingSet.allocate(problem.n_items, greedy.WORKING_SET_CAPACITY),
            )
        )

    @staticmethod
    def memory(problem: Problem, n_head: int, head_entries: int) -> tuple[int, int]:
        """The bytes that the threads share, and those of each. The head is its maker's to count."""
        n_users, n_items = problem.n_users, problem.n_items
        finishing = greedy.scratch_bytes(n_items) + 8 * (n_users + n_items)
        sweeping = scratch_bytes(n_users, n_items, n_head, head_entries)
        return 0, sweeping + tail.scratch_bytes(n_users, n_items) + finishing

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        solution = allocate_solution(self._problem, columns)
        no_rows = Rows.empty(len(columns))
        with self._scratch.borrow() as scratch:
            _solve_tiles(
                *scratch,
                columns,
                settings,
                no_rows if start is None else start,
                no_rows if allowed is None else allowed,
                allowed is not None,
                greedy.float32_suffices(self._problem, settings),
                solution,
            )
        return trimmed(solution)


@entry_point
def _solve_tiles(
    source: SparseSource,
    tile: Tile,
    tail_scratch: TailScratch,
    candidates: Candidates,
    working: WorkingSet,
    columns: Indices,
    settings: Settings,
    start: Rows,
    allowed: Rows,
    restricted: bool,
    exact: bool,
    solution: Solution,
) -> None:
    problem = source.problem
    for first in range(0, len(columns), LANES):
        rows = range(first, min(first + LANES, len(columns)))
        count = enter_candidates(
            problem,
            tile,
            columns[first : rows.stop],
            settings.lambda_l1,
            allowed,
            first,
            restricted,
            exact,
        )
        for row in rows:
            set_start(tile, row - first, start, row)
        set_curvatures(problem, tile, count, settings.lambda_l2)
        updates, steps, unconverged = solve_tile(
            problem, tile, tail_scratch, count, columns[first], exact, settings
        )

        for row in rows:
            n_updates, max_step = np.int64(lane(updates, row - first)), lane(steps, row - first)
            if not unconverged >> (row - first) & 1:
                _append_lane(solution.weights, row, tile, count, row - first)
            else:
                n_candidates = _take_lane(tile, count, row - first, candidates)
                n_updates, max_step, n_support = solve_column(
                    source, columns[row], candidates, n_candidates, working, settings, n_updates
                )
                append_support(solution.weights, row, candidates, n_support)
            solution.n_updates[row], solution.max_step[row] = n_updates, max_step
        release(tile, count)


@routine
def _append_lane(weights: Rows, row: int, tile: Tile, count: int, lane_number: int) -> None:
    end = weights.indptr[row]
    for position in range(count):
        # Written every time and kept only when positive, which avoids an unpredictable branch.
        weights.indices[np.uintp(end)] = tile.items[position]
        weights.values[np.uintp(end)] = tile.weights[position, np.uintp(lane_number)]
        end += tile.weights[position, np.uintp(lane_number)] > 0
    weights.indptr[row + 1] = end


@routine
def _take_lane(tile: Tile, count: int, lane_number: int, candidates: Candidates) -> int:
    taken = 0
    for position in range(count):
        if tile.targets[position, lane_number] != BARRED:
            item = index_at(tile.items, position)
            candidates.items[taken] = item
            candidates.weights[taken] = tile.weights[position, lane_number]
            candidates.inverse_curvature[taken] = tile.curvatures[2 * position + INVERSE]
            taken += 1
    return taken
