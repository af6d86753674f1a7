"""A backend's loops for a named solver, with a head of a size that the test chooses."""

from oxicuda_py.training.solvers.gram import GramSolver
from oxicuda_py.training.solvers.head import head_rows
from oxicuda_py.training.solvers.residual import ResidualSolver


def sized(name, problem, n_head=0):
    if name == GramSolver.name:
        return GramSolver(seconds=1)
    return ResidualSolver(1, n_head, len(head_rows(problem, n_head).with_tail.indices))


def prepare(backend, problem, name, n_head, n_workers):
    return sized(name, problem, n_head).prepare(backend, problem, n_workers)
