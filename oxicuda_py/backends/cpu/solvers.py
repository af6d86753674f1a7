"""The two solvers on the CPU: what their threads share, and the scratch that each one borrows."""

from abc import ABC, abstractmethod

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.threads import ScratchPool
from oxicuda_py.native import greedy
from oxicuda_py.native.access import padded
from oxicuda_py.native.gram import matrix
from oxicuda_py.native.gram.solver import DenseGram, solve_columns
from oxicuda_py.native.residual.solver import ResidualScratch, solve_tiles
from oxicuda_py.native.structures import Batch, HeadRows, ProblemArrays, Settings, Solution
from oxicuda_py.sparse.rows import Indices, Rows


def arrays_of(problem: Problem) -> ProblemArrays:
    return ProblemArrays(*(getattr(problem, name) for name in ProblemArrays._fields))


class _CpuLoops(ABC):
    def __init__(self, problem: Problem, n_threads: int) -> None:
        self.concurrency = n_threads
        self._problem, self._arrays = problem, arrays_of(problem)

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        n_columns = len(columns)
        # The loops write each weight before they know whether to keep it, so one place is spare.
        weights = Rows.with_room(n_columns, int(self._problem.candidate_bounds[columns].sum()) + 1)
        solution = Solution(weights, np.zeros(n_columns, np.int64), np.zeros(n_columns, np.float32))
        # Flat data has G_ij ≤ G_ii, so float32 sums give every step to about 1e-6.
        float32_suffices = self._problem.flat and settings.tol >= 2e-5
        restricted, empty = allowed is not None, Rows.empty(n_columns)
        start, allowed = start or empty, allowed or empty
        self._solve(
            Batch(columns, settings, start, allowed, restricted, float32_suffices, solution)
        )
        return solution._replace(weights=weights.trimmed())

    @abstractmethod
    def _solve(self, batch: Batch) -> None: ...


class CpuGramLoops(_CpuLoops):
    def __init__(self, problem: Problem, n_threads: int) -> None:
        super().__init__(problem, n_threads)
        arrays = self._arrays
        dtype, width = matrix.compact_dtype(arrays), padded(problem.n_items)
        self._gram = matrix.build_gram(arrays, dtype, width, n_threads)
        self._scratch = ScratchPool(lambda: greedy.allocate(arrays, problem.n_items))

    @staticmethod
    def memory(problem: Problem) -> tuple[int, int]:
        """The bytes that the threads share, and those of each."""
        n_items, arrays = problem.n_items, arrays_of(problem)
        gram = n_items * padded(n_items) * matrix.compact_dtype(arrays).itemsize
        shared, per_thread = matrix.scratch_bytes(arrays)
        return gram + shared, greedy.scratch_bytes(n_items) + per_thread

    def _solve(self, batch: Batch) -> None:
        source = DenseGram.around(self._gram, np.float32 if batch.float32_suffices else np.float64)
        with self._scratch.borrow() as scratch:
            solve_columns(self._arrays, source, scratch, batch)


class CpuResidualLoops(_CpuLoops):
    def __init__(self, problem: Problem, n_threads: int, head: HeadRows) -> None:
        super().__init__(problem, n_threads)
        arrays = self._arrays
        self._scratch = ScratchPool(lambda: ResidualScratch.allocate(arrays, head))

    @staticmethod
    def memory(problem: Problem, n_head: int, head_entries: int) -> tuple[int, int]:
        """The bytes that the threads share, and those of each. The caller counts the head."""
        return 0, ResidualScratch.nbytes(problem.n_users, problem.n_items, n_head, head_entries)

    def _solve(self, batch: Batch) -> None:
        with self._scratch.borrow() as scratch:
            solve_tiles(self._arrays, scratch, batch)
