"""The table of solvers. Nothing else above the backends knows one by name."""

from oxicuda_py.training.solvers.gram import GramSolver
from oxicuda_py.training.solvers.protocol import Solver
from oxicuda_py.training.solvers.residual import ResidualSolver

_KINDS: tuple[type[Solver], ...] = (GramSolver, ResidualSolver)
SOLVERS = {kind.name: kind for kind in _KINDS}
