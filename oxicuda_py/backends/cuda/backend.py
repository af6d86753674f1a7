"""The backend protocol on one GPU."""

from typing import Any

import scipy.sparse as sp

from oxicuda_py.backends.cuda import limits as known_limits
from oxicuda_py.backends.cuda.algebra import CudaAlgebra, check_libraries
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.gram_matrix import build_gram, gram_bytes
from oxicuda_py.backends.cuda.gram_solver import CudaGramSolver
from oxicuda_py.backends.cuda.matrices import canonical_rows
from oxicuda_py.backends.cuda.ranker import CudaRanker
from oxicuda_py.backends.cuda.residual_solver import CudaResidualSolver
from oxicuda_py.backends.cuda.row_algebra import CudaRows
from oxicuda_py.backends.cuda.strongest import find_strongest
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.profiles import GPU
from oxicuda_py.backends.protocol import Footprint, Solver
from oxicuda_py.sparse.rows import Floats, Rows

_LOOPS: dict[str, Any] = {"gram": CudaGramSolver, "residual": CudaResidualSolver}


class CudaBackend:
    name = "cuda"
    on_host = False
    profile = GPU

    def __init__(self, gpu: Gpu, n_threads: int, limits: known_limits.Limits | None = None) -> None:
        self.gpu = gpu
        self.n_threads = n_threads
        self.limits = limits or known_limits.DEFAULT
        self.row_algebra = CudaRows(gpu, self.limits)

    @property
    def algebra(self) -> CudaAlgebra:
        check_libraries(self.gpu)
        return CudaAlgebra(self.gpu)

    def free_memory(self) -> int:
        return self.gpu.free_memory()

    def footprint(self, solver: str, problem: Problem, **sizes: int) -> Footprint:
        return _LOOPS[solver].footprint(self.gpu, problem, self.limits, **sizes)

    def prepare(self, solver: str, problem: Problem, n_workers: int, **options: Any) -> Solver:
        with self.gpu.active():
            problem = problem.moved_to(self.row_algebra)
            return _LOOPS[solver](self.gpu, problem, int(n_workers), self.limits, **options)

    def gram(self, problem: Problem) -> Array:
        with self.gpu.active():
            return build_gram(self.gpu, problem.moved_to(self.row_algebra), self.limits)

    def gram_bytes(self, problem: Problem) -> int:
        return gram_bytes(problem, self.limits)

    def strongest_gram_rows(self, problem: Problem, k: int, floor: float) -> Rows:
        with self.gpu.active():
            problem = problem.moved_to(self.row_algebra)
            found = find_strongest(self.gpu, problem, self.limits, int(k), floor)
            return found.in_order(self.row_algebra)

    def read_matrix(self, matrix: Any, room: int) -> Rows | None:
        return canonical_rows(self.gpu.cupy, matrix, room)

    def ranker(self, weights: sp.csr_array | Floats) -> CudaRanker:
        return CudaRanker(self.gpu, weights, self.limits)
