"""What both solvers share on the host: the arguments and results of kernels/column.cuh."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.cuda.row_algebra import CudaRows
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import ACCEPT, AIM, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Rows

SLOTS_PER_THREAD = 8  # kSlotsPerThread in greedy.cuh

# On the device for each column: its norm, its place in a batch and its part of the report.
REPORT_BYTES = 64


def working_set(threads: int, candidates: int, limits: Limits) -> int:
    """The most coordinates that a block descends on at once."""
    return max(min(limits.working_set, SLOTS_PER_THREAD * threads, int(candidates)), 1)


class Output(NamedTuple):
    """Sparse rows that blocks append to two arrays, in the order in which they finish."""

    n_written: Array
    indices: Array
    values: Array
    first: Array  # This and `count` are per row.
    count: Array

    @classmethod
    def with_room(cls, gpu: Gpu, n_rows: int, n_entries: int) -> "Output":
        gpu.release_idle_memory()
        entries = (gpu.cupy.empty(n_entries, kind) for kind in (np.int32, np.float32))
        places = (gpu.cupy.empty(n_rows, kind) for kind in (np.int64, np.int32))
        return cls(gpu.cupy.zeros(1, np.uint64), *entries, *places)

    def in_order(self, algebra: CudaRows) -> Rows:
        return algebra.gather(self.indices, self.values, self.first, self.count)


class CudaSolver(ABC):
    """A problem on the device. A subclass launches its kernel on each batch."""

    def __init__(self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits) -> None:
        self._gpu, self._problem, self._n_workers, self._limits = gpu, problem, n_workers, limits
        self._algebra = CudaRows(gpu, limits)
        gpu.release_idle_memory()
        diagonals, term = (problem.norms, problem.ridge_scales), problem.linear_term
        self._objective = (
            (problem.n_items, *(gpu.to_device(each, np.float32) for each in diagonals)),
            problem.nonnegative,
            (self._algebra.empty(0) if term is None else term, term is not None),
        )

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        gpu, algebra, n_tasks = self._gpu, self._algebra, len(columns)
        bounds = self._problem.candidate_bounds[columns]
        room = int((bounds if allowed is None else np.minimum(bounds, allowed.lengths)).sum())
        with gpu.active():
            weights = Output.with_room(gpu, n_tasks, room)
            n_updates, max_step = (gpu.cupy.empty(n_tasks, kind) for kind in (np.int64, np.float32))
            batch = (
                numbers := algebra.numbers(columns),
                algebra.empty(n_tasks) if start is None else gpu.upload(start),
                algebra.empty(0) if allowed is None else gpu.upload(allowed),
                allowed is not None,
                self._objective,
                (np.float64(settings.lambda_l1), np.float64(settings.lambda_l2)),
                tuple(np.float32(np.clip(at * settings.tol, 1e-30, 1e30)) for at in (AIM, ACCEPT)),
                np.int64(min(settings.max_updates, 2**62)),
                (weights, n_updates, max_step),
            )
            self._run(numbers, batch, int(bounds.max(initial=1)))
            return Solution(weights.in_order(algebra), n_updates, max_step)

    @abstractmethod
    def _run(self, columns: Array, batch: tuple, most_candidates: int) -> None: ...

    def _launch(
        self, kernel: str, batch: tuple, tasks: Array, blocks: int, threads: int, *args: Any
    ) -> None:
        """Queue the kernel on these positions in the batch, with BATCH_PARAMETERS and `args`."""
        queue = (tasks, len(tasks), self._gpu.cupy.zeros(1, np.int32))
        sets = (working_set(threads, self._problem.n_items, self._limits), self._limits.newcomers)
        self._gpu.launch(kernel, (blocks,), threads, (batch, queue, sets), *args)
