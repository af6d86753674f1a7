"""Penalties on the scale of G = XᵀX, which suit binary values, ratings and counts alike."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.row_algebra import RowAlgebra
from oxicuda_py.checks import PENALTY_RANGE
from oxicuda_py.parameters import declarations

# On validation data from five public logs, twice the diagonal ranked better than the diagonal.
_L1_PER_UNIT, _L2_PER_DIAGONAL = 0.01, 2


class GramScales(NamedTuple):
    """Geometric means over the entries of X, which ignore a few huge counts."""

    diagonal: float  # of G, for a typical entry's item
    unit: float  # a typical product of two values

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "GramScales":
        norms = np.bincount(matrix.indices, np.square(matrix.data, dtype=np.float64))
        return cls._of(norms, np.bincount(matrix.indices), np.log(np.abs(matrix.data)))

    @classmethod
    def of_problem(cls, problem: Problem, algebra: RowAlgebra) -> "GramScales":
        """X may be on a device, and its users must not be weighted yet."""
        with algebra.active():
            values, xp = problem.by_item.values, algebra.xp
            logs = np.zeros(1) if problem.binary else xp.log(xp.abs(values))
            return cls._of(algebra.to_host(problem.norms), problem.item_lengths, logs)

    @classmethod
    def _of(cls, norms: Any, lengths: Any, logs: Any) -> "GramScales":
        if not (used := norms > 0).any():
            return cls(1.0, 1.0)
        diagonal = np.exp(np.average(np.log(norms[used]), weights=lengths[used]))
        return cls(
            float(diagonal), float(np.exp(2 * float(logs.sum(dtype=np.float64)) / len(logs)))
        )


def with_penalties(parameters: Any, problem: Problem, algebra: RowAlgebra) -> Any:
    """The parameters, in which each penalty that was not given comes from the data."""
    if not (open_penalties := [n for n, v in penalties_of(parameters).items() if v is None]):
        return parameters
    diagonal, unit = GramScales.of_problem(problem, algebra)
    derived = {"lambda_l1": _L1_PER_UNIT * unit, "lambda_l2": _L2_PER_DIAGONAL * diagonal}
    return replace(parameters, **{name: rounded_penalty(derived[name]) for name in open_penalties})


def penalties_of(parameters: Any) -> dict[str, Any]:
    declared = declarations(parameters).items()
    return {name: getattr(parameters, name) for name, each in declared if each.is_penalty}


def rounded_penalty(penalty: float) -> float:
    """To two digits, on which every backend's sums agree."""
    smallest, largest = PENALTY_RANGE
    return min(max(float(f"{penalty:.2g}"), smallest), largest)
