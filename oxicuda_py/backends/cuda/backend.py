"""The backend protocol on one GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oxicuda_py.backends.cuda import limits as known_limits
from oxicuda_py.backends.cuda.gram import build_gram, gram_bytes
from oxicuda_py.backends.cuda.gram_solver import GramSolver
from oxicuda_py.backends.cuda.ranker import CudaRanker
from oxicuda_py.backends.cuda.residual_solver import ResidualSolver
from oxicuda_py.backends.problem import HeadRows

if TYPE_CHECKING:
    import scipy.sparse as sp

    from oxicuda_py.backends.algebra import Algebra
    from oxicuda_py.backends.cuda.device import Array, Gpu
    from oxicuda_py.backends.problem import Problem
    from oxicuda_py.backends.protocol import Footprint, Prepared, Solver
    from oxicuda_py.host.rows import Floats


class CudaBackend:
    name = "cuda"
    on_host = False

    def __init__(self, gpu: Gpu, n_threads: int, limits: known_limits.Limits | None = None) -> None:
        self.gpu = gpu
        self.n_threads = n_threads
        self.limits = limits or known_limits.DEFAULT

    @property
    def algebra(self) -> Algebra:
        from oxicuda_py.backends.cuda.algebra import CudaAlgebra

        return CudaAlgebra(self.gpu.index)

    def free_memory(self) -> int:
        return self.gpu.free_memory()

    def footprint(
        self, problem: Problem, solver: Solver, n_head: int, head_entries: int
    ) -> Footprint:
        if solver == "gram":
            return GramSolver.footprint(self.gpu, problem, self.limits)
        return ResidualSolver.footprint(self.gpu, problem, n_head, head_entries, self.limits)

    def prepare(self, problem: Problem, solver: Solver, n_head: int, n_workers: int) -> Prepared:
        if solver == "gram":
            return GramSolver(self.gpu, problem, int(n_workers), self.limits)
        head = HeadRows.of(problem, n_head, self.n_threads)
        return ResidualSolver(self.gpu, problem, head, int(n_workers), self.limits)

    def gram(self, problem: Problem) -> Array:
        with self.gpu.active():
            return build_gram(self.gpu, problem, self.limits)

    def gram_bytes(self, problem: Problem) -> int:
        return gram_bytes(problem, self.limits)

    def ranker(self, weights: sp.csr_array | Floats) -> CudaRanker:
        return CudaRanker(self.gpu, weights, self.limits)
