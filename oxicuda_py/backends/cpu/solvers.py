"""The two solvers on the CPU: what their threads share, and the scratch that each one borrows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.threads import ScratchPool
from oxicuda_py.native import greedy
from oxicuda_py.native.access import padded
from oxicuda_py.native.gram import matrix
from oxicuda_py.native.gram.solver import DenseGram, solve_columns
from oxicuda_py.native.head import head_rows
from oxicuda_py.native.products import scaled_values
from oxicuda_py.native.rearrange import take_rows
from oxicuda_py.native.residual.solver import ResidualScratch, solve_tiles
from oxicuda_py.native.simd import LANES
from oxicuda_py.native.structures import Batch, HeadRows, ProblemArrays, Settings, Solution
from oxicuda_py.sparse.keys import pair_keys
from oxicuda_py.sparse.rows import Indices, Rows

# With a given linear term, a batch is heavy if its candidates have more entries of X than this.
HEAVY_BATCH_ENTRIES = 2**23


def arrays_of(problem: Problem) -> ProblemArrays:
    return ProblemArrays(*(getattr(problem, name) for name in ProblemArrays._fields))


class _CpuSolver(ABC):
    def __init__(self, problem: Problem) -> None:
        self._problem, self._arrays = problem, arrays_of(problem)
        self._largest_steps: dict[float, float] = {}

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        n_columns = len(columns)
        # The loops write each weight before they know whether to keep it, so one place is spare.
        weights = Rows.with_room(n_columns, int(self._problem.candidate_bounds[columns].sum()) + 1)
        solution = Solution(weights, np.zeros(n_columns, np.int64), np.zeros(n_columns, np.float32))
        if (term := self._problem.linear_term) is not None:
            allowed = _allowed_part(take_rows(term, columns), allowed, self._problem.n_items)
        flags = allowed is not None, term is not None, self._float32_suffices(settings)
        empty = Rows.empty(n_columns)
        self._solve(Batch(columns, settings, start or empty, allowed or empty, *flags, solution))
        return solution._replace(weights=weights.trimmed())

    def _float32_suffices(self, settings: Settings) -> bool:
        """Sums give a step to about 1e-6 × b_i / (G_ii + λ₂). Flat data has G_ij ≤ G_ii."""
        problem, l2 = self._problem, settings.lambda_l2
        if problem.flat and problem.linear_term is not None and l2 not in self._largest_steps:
            inverses = (1 / (problem.norms + l2 * problem.ridge_scales)).astype(np.float32)
            steps = scaled_values(problem.linear_term, np.ones_like(inverses), inverses)
            self._largest_steps[l2] = float(steps.max(initial=0))
        return problem.flat and settings.tol >= 2e-5 * max(1, self._largest_steps.get(l2, 1))

    @abstractmethod
    def _solve(self, batch: Batch) -> None: ...


class CpuGramSolver(_CpuSolver):
    def __init__(self, problem: Problem, n_threads: int, previous: Self | None = None) -> None:
        """`previous` is the solver for another linear term on the same X, whose G is reused."""
        super().__init__(problem)
        arrays = self._arrays
        dtype, width = matrix.compact_dtype(arrays), padded(problem.n_items)
        self._gram: np.ndarray = (
            previous._gram if previous else matrix.build_gram(arrays, dtype, width, n_threads)
        )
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


@dataclass
class _ThreadScratch:
    arrays: ResidualScratch | None = None
    was_heavy: bool = False


class CpuResidualSolver(_CpuSolver):
    def __init__(self, problem: Problem, n_threads: int, n_head: int) -> None:
        super().__init__(problem)
        arrays, widest = self._arrays, _widest_tile(problem)
        head = HeadRows(*head_rows(arrays.by_user, arrays.by_item, arrays.reach, n_head, n_threads))
        self._allocate = partial(ResidualScratch.allocate, arrays, head, widest)
        self._scratch = ScratchPool(_ThreadScratch)

    @staticmethod
    def memory(problem: Problem, n_head: int, head_entries: int) -> tuple[int, int]:
        """The bytes that the threads share, and those of each."""
        # While the head is built it is held twice, but no thread has its scratch yet.
        head = 4 * n_head**2 + 8 * head_entries
        scratch = ResidualScratch.nbytes(problem.n_users, problem.n_items, _widest_tile(problem))
        return head, scratch + 8 * (LANES * n_head + head_entries)

    def _solve(self, batch: Batch) -> None:
        n_entries = batch.has_term and self._problem.item_lengths[batch.allowed.indices].sum()
        is_heavy = bool(n_entries > HEAVY_BATCH_ENTRIES)
        with self._scratch.borrow() as scratch:
            # The heavy batches come first. New scratch gives back the pages that they touched.
            if scratch.arrays is None or (scratch.was_heavy and not is_heavy):
                scratch.arrays = self._allocate()
            scratch.was_heavy = is_heavy
            solve_tiles(self._arrays, scratch.arrays, batch)


def _widest_tile(problem: Problem) -> int | None:
    """The most candidates that a tile can have, if a linear term lists them."""
    if problem.linear_term is None:
        return None
    return min(int(np.sort(problem.candidate_bounds)[-LANES:].sum()) + 1, problem.n_items)


def _allowed_part(term: Rows, allowed: Rows | None, n_items: int) -> Rows:
    if allowed is None:
        return term
    kept = np.flatnonzero(np.isin(pair_keys(term, n_items), pair_keys(allowed, n_items)))
    return Rows(np.searchsorted(kept, term.indptr), term.indices[kept], term.values[kept])
