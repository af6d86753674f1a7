"""What both solvers share on the host: the arguments and results of kernels/column.cuh."""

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
        limits: Limits,
        diagonals: tuple[Array, Array],
        columns: Indices,
        settings: Settings,
        start: Rows | None,
        allowed: Rows | None,
    ) -> None:
        cupy, n_tasks = gpu.cupy, len(columns)
        self._gpu, self._limits = gpu, limits
        self._n_items, self._algebra = problem.n_items, CudaRows(gpu, limits)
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
        self.columns = self._algebra.numbers(columns)
        self._inputs = (
            self._algebra.empty(n_tasks) if start is None else gpu.upload(start),
            self._algebra.empty(0) if allowed is None else gpu.upload(allowed),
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

    def launch(self, kernel: str, tasks: Array, blocks: int, threads: int, *args: Any) -> None:
        """Queue the kernel on these tasks, with BATCH_PARAMETERS and then `args`."""
        queue = (tasks, len(tasks), self._gpu.cupy.zeros(1, np.int32))
        sets = (working_set(threads, self._n_items, self._limits), self._limits.newcomers)
        batch = (self.columns, queue, self._inputs, sets, self._output)
        self._gpu.launch(kernel, (blocks,), threads, batch, *args)

    def collect(self) -> Solution:
        """Put the columns back in the order that was asked for. They stay on the device."""
        output = self._output
        weights = self._algebra.gather(output.items, output.weights, output.first, output.count)
        return Solution(weights, output.n_updates, output.max_step)


def upload_diagonals(gpu: Gpu, problem: Problem) -> tuple[Array, Array]:
    """Of G, and of the penalty."""
    return gpu.to_device(problem.norms, np.float32), gpu.to_device(problem.ridge_scales, np.float32)


def _as_step(share: float) -> np.float32:
    return np.float32(min(max(share, 1e-30), 1e30))
