"""For each solver, the function that estimates its work. Its loops are in the backends."""

from oxicuda_py.training.solvers import gram, residual

SOLVERS = {"gram": gram.estimate, "residual": residual.estimate}
