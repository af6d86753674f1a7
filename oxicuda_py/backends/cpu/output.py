"""The sparse output of a batch of columns."""

import numpy as np

from oxicuda_py.backends.cpu.greedy import Candidates
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Solution
from oxicuda_py.native.jit import routine
from oxicuda_py.sparse.rows import Indices, Rows


def allocate_solution(problem: Problem, columns: Indices) -> Solution:
    """Room for every weight that the columns can have, and one for a writer that stores ahead."""
    weights = Rows.with_room(len(columns), int(problem.candidate_bounds[columns].sum()) + 1)
    return Solution(weights, np.zeros(len(columns), np.int64), np.zeros(len(columns), np.float32))


def trimmed(solution: Solution) -> Solution:
    return solution._replace(weights=solution.weights.trimmed())


@routine
def append_support(weights: Rows, row: int, candidates: Candidates, n_support: int) -> None:
    first = weights.indptr[row]
    for k in range(n_support):
        weights.indices[first + k] = candidates.items[candidates.support[k]]
        weights.values[first + k] = candidates.weights[candidates.support[k]]
    weights.indptr[row + 1] = first + n_support
