"""Launches kernels/slim_gram.cu."""

import numpy as np

from oxicuda_py.backends.cuda.batch import REPORT_BYTES, CudaSolver
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.gram_matrix import build_gram, gram_bytes
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Footprint

# items, weights, steps, travel, list and targets
_COLUMN_SCRATCH = (np.int32, np.float32, np.float32, np.float32, np.int32, np.float32)
_WIDE, _NARROW = "slim_gram.solve_columns", "slim_gram.solve_columns_narrow"


class CudaGramSolver(CudaSolver):
    def __init__(
        self,
        gpu: Gpu,
        problem: Problem,
        n_workers: int,
        limits: Limits,
        previous: "CudaGramSolver | None" = None,
    ) -> None:
        super().__init__(gpu, problem, n_workers, limits)
        self._kernel = _kernel_for(problem, limits)
        self._gram: Array = previous._gram if previous else build_gram(gpu, problem, limits)
        if self._kernel == _NARROW and not previous:
            n_items, words = problem.n_items, self._gram.view(np.uint32)
            gpu.launch("gram.narrow", (n_items,), limits.gram_threads, n_items, words)

    @staticmethod
    def footprint(gpu: Gpu, problem: Problem, limits: Limits) -> Footprint:
        resident = gpu.resident_blocks(_kernel_for(problem, limits), limits.greedy_threads)
        return Footprint(
            shared=gram_bytes(problem, limits) + REPORT_BYTES * problem.n_items,
            per_worker=4 * len(_COLUMN_SCRATCH) * int(problem.candidate_bounds.max(initial=1)),
            max_workers=min(resident, problem.n_items),
        )

    def _run(self, columns: Array, batch: tuple, most_candidates: int) -> None:
        cupy, threads = self._gpu.cupy, self._limits.greedy_threads
        tasks = cupy.arange(len(columns), dtype=np.int32)
        blocks = max(min(self._n_workers, len(tasks)), 1)
        scratch = tuple(cupy.empty((blocks, most_candidates), kind) for kind in _COLUMN_SCRATCH)
        args = (most_candidates, scratch, self._gram)
        self._launch(self._kernel, batch, tasks, blocks, threads, args)


def _kernel_for(problem: Problem, limits: Limits) -> str:
    fits = problem.binary and problem.item_lengths.max() <= limits.largest_narrow_count
    return _NARROW if fits else _WIDE
