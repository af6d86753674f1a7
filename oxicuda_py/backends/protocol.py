"""What a backend does. Everything that reaches one has been checked already."""

from dataclasses import dataclass
from typing import Any, Protocol

import scipy.sparse as sp

from oxicuda_py.backends.algebra import Algebra
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.profiles import Profile
from oxicuda_py.backends.row_algebra import RowAlgebra
from oxicuda_py.native.structures import ACCEPT as ACCEPT
from oxicuda_py.native.structures import AIM as AIM
from oxicuda_py.native.structures import MAX_SWEEPS as MAX_SWEEPS
from oxicuda_py.native.structures import TILE as TILE
from oxicuda_py.native.structures import Settings, Solution
from oxicuda_py.sparse.rows import Floats, Indices, Rows


@dataclass(frozen=True)
class Footprint:
    """A solver's memory on the backend. A worker is a CPU thread or a GPU's thread block."""

    shared: int
    per_worker: int
    max_workers: int  # more would not be faster


class Solver(Protocol):
    """A solver's loops, with X and what they precompute, kept on the backend.

    As many threads as it has workers may call it at once, unless they share a batch.
    """

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        """Solve these columns of W.

        `start` and `allowed` have a row per column, with indices in any order: the weights to
        begin from, and the only items that may have a weight. A start weight on an item that
        cannot have one is ignored. The result has the same bits for any number of workers and any
        batch that keeps the tiles whole. Beyond its footprint, a call may take 8 bytes for each
        of its columns' `Problem.candidate_bounds`, and 8 for each weight that it returns.
        """


class Ranker(Protocol):
    """A model's weights, kept on the device. Several threads may call it."""

    def top_k(
        self, histories: Rows, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        """The best k items for each history, by descending score and then ascending index.

        A score is the float32 sum of history value × weight, in the order of the history and
        with each product rounded, so it has the bits of SciPy's `histories @ W`. `hidden` has a
        row per history, of items to leave out. `pool` lists the eligible items in ascending
        order, or is None for all. Zero and negative scores rank too. 1 ≤ k ≤ n_items, and short
        rows are padded with −1 and −inf.
        """


class Backend(Protocol):
    name: str
    n_threads: int  # for the work on the host
    profile: Profile
    on_host: bool  # whether its memory is the host's

    @property
    def algebra(self) -> Algebra: ...

    @property
    def row_algebra(self) -> RowAlgebra: ...

    def free_memory(self) -> int: ...

    def footprint(self, solver: str, problem: Problem, **sizes: int) -> Footprint:
        """What `prepare` will take, given its options and the sizes of what it precomputes."""

    def prepare(self, solver: str, problem: Problem, n_workers: int, **options: Any) -> Solver:
        """The loops of a solver in its profile, for a problem that may still be on the host.

        The residual solver takes `n_head`. The gram solver takes `previous`: its loops for a
        problem with the same X, whose G it uses in place of building one.
        """

    def strongest_gram_rows(self, problem: Problem, k: int, floor: float) -> Rows:
        """The k largest entries above `floor` of each row of G, less its diagonal, for X ≥ 0.

        An entry is the exact sum rounded to float32, and of equal ones the lowest indices are kept.
        The rows have ascending indices, and are on the backend. G is never held whole.
        """

    def gram(self, problem: Problem) -> Any:
        """XᵀX as a whole, C-contiguous float32 array of `algebra.xp`, which the caller owns."""

    def gram_bytes(self, problem: Problem) -> int:
        """The most memory that `gram` takes."""

    def ranker(self, weights: sp.csr_array | Floats) -> Ranker:
        """From sparse weights with ascending indices, or dense C-contiguous ones."""
