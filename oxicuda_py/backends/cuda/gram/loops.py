"""Launches kernels/slim_gram.cu."""

import numpy as np

from oxicuda_py.backends.cuda.batch import REPORT_BYTES, Batch, upload_diagonals
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.gram.matrix import build_gram, gram_bytes, narrow_gram
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Footprint, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Rows

# items, weights, steps, travel and list
_COLUMN_SCRATCH = (np.int32, np.float32, np.float32, np.float32, np.int32)
_CANDIDATE_BYTES = sum(np.dtype(kind).itemsize for kind in _COLUMN_SCRATCH)
_WIDE, _NARROW = "slim_gram.solve_columns", "slim_gram.solve_columns_narrow"


class CudaGramLoops:
    concurrency = 1

    def __init__(self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits) -> None:
        self._gpu, self._problem, self._n_workers, self._limits = gpu, problem, n_workers, limits
        with gpu.active():
            self._kernel, self._gram = (
                _kernel_for(problem, limits),
                build_gram(gpu, problem, limits),
            )
            if self._kernel == _NARROW:
                narrow_gram(gpu, self._gram, limits)
            self._diagonals = upload_diagonals(gpu, problem)

    @staticmethod
    def footprint(gpu: Gpu, problem: Problem, limits: Limits) -> Footprint:
        resident = gpu.resident_blocks(_kernel_for(problem, limits), limits.greedy_threads)
        return Footprint(
            shared=gram_bytes(problem, limits) + REPORT_BYTES * problem.n_items,
            per_worker=_CANDIDATE_BYTES * problem.n_items,
            max_workers=min(resident, problem.n_items),
        )

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        gpu, limits = self._gpu, self._limits
        with gpu.active():
            batch = Batch(
                gpu, self._problem, limits, self._diagonals, columns, settings, start, allowed
            )
            blocks = max(min(self._n_workers, len(columns)), 1)
            capacity = int(batch.bounds.max(initial=1))
            scratch = tuple(gpu.cupy.empty((blocks, capacity), kind) for kind in _COLUMN_SCRATCH)
            tasks = gpu.cupy.arange(len(columns), dtype=np.int32)
            args = (capacity, scratch, self._gram)
            batch.launch(self._kernel, tasks, blocks, limits.greedy_threads, *args)
            return batch.collect()


def _kernel_for(problem: Problem, limits: Limits) -> str:
    fits = problem.binary and problem.item_lengths.max() <= limits.largest_narrow_count
    return _NARROW if fits else _WIDE
