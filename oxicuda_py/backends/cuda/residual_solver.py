"""Launches kernels/slim_residual.cu, once for each width of block that a batch needs."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.batch import REPORT_BYTES, Batch, CudaSolver
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions, interactions_bytes
from oxicuda_py.backends.cuda.limits import WARP, Limits
from oxicuda_py.backends.cuda.residual_scratch import WORD, Scratch
from oxicuda_py.backends.cuda.row_algebra import CudaRows
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Footprint

KERNEL = "slim_residual.solve_columns"

# For each column: its bound, and its place while a batch is sorted.
_SORTING_BYTES = 40
# The columns that a launch defers go to one with this many times fewer blocks.
_ROOM_GROWTH = 4


class _Tier(NamedTuple):
    """The columns that take one width of block."""

    threads: int
    first: int  # among the columns, by falling bound
    last: int
    room: int  # bytes in which any of them fits


class CudaResidualSolver(CudaSolver):
    """The blocks of a launch divide one arena of scratch into equal rooms.

    A column that needs more than a room is deferred to a launch with fewer, larger rooms.
    """

    def __init__(
        self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits, n_head: int
    ) -> None:
        super().__init__(gpu, problem, n_workers, limits)
        self._scratch = scratch = Scratch.of(problem, n_head, limits)
        _, per_worker, largest_room = _arena_sizes(problem, scratch)
        self._arena_bytes = largest_room + n_workers * per_worker
        self._data = (
            (DeviceInteractions.of(gpu, problem), problem.n_users),
            (n_head, *CudaRows(gpu, limits).head_rows(problem, n_head)),
            (problem.local_bounds, scratch.items.direct_from, scratch.users.direct_from),
            (limits.max_sweeps, limits.candidates_per_warp),
        )

    @staticmethod
    def footprint(
        gpu: Gpu, problem: Problem, limits: Limits, n_head: int, head_entries: int
    ) -> Footprint:
        threads, per_worker, room = _arena_sizes(problem, Scratch.of(problem, n_head, limits))
        head = 4 * n_head**2 + 8 * (head_entries + problem.n_items + 1)
        by_column = (REPORT_BYTES + _SORTING_BYTES) * problem.n_items
        return Footprint(
            shared=interactions_bytes(problem) + head + by_column + room,
            per_worker=per_worker + 4 * n_head,
            max_workers=min(gpu.resident_blocks(KERNEL, threads), problem.n_items),
        )

    def _run(self, batch: Batch, most_candidates: int) -> None:
        gpu, bounds = self._gpu, self._problem.local_bounds[batch.columns]
        heaviest_first = gpu.cupy.argsort(-bounds).astype(np.int32)
        tiers = list(_tiers(bounds, self._scratch))
        useful = max((tier.room * self._most_blocks(tier) for tier in tiers), default=0)
        gpu.release_idle_memory()
        arena = gpu.cupy.empty(min(useful, self._arena_bytes) // 4, np.uint32)
        for tier in tiers:
            self._solve_tier(batch, heaviest_first[tier.first : tier.last], tier, arena)

    def _most_blocks(self, tier: _Tier) -> int:
        resident = self._gpu.resident_blocks(KERNEL, tier.threads)
        return min(tier.last - tier.first, self._n_workers, resident)

    def _solve_tier(self, batch: Batch, tasks: Array, tier: _Tier, arena: Array) -> None:
        cupy, blocks = self._gpu.cupy, self._most_blocks(tier)
        head_places = cupy.zeros((blocks, self._scratch.n_head), np.int32)
        while True:
            room = min(arena.nbytes // blocks, tier.room)
            deferred, n_deferred = cupy.empty(len(tasks), np.int32), cupy.zeros(1, np.int32)
            scratch = (head_places, arena, np.int64(room // WORD), deferred, n_deferred)
            self._launch(KERNEL, batch, tasks, blocks, tier.threads, self._data, scratch)
            tasks = deferred[: int(n_deferred.get()[0])]
            if not len(tasks):
                return
            if room == tier.room:
                raise RuntimeError("A column outgrew the most scratch that it can need.")
            blocks = min(max(blocks // _ROOM_GROWTH, arena.nbytes // tier.room), len(tasks))


def _arena_sizes(problem: Problem, scratch: Scratch) -> tuple[int, int, int]:
    """A worker's threads, the bytes that it adds to the arena, and the most that a column needs.

    A worker is a block of the narrowest width, so a wider block counts as several.
    """
    tiers = list(_tiers(problem.candidate_bounds, scratch))
    narrowest = min(tier.threads for tier in tiers)
    per_warp = max(ceil(tier.room * WARP / tier.threads) for tier in tiers)
    per_worker = min(per_warp, scratch.limits.scratch_per_warp) * narrowest // WARP
    return narrowest, per_worker, max(tier.room for tier in tiers)


def _tiers(bounds: Array, scratch: Scratch) -> Iterator[_Tier]:
    """Widest first, from bounds on the host or the device.

    A column's width depends on its own bound alone, so its bits do not depend on the batch.
    """
    widths = scratch.limits.residual_threads
    floors, first = (0, *(ceiling for ceiling, _ in widths[:-1])), 0
    for floor, (ceiling, threads) in reversed(list(zip(floors, widths, strict=True))):
        last = int((bounds >= floor).sum())
        if last > first:
            largest = int((bounds if ceiling is None else bounds * (bounds < ceiling)).max())
            yield _Tier(threads, first, last, scratch.column_bytes(threads, largest))
        first = last
