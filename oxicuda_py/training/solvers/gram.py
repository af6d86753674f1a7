"""The `gram` solver: greedy descent on a dense G."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend, Footprint, Prepared
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.training.solvers.bands import Bands, seconds_for


class GramWork(NamedTuple):
    """Counts of operations, or the nanoseconds that one of each takes."""

    matrix_entries: float
    weights: float
    row_entries: float  # in the rows of G of all weights


HOST_COSTS = GramWork(9, 220, 0.77)  # for one thread, fitted to fits on real and generated data
DEVICE_COSTS = GramWork(0.01, 5, 0.01)  # from a GPU's bandwidth and the bytes moved; not measured


@dataclass(frozen=True)
class GramSolver:
    name: ClassVar[str] = "gram"
    lighter_choice: ClassVar[str | None] = (
        "Use the solver 'residual' or 'auto', which needs no Gram matrix."
    )
    description: ClassVar[str] = name
    precomputed_bytes: ClassVar[int] = 0

    seconds: float

    @classmethod
    def sized_for(cls, bands: Bands, on_host: bool) -> Self:
        return cls(seconds_for(_gram_work(bands), HOST_COSTS if on_host else DEVICE_COSTS))

    def footprint(self, backend: Backend, problem: Problem) -> Footprint:
        return backend.footprint(self.name, problem)

    def prepare(self, backend: Backend, problem: Problem, n_workers: int) -> Prepared:
        return backend.prepare(self.name, problem, n_workers)

    def column_order(self, problem: Problem) -> Indices:
        return np.arange(problem.n_items, dtype=np.int32)


def _gram_work(bands: Bands) -> GramWork:
    candidates = bands.chances @ bands.sizes
    # A rule of thumb: the support grows with the root of the candidates, and with λ₂ over λ₁.
    growth = (2 + 8 * np.sqrt(bands.shrinkage)) / np.sqrt(1 + bands.sparsity)
    support = np.minimum(candidates, np.sqrt(candidates) * growth)
    weights = float(support @ bands.sizes)
    return GramWork(float(bands.problem.n_items) ** 2, weights, weights * bands.problem.n_items)
