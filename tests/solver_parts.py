"""A backend's loops for a named solver, with a head of a size that the test chooses."""

from oxicuda_py.backends.protocol import Solution
from oxicuda_py.backends.row_algebra import ON_HOST
from oxicuda_py.training.solvers.gram import GramSolver
from oxicuda_py.training.solvers.residual import ResidualSolver


def sized(name, problem, n_head=0):
    if name == GramSolver.name:
        return GramSolver(seconds=1)
    return ResidualSolver(1, n_head, len(ON_HOST.head_rows(problem, n_head)[1].indices))


def prepare(backend, problem, name, n_head, n_workers):
    """Its solutions come to the host."""
    loops = sized(name, problem, n_head).prepare(backend, problem, n_workers)
    return _Downloading(loops, backend.row_algebra)


class _Downloading:
    def __init__(self, loops, algebra):
        self._loops, self._algebra = loops, algebra

    def __getattr__(self, name):
        return getattr(self._loops, name)

    def solve(self, *arguments, **keywords):
        weights, *report = self._loops.solve(*arguments, **keywords)
        with self._algebra.active():
            return Solution(self._algebra.download(weights), *map(self._algebra.to_host, report))
