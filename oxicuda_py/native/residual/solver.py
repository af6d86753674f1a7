"""The `residual` solver: sweeps over tiles of columns, then greedy descent on the slow ones."""

from typing import NamedTuple, Self

import numpy as np

from oxicuda_py.native import greedy
from oxicuda_py.native.access import append_if, index_at
from oxicuda_py.native.greedy import Candidates, WorkingSet, solve_column
from oxicuda_py.native.jit import entry_point, routine
from oxicuda_py.native.residual import tail
from oxicuda_py.native.residual import tile as tiles
from oxicuda_py.native.residual.screening import find_candidates
from oxicuda_py.native.residual.sparse_source import SparseSource
from oxicuda_py.native.residual.sweeps import solve_tile
from oxicuda_py.native.residual.tail import TailScratch
from oxicuda_py.native.residual.tile import EXCLUDED, INVERSE, Tile
from oxicuda_py.native.simd import LANES, lane
from oxicuda_py.native.structures import Batch, HeadRows, ProblemArrays, Settings, Solution
from oxicuda_py.sparse.rows import Rows


class ResidualScratch(NamedTuple):
    """What one thread works in."""

    tile: Tile
    tail: TailScratch
    source: SparseSource
    candidates: Candidates
    working: WorkingSet

    @classmethod
    def allocate(cls, problem: ProblemArrays, head: HeadRows, widest: int | None) -> Self:
        """`widest` is the most candidates of a tile where a linear term is given, or else None."""
        n_users, n_items = problem.by_user.n_rows, problem.by_item.n_rows
        n_head, room = len(head.among_head), widest or n_items
        source = SparseSource(problem, head, *map(np.zeros, (n_users, n_head, n_head, n_items)))
        tile = Tile.allocate(n_users, n_items, head, widest)
        copies = widest is None or n_users >= tail.FEWEST_USERS_COPIED
        tail_scratch = TailScratch.allocate(n_users if copies else 0, room)
        return cls(tile, tail_scratch, source, *greedy.allocate(problem, room))

    @staticmethod
    def nbytes(n_users: int, n_items: int, widest: int | None) -> int:
        """Without what the head adds."""
        room, per_item = (n_items, 41) if widest is None else (widest, 13)
        per_user = int(4 * LANES + 16 + 12 * tail.ENTRIES_PER_USER_COPIED)
        by_candidate = (8 * LANES + 48) * room + greedy.scratch_bytes(room)
        return per_user * n_users + per_item * n_items + by_candidate


@entry_point
def solve_tiles(problem: ProblemArrays, scratch: ResidualScratch, batch: Batch) -> None:
    tile, candidates, solution = scratch.tile, scratch.candidates, batch.solution
    for first in range(0, len(batch.columns), LANES):
        rows = range(first, min(first + LANES, len(batch.columns)))
        count = find_candidates(problem, tile, batch, first)
        for row in rows:
            tiles.set_start(tile, row - first, batch.start, row)
        tiles.set_curvatures(problem, tile, count, batch.settings.lambda_l2)
        updates, steps, unconverged = solve_tile(problem, tile, scratch.tail, count, batch, first)

        for row in rows:
            solution.n_updates[row] = lane(updates, row - first)
            if unconverged >> (row - first) & 1:
                n_taken = _take_lane(tile, count, row - first, candidates)
                solve_column(scratch.source, batch, row, candidates, n_taken, scratch.working)
            else:
                solution.max_step[row] = lane(steps, row - first)
                _append_lane(solution.weights, row, tile, count, row - first)
        tiles.release(tile, count)


def solve_nothing() -> None:
    """Compile the solver, and nothing that a fit needs before it."""
    offsets, columns, floats = rows = Rows.empty(1)
    doubles, flags = np.empty(0), (False, False, False)
    problem = ProblemArrays(rows, rows, doubles, offsets, doubles, *flags)
    scratch = ResidualScratch.allocate(problem, HeadRows(floats.reshape(0, 0), rows), None)
    settings, solution = Settings(0.0, 0.0, 0.0, 0), Solution(rows, offsets, floats)
    solve_tiles(problem, scratch, Batch(columns, settings, rows, rows, *flags, solution))


@routine
def _append_lane(weights: Rows, row: int, tile: Tile, count: int, lane_number: int) -> None:
    end = weights.indptr[row]
    for position in range(count):
        weight = tile.weights[position, np.uintp(lane_number)]
        weights.values[np.uintp(end)] = weight
        end = append_if(weight > 0, tile.items[position], weights.indices, end)
    weights.indptr[row + 1] = end


@routine
def _take_lane(tile: Tile, count: int, lane_number: int, candidates: Candidates) -> int:
    taken = 0
    for position in range(count):
        if tile.targets[position, lane_number] != EXCLUDED:
            item = index_at(tile.items, position)
            candidates.items[taken] = item
            candidates.weights[taken] = tile.weights[position, lane_number]
            candidates.inverse_curvature[taken] = tile.curvatures[2 * position + INVERSE]
            taken += 1
    return taken
