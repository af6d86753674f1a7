"""Launches kernels/slim_residual.cu, once for each width of block that a batch needs."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from oxicuda_py.backends.cuda.batch import (
    CANDIDATE_BYTES,
    REPORT_BYTES,
    Batch,
    Shape,
    upload_diagonals,
)
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions, interactions_bytes
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import Footprint, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

# The kernel takes twice the registers of the others, so half as many of its threads are resident.
_REGISTER_FACTOR = 2


class CudaResidualLoops:
    """Each worker has sums over the users and the items. Wide blocks also need more scratch for
    their candidates, and fewer of them fill the GPU, so that part is pooled."""

    concurrency = 1

    def __init__(
        self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits, head: HeadRows
    ) -> None:
        self._gpu, self._problem, self._limits = gpu, problem, limits
        n_head, cupy = len(head.among_head), gpu.cupy
        self._n_head, self._n_workers = n_head, n_workers
        largest, share = _pooled_scratch(problem, limits)
        self._pool_bytes = largest + n_workers * share
        with gpu.active():
            gpu.release_idle_memory()
            self._diagonals = upload_diagonals(gpu, problem)
            self._data = (
                DeviceInteractions.of(gpu, problem),
                problem.n_users,
                n_head,
                gpu.to_device(head.among_head),
                gpu.upload(head.with_tail),
                gpu.to_device(problem.candidate_bounds, np.int32),
            )
            # A launch leaves these as it found them: `fitted`, `by_item` and `head_places`.
            self.zeroed: tuple[Array, ...] = (
                cupy.zeros((n_workers, problem.n_users), np.uint64),
                cupy.zeros((n_workers, problem.n_items), np.uint64),
                cupy.zeros((n_workers, n_head), np.int32),
            )

    @staticmethod
    def footprint(
        gpu: Gpu, problem: Problem, limits: Limits, n_head: int, head_entries: int
    ) -> Footprint:
        largest, share = _pooled_scratch(problem, limits)
        head = 4 * n_head**2 + 8 * (head_entries + problem.n_items + 1)
        narrowest = min(shape.threads for _, shape in _tiers(problem.candidate_bounds, limits))
        return Footprint(
            shared=interactions_bytes(problem) + head + REPORT_BYTES * problem.n_items + largest,
            per_worker=8 * (problem.n_users + problem.n_items) + 12 * n_head + share,
            max_workers=min(_resident_blocks(gpu, narrowest, limits), problem.n_items),
        )

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        with self._gpu.active():
            batch = Batch(
                self._gpu, self._problem, self._diagonals, columns, settings, start, allowed
            )
            for tasks, shape in _tiers(batch.bounds, self._limits):
                heaviest_first = np.argsort(-self._problem.reach[columns[tasks]], kind="stable")
                self._launch(batch, tasks[heaviest_first], shape)
            return batch.collect()

    def _launch(self, batch: Batch, tasks: np.ndarray, shape: Shape) -> None:
        cupy, limits = self._gpu.cupy, self._limits
        blocks = min(
            len(tasks),
            self._n_workers,
            self._pool_bytes // _block_bytes(shape),
            _resident_blocks(self._gpu, shape.threads, limits),
        )
        self._gpu.release_idle_memory()
        scratch = (
            cupy.empty((blocks, self._n_head), np.uint64),  # from_tail
            cupy.empty((blocks, shape.capacity), np.float64),  # targets
            cupy.empty((blocks, shape.working_set), np.float32),  # opened
            cupy.empty((blocks, shape.working_set), np.uint64),  # row_sums
            cupy.empty((blocks, shape.working_set**2), np.float32),  # rows
        )
        scan_from = ceil(limits.scan_share * self._problem.n_items)
        policy = (scan_from, limits.max_sweeps, limits.candidates_per_warp)
        args = (self._data, policy, self.zeroed, scratch)
        batch.launch("slim_residual.solve_columns", tasks, blocks, shape, limits.newcomers, *args)


def _tiers(bounds: Offsets, limits: Limits) -> Iterator[tuple[np.ndarray, Shape]]:
    """The positions in `bounds` that take each width of block, widest first.

    A column's width depends on its own bound alone, so its bits do not depend on the batch.
    """
    ceilings, widths = zip(*limits.residual_threads, strict=True)
    tier_of = np.searchsorted(ceilings[:-1], bounds, side="right")
    for tier in reversed(range(len(widths))):
        if len(members := np.flatnonzero(tier_of == tier)):
            yield members, Shape.of(widths[tier], bounds[members].max(), limits)


def _block_bytes(shape: Shape) -> int:
    return (CANDIDATE_BYTES + 8) * shape.capacity + (12 + 4 * shape.working_set) * shape.working_set


def _pooled_scratch(problem: Problem, limits: Limits) -> tuple[int, int]:
    """The bytes of the largest block, and those to add for each worker."""
    shapes = [shape for _, shape in _tiers(problem.candidate_bounds, limits)]
    narrowest = min(shape.threads for shape in shapes)
    shares = (ceil(_block_bytes(shape) * narrowest / shape.threads) for shape in shapes)
    return max(map(_block_bytes, shapes)), max(shares)


def _resident_blocks(gpu: Gpu, threads: int, limits: Limits) -> int:
    return limits.resident_blocks(gpu.multiprocessors, _REGISTER_FACTOR * threads)
