"""What only a backend with a device does: it works on data that is there, and leaves it there."""

from typing import Any, NamedTuple, Protocol, cast

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import ON_HOST, RowAlgebra
from oxicuda_py.sparse.rows import Rows

N_USER_METRICS = 6


class Answers(NamedTuple):
    """What each user's list is held to."""

    relevant: Rows  # ascending, with no values
    n_relevant: Array
    most_hits: Array
    ideal_dcg: Array


class DeviceRanker(Protocol):
    def rank(
        self, histories: Rows, hidden: Rows, pool: Array | None, k: int
    ) -> tuple[Array, Array]:
        """As `Ranker.top_k`."""


class Lists(Protocol):
    """Work on the results of `DeviceRanker.rank`, for at least one user."""

    def fill(
        self,
        lists: Array,
        scores: Array,
        histories: Rows,
        hidden: Rows,
        order: Array,
        longest: int | None,
    ) -> None:
        """Give the places with no positive score to the first items of `order` that may go there.

        Given `longest`, a history that is longer, or has a negative value, keeps its list as it is.
        """

    def measure(
        self, lists: Array, answers: Answers, discounts: Array, k: int, times_listed: Array
    ) -> Array:
        """A row for each metric of a user. It adds the lists' items to `times_listed`."""


class DeviceBackend(Backend, Protocol):
    """These are called inside `with row_algebra.active()`, with arrays of the device."""

    @property
    def lists(self) -> Lists: ...

    def device_ranker(self, weights: Rows | Array) -> DeviceRanker: ...

    def read_matrix(self, matrix: Any, room: int) -> Rows | None:
        """X, from a CuPy matrix of a checked shape, in at most `room` bytes.

        None leaves it to the host, which also says what is wrong with a malformed one.
        """


def algebra_of(problem: Problem, backend: Backend) -> RowAlgebra:
    """That of the place where the problem is."""
    return ON_HOST if problem.on_host else backend.row_algebra


def with_device(backend: Backend) -> DeviceBackend | None:
    return None if backend.on_host else cast(DeviceBackend, backend)
