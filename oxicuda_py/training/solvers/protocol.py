"""What the planner and a fit ask of a solver."""

from typing import ClassVar, Protocol, Self

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend, Footprint, Prepared
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.training.solvers.bands import Bands


class Solver(Protocol):
    """A solver, sized for one problem. Its loops are in the backends, under its name."""

    name: ClassVar[str]
    lighter_choice: ClassVar[str | None]  # what to tell a user who asked for it and lacks memory

    @classmethod
    def sized_for(cls, bands: Bands, on_host: bool) -> Self:
        """Whatever changes the bits of a result must depend on neither threads nor memory."""

    @property
    def seconds(self) -> float:
        """On one thread or device. Only good enough to choose a solver and to size batches."""

    @property
    def description(self) -> str: ...

    @property
    def precomputed_bytes(self) -> int:
        """The most that it takes beside the footprint, if the backend is the host."""

    def footprint(self, backend: Backend, problem: Problem) -> Footprint: ...

    def prepare(self, backend: Backend, problem: Problem, n_workers: int) -> Prepared: ...

    def column_order(self, problem: Problem) -> Indices:
        """Roughly heaviest first."""
