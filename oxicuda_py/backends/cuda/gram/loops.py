"""Launches kernels/slim_gram.cu."""

import numpy as np

from oxicuda_py.backends.cuda.batch import (
    CANDIDATE_BYTES,
    REPORT_BYTES,
    Batch,
    Shape,
    upload_diagonals,
)
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.gram.matrix import build_gram, gram_bytes, narrow_gram
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Footprint, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Rows


class CudaGramLoops:
    concurrency = 1

    def __init__(self, gpu: Gpu, problem: Problem, n_workers: int, limits: Limits) -> None:
        self._gpu, self._problem, self._n_workers, self._limits = gpu, problem, n_workers, limits
        with gpu.active():
            self._kernel, self._gram = "slim_gram.solve_columns", build_gram(gpu, problem, limits)
            if problem.binary and problem.norms.max() <= limits.largest_narrow_count:
                self._kernel = "slim_gram.solve_columns_narrow"
                narrow_gram(gpu, self._gram, limits)
            self._diagonals = upload_diagonals(gpu, problem)

    @staticmethod
    def footprint(gpu: Gpu, problem: Problem, limits: Limits) -> Footprint:
        return Footprint(
            shared=gram_bytes(problem, limits) + REPORT_BYTES * problem.n_items,
            per_worker=CANDIDATE_BYTES * problem.n_items,
            max_workers=min(
                limits.resident_blocks(gpu.multiprocessors, limits.greedy_threads), problem.n_items
            ),
        )

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        limits = self._limits
        with self._gpu.active():
            batch = Batch(
                self._gpu, self._problem, self._diagonals, columns, settings, start, allowed
            )
            shape = Shape.of(limits.greedy_threads, batch.bounds.max(initial=0), limits)
            batch.launch(
                self._kernel,
                np.arange(len(columns)),
                max(min(self._n_workers, len(columns)), 1),
                shape,
                limits.newcomers,
                self._gram,
            )
            return batch.collect()
