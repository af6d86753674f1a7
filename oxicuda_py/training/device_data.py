"""Training data that is on a GPU already, and is fitted without a copy on the host."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import ON_HOST
from oxicuda_py.backends.selection import backend_for
from oxicuda_py.data.matrices import check_shape, is_cupys
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.host.memory import memory_budget
from oxicuda_py.parameters import EaseParameters, SharedParameters, memory_bytes
from oxicuda_py.sparse.rows import Offsets, Rows
from oxicuda_py.training.penalties import with_penalties


class DeviceData:
    """As `Interactions` are for a matrix on the host: it has the ids 0…n−1, and no times."""

    rule = ValueRule()

    def __init__(self, backend: Backend, rows: Rows, n_items: int) -> None:
        self.backend, self._rows = backend, [rows]
        self.item_ids = np.arange(n_items, dtype=np.int64)

    @classmethod
    def of(cls, source: Any, parameters: SharedParameters) -> "DeviceData | None":
        """None for whatever has to go by the host, such as data that will be refused."""
        if not is_cupys(source) or len(source.shape) != 2 or parameters.half_life is not None:
            return None
        check_shape(*source.shape)
        backend = backend_for(parameters)
        if not hasattr(backend, "read_matrix"):
            return None
        room = memory_budget(backend.free_memory(), memory_bytes(parameters))
        with backend.row_algebra.active():
            rows = backend.read_matrix(source, room)
        return None if rows is None else cls(backend, rows, source.shape[1])

    def take_rows(self) -> Rows:
        """It keeps no copy, so that the memory is free once X is arranged."""
        return self._rows.pop()


def weighted_problem(
    X: sp.csr_array | DeviceData, parameters: EaseParameters
) -> tuple[Backend, Problem, Offsets, EaseParameters]:
    """For EASE: the backend, weighted X, the items' popularity, and parameters with λ₂."""
    if isinstance(X, DeviceData):
        backend, rows = X.backend, X.take_rows()
        with (algebra := backend.row_algebra).active():
            problem = Problem.of_rows(rows, algebra.transpose(rows, len(X.item_ids)), algebra)
    else:
        backend, problem, algebra = backend_for(parameters), Problem.of(X), ON_HOST
    parameters = with_penalties(parameters, problem, algebra)
    with algebra.active():
        beta, gamma = parameters.user_normalization, parameters.item_normalization
        problem = problem.normalized(beta, gamma, algebra)
        problem.require_penalty_in_range(parameters.lambda_l2)
        return backend, problem, problem.popularity(algebra), parameters
