"""The CPU backend's side of the protocol."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Algebra, HostAlgebra
from oxicuda_py.backends.cpu import gram, greedy, tile
from oxicuda_py.backends.cpu.gram_solver import GramSolver
from oxicuda_py.backends.cpu.ranker import CpuRanker
from oxicuda_py.backends.cpu.residual_solver import ResidualSolver
from oxicuda_py.backends.cpu.simd import padded
from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import Footprint, Prepared, Solver
from oxicuda_py.host.memory import free_host_memory
from oxicuda_py.host.rows import Floats


class CpuBackend:
    name = "cpu"
    on_host = True

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    @property
    def algebra(self) -> Algebra:
        return HostAlgebra(self.n_threads)

    def free_memory(self) -> int:
        return free_host_memory()

    def footprint(
        self, problem: Problem, solver: Solver, n_head: int, head_entries: int
    ) -> Footprint:
        n_users, n_items = problem.n_users, problem.n_items
        per_thread = greedy.scratch_bytes(n_items)
        if solver == "gram":
            shared = n_items * padded(n_items) * gram.compact_dtype(problem).itemsize
            shared += gram.shared_bytes(problem)
            per_thread += gram.scratch_bytes(problem)
        else:
            shared = HeadRows.peak_bytes(n_head, head_entries)
            per_thread += tile.scratch_bytes(n_users, n_items, n_head, head_entries)
            per_thread += 8 * (n_users + n_items)
        return Footprint(shared, per_thread, self.n_threads)

    def prepare(self, problem: Problem, solver: Solver, n_head: int, n_workers: int) -> Prepared:
        if solver == "gram":
            return GramSolver(problem, n_workers)
        return ResidualSolver(problem, n_head, n_workers)

    def gram(self, problem: Problem) -> Floats:
        return gram.build_gram(problem, np.dtype(np.float32), problem.n_items, self.n_threads)

    def gram_bytes(self, problem: Problem) -> int:
        scratch = gram.shared_bytes(problem) + self.n_threads * gram.scratch_bytes(problem)
        return 4 * problem.n_items**2 + scratch

    def ranker(self, weights: sp.csr_array | Floats) -> CpuRanker:
        return CpuRanker(weights)
