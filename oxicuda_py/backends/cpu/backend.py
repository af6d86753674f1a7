"""The CPU backend's side of the protocol."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Algebra, HostAlgebra
from oxicuda_py.backends.cpu.solvers import CpuGramSolver, CpuResidualSolver, arrays_of
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.profiles import CPU
from oxicuda_py.backends.protocol import Footprint, Solver
from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.host.memory import free_host_memory
from oxicuda_py.native.gram import matrix
from oxicuda_py.native.ranking.ranker import CpuRanker
from oxicuda_py.native.strongest import strongest_gram_rows
from oxicuda_py.sparse.rows import Floats, Rows

_SOLVERS: dict[str, Any] = {"gram": CpuGramSolver, "residual": CpuResidualSolver}


class CpuBackend:
    name = "cpu"
    on_host = True
    profile = CPU

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    @property
    def algebra(self) -> Algebra:
        return HostAlgebra(self.n_threads)

    @property
    def row_algebra(self) -> RowAlgebra:
        return HostRows(self.n_threads)

    def free_memory(self) -> int:
        return free_host_memory()

    def footprint(self, solver: str, problem: Problem, **sizes: int) -> Footprint:
        shared, per_thread = _SOLVERS[solver].memory(problem, **sizes)
        return Footprint(shared, per_thread, self.n_threads)

    def prepare(self, solver: str, problem: Problem, n_workers: int, **options: Any) -> Solver:
        return _SOLVERS[solver](problem, n_workers, **options)

    def gram(self, problem: Problem) -> Floats:
        return matrix.build_gram(arrays_of(problem), np.float32, problem.n_items, self.n_threads)

    def gram_bytes(self, problem: Problem) -> int:
        shared, per_thread = matrix.scratch_bytes(arrays_of(problem))
        return 4 * problem.n_items**2 + shared + self.n_threads * per_thread

    def strongest_gram_rows(self, problem: Problem, k: int, floor: float) -> Rows:
        return strongest_gram_rows(arrays_of(problem), k, floor, self.n_threads)

    def ranker(self, weights: sp.csr_array | Floats) -> CpuRanker:
        return CpuRanker(weights)
