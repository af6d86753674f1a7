"""What only a backend with a device does: it works on data that is there, and leaves it there."""

from typing import Any, Protocol, cast

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import ON_HOST, RowAlgebra
from oxicuda_py.sparse.rows import Rows


class DeviceBackend(Backend, Protocol):
    """This is called inside `with row_algebra.active()`, with arrays of the device."""

    def read_matrix(self, matrix: Any, room: int) -> Rows | None:
        """X, from a CuPy matrix of a checked shape, in at most `room` bytes.

        None leaves it to the host, which also says what is wrong with a malformed one.
        """


def algebra_of(problem: Problem, backend: Backend) -> RowAlgebra:
    """That of the place where the problem is."""
    return ON_HOST if problem.on_host else backend.row_algebra


def with_device(backend: Backend) -> DeviceBackend | None:
    return None if backend.on_host else cast(DeviceBackend, backend)
