"""What both solvers share on the host: the arguments and results of kernels/column.cuh."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import ACCEPT, AIM, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Rows, offsets_of

SLOTS_PER_THREAD = 8  # kSlotsPerThread in greedy.cuh

# items, weights, steps, travel and list
COLUMN_SCRATCH = (np.int32, np.float32, np.float32, np.float32, np.int32)
CANDIDATE_BYTES = sum(np.dtype(kind).itemsize for kind in COLUMN_SCRATCH)

# On the device for each column: its norm, its place in a batch and its part of the report.
REPORT_BYTES = 64


class Shape(NamedTuple):
    """A launch's blocks."""

    threads: int
    capacity: int  # candidates
    working_set: int

    @classmethod
    def of(cls, threads: int, candidates: int, limits: Limits) -> "Shape":
        capacity = max(int(candidates), 1)
        return cls(threads, capacity, min(limits.working_set, SLOTS_PER_THREAD * threads, capacity))


class _Output(NamedTuple):
    n_written: Array
    items: Array
    weights: Array
    first: Array
    count: Array
    n_updates: Array
    max_step: Array


class Batch:
    """Columns to solve, in one launch or several. A task is a position in `columns`."""

    def __init__(
        self,
        gpu: Gpu,
        problem: Problem,
        diagonals: tuple[Array, Array],
        columns: Indices,
        settings: Settings,
        start: Rows | None,
        allowed: Rows | None,
    ) -> None:
        cupy, n_tasks = gpu.cupy, len(columns)
        self._gpu = gpu
        self._n_items = problem.n_items
        self.bounds = problem.candidate_bounds[columns]
        most = self.bounds if allowed is None else np.minimum(self.bounds, allowed.lengths)
        gpu.release_idle_memory()
        self._output = _Output(
            items=cupy.empty(int(most.sum()), np.int32),
            weights=cupy.empty(int(most.sum()), np.float32),
            n_written=cupy.zeros(1, np.uint64),
            first=cupy.empty(n_tasks, np.int64),
            count=cupy.empty(n_tasks, np.int32),
            n_updates=cupy.empty(n_tasks, np.int64),
            max_step=cupy.empty(n_tasks, np.float32),
        )
        self._columns = gpu.to_device(columns, np.int32)
        self._inputs = (
            gpu.upload(Rows.empty(n_tasks) if start is None else start),
            gpu.upload(Rows.empty(0) if allowed is None else allowed),
            allowed is not None,
            problem.n_items,
            diagonals,
            problem.nonnegative,
            np.float64(settings.lambda_l1),
            np.float64(settings.lambda_l2),
            _as_step(AIM * settings.tol),
            _as_step(ACCEPT * settings.tol),
            np.int64(min(settings.max_updates, 2**62)),
        )

    def launch(
        self, kernel: str, tasks: np.ndarray, blocks: int, shape: Shape, newcomers: int, *args: Any
    ) -> None:
        """Queue the kernel on these tasks, with BATCH_PARAMETERS, COLUMN_PARAMETERS and `args`."""
        cupy = self._gpu.cupy
        queue = (self._gpu.to_device(tasks, np.int32), len(tasks), cupy.zeros(1, np.int32))
        batch = (self._columns, queue, self._inputs, shape.working_set, newcomers, self._output)
        scratch = tuple(cupy.empty((blocks, shape.capacity), kind) for kind in COLUMN_SCRATCH)
        self._gpu.launch(kernel, (blocks,), shape.threads, batch, shape.capacity, scratch, *args)

    def collect(self) -> Solution:
        """Wait for the launches, and put the columns back in the order that was asked for."""
        output = self._output
        first, count = output.first.get(), output.count.get()
        finish_order = np.lexsort((count, first))
        indptr = offsets_of(count[finish_order])
        total = int(indptr[-1])
        as_finished = Rows(indptr, output.items[:total].get(), output.weights[:total].get())
        weights = as_finished.to_csr(self._n_items)[np.argsort(finish_order)]
        return Solution(Rows.of(weights), output.n_updates.get(), output.max_step.get())


def upload_diagonals(gpu: Gpu, problem: Problem) -> tuple[Array, Array]:
    """Of G, and of the penalty."""
    return gpu.to_device(problem.norms, np.float32), gpu.to_device(problem.ridge_scales, np.float32)


def _as_step(share: float) -> np.float32:
    return np.float32(min(max(share, 1e-30), 1e30))
