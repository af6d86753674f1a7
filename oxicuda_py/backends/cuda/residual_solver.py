"""Launches kernels/slim_residual.cu, once for each width of block that a batch needs."""

from math import ceil

import numpy as np

from oxicuda_py.backends.cuda.batch import REPORT_BYTES, CudaSolver, working_set
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions, interactions_bytes
from oxicuda_py.backends.cuda.limits import WARP, Limits
from oxicuda_py.backends.cuda.scratch import WORD, Keys, Tier, tiers_of
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Footprint

KERNEL = "slim_residual.solve_columns"

_N_ARRAYS = 14  # that a column lays out in its room
_CANDIDATE_BYTES = 24  # weights, steps, travel, list and targets
_SORTING_BYTES = 40  # for each column: its bound, and its place while a batch is sorted
# The columns that a launch defers go to one with this many times fewer blocks.
_ROOM_GROWTH = 4


class Rooms:
    """The sizes of the scratch. A room is one block's part of the arena that a launch takes."""

    def __init__(self, problem: Problem, n_head: int, limits: Limits) -> None:
        self.n_head, self._limits = n_head, limits
        self.items, self.users = Keys.of(problem.n_items, limits), Keys.of(problem.n_users, limits)
        if not problem.nonnegative:  # Every item is then a candidate, reached or not.
            self.items = Keys(problem.n_items, 0)
        tiers = list(tiers_of(problem.candidate_bounds, limits))
        self.largest = max(map(self.for_tier, tiers))
        # A worker is a block of the narrowest width, so a wider block counts as several.
        self.worker_threads = min(tier.threads for tier in tiers)
        per_warp = max(ceil(self.for_tier(tier) * WARP / tier.threads) for tier in tiers)
        self.per_worker = min(per_warp, limits.scratch_per_warp) * self.worker_threads // WARP

    def for_tier(self, tier: Tier) -> int:
        """The bytes in which any of its columns fits."""
        return self.for_column(tier.threads, tier.bound, tier.bound, self.users.total)

    def for_column(self, threads: int, bound: int, candidates: int, users: int) -> int:
        """For so many candidates, of which those in the tail have so many users."""
        slots = working_set(threads, candidates, self._limits)
        tables = self.items.table_bytes(bound) + self.users.table_bytes(users)
        lists = 4 * bound + _CANDIDATE_BYTES * candidates + 8 * min(candidates, self.n_head)
        return WORD * (_N_ARRAYS + (tables + lists + (12 + 4 * slots) * slots) // WORD)


class CudaResidualSolver(CudaSolver):
    """A column that needs more than a room is deferred to a launch with fewer, larger rooms."""

    def __init__(
        self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits, n_head: int
    ) -> None:
        super().__init__(gpu, problem, n_workers, limits)
        self._rooms = rooms = Rooms(problem, n_head, limits)
        self._data = (
            (DeviceInteractions.of(gpu, problem), problem.n_users),
            (n_head, *self._algebra.head_rows(problem, n_head)),
            (problem.local_bounds, rooms.items.direct_from, rooms.users.direct_from),
            (limits.max_sweeps, limits.candidates_per_warp),
        )

    @staticmethod
    def footprint(
        gpu: Gpu, problem: Problem, limits: Limits, n_head: int, head_entries: int
    ) -> Footprint:
        rooms = Rooms(problem, n_head, limits)
        head = 4 * n_head**2 + 8 * (head_entries + problem.n_items + 1)
        by_column = (REPORT_BYTES + _SORTING_BYTES) * problem.n_items
        return Footprint(
            shared=interactions_bytes(problem) + head + by_column + rooms.largest,
            per_worker=rooms.per_worker + 4 * n_head,
            max_workers=min(gpu.resident_blocks(KERNEL, rooms.worker_threads), problem.n_items),
        )

    def _run(self, columns: Array, batch: tuple, most_candidates: int) -> None:
        gpu, rooms, bounds = self._gpu, self._rooms, self._problem.local_bounds[columns]
        heaviest_first = gpu.cupy.argsort(-bounds).astype(np.int32)
        tiers = list(tiers_of(bounds, self._limits))
        useful = max((rooms.for_tier(tier) * self._most_blocks(tier) for tier in tiers), default=0)
        planned = rooms.largest + self._n_workers * rooms.per_worker
        gpu.release_idle_memory()
        arena = gpu.cupy.empty(min(useful, planned) // 4, np.uint32)
        for tier in tiers:
            self._solve_tier(batch, heaviest_first[tier.tasks], tier, arena)

    def _most_blocks(self, tier: Tier) -> int:
        resident = self._gpu.resident_blocks(KERNEL, tier.threads)
        return min(tier.tasks.stop - tier.tasks.start, self._n_workers, resident)

    def _solve_tier(self, batch: tuple, tasks: Array, tier: Tier, arena: Array) -> None:
        cupy, blocks, enough = self._gpu.cupy, self._most_blocks(tier), self._rooms.for_tier(tier)
        head_places = cupy.zeros((blocks, self._rooms.n_head), np.int32)
        while len(tasks):
            room = min(arena.nbytes // blocks, enough)
            deferred, n_deferred = cupy.empty(len(tasks), np.int32), cupy.zeros(1, np.int32)
            scratch = (head_places, arena, np.int64(room // WORD), deferred, n_deferred)
            self._launch(KERNEL, batch, tasks, blocks, tier.threads, self._data, scratch)
            tasks = deferred[: int(n_deferred.get()[0])]
            if len(tasks) and room == enough:
                raise RuntimeError("A column outgrew the most scratch that it can need.")
            blocks = min(max(blocks // _ROOM_GROWTH, arena.nbytes // enough), len(tasks))
