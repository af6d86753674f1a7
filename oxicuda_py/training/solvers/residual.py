"""The `residual` solver: sweeps that keep Xw, with rows of G for the best-sellers alone."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import TILE, Backend, Footprint, Prepared
from oxicuda_py.sparse.rows import Doubles, Indices
from oxicuda_py.training.solvers.bands import Bands, seconds_for
from oxicuda_py.training.solvers.tiles import tiled_order

HEAD_SIZES = (0, 16, 64, 256, 1024, 2048, 4096)
# A head takes memory, so it must save at least this share of the time.
LEAST_SAVING = 0.1
# An entry of binary data costs less where a tile's Xw stays in a core's own cache.
CACHED_USERS, CACHED_COST = 8192, 0.55


class ResidualWork(NamedTuple):
    """Counts of operations, or the nanoseconds that one of each takes."""

    screening: float  # products of two entries of X
    candidates: float
    user_entries: float  # in the candidates' lists of users
    head_entries: float  # between the tail's candidates and the head
    linked_entries: float  # those of them whose head item is a candidate too
    head_pairs: float


HOST_COSTS = ResidualWork(2, 170, 36, 8, 47, 10)  # for one thread, fitted to whole fits
DEVICE_COSTS = ResidualWork(0.02, 3, 0.15, 0.05, 0.05, 0.02)  # from a GPU's bandwidth; not measured


@dataclass(frozen=True)
class ResidualSolver:
    name: ClassVar[str] = "residual"
    lighter_choice: ClassVar[str | None] = None

    seconds: float
    n_head: int
    head_entries: int  # a bound on the entries of `HeadRows.with_tail`
    tiled: bool = True  # whether the backend solves the columns of a tile together
    crowded: bool = False  # whether one common user makes a candidate, so that tiles matter most

    @classmethod
    def sized_for(cls, bands: Bands, on_host: bool) -> Self:
        # Only on the host do the columns of a tile share one pass over their candidates.
        costs, tile = (HOST_COSTS, TILE) if on_host else (DEVICE_COSTS, 1)
        by_head = {
            n_head: seconds_for(_residual_work(bands, n_head, tile), costs)
            for n_head in HEAD_SIZES
            if n_head < bands.problem.n_items
        }
        n_head = min(by_head, key=by_head.__getitem__)
        if by_head[n_head] > (1 - LEAST_SAVING) * by_head[0]:
            n_head = 0
        head_entries = n_head and bands.algebra.head_entry_bound(bands.problem, n_head)
        return cls(by_head[n_head], n_head, head_entries, on_host, bands.sparsity < 1)

    @property
    def description(self) -> str:
        return self.name + bool(self.n_head) * f", with Gram rows for {self.n_head:,} best-sellers"

    @property
    def precomputed_bytes(self) -> int:
        # While the rows are built they are held twice, but no worker has its own copy yet.
        return 4 * self.n_head**2 + 8 * self.head_entries

    def footprint(self, backend: Backend, problem: Problem) -> Footprint:
        sizes = {"n_head": self.n_head, "head_entries": self.head_entries}
        return backend.footprint(self.name, problem, **sizes)

    def prepare(self, backend: Backend, problem: Problem, n_workers: int) -> Prepared:
        algebra = backend.row_algebra
        with algebra.active():
            problem = problem.moved_to(algebra)
            head = HeadRows(*algebra.head_rows(problem, self.n_head))
        return backend.prepare(self.name, problem, n_workers, head=head)

    def column_order(self, problem: Problem) -> Indices:
        if not self.tiled:
            return np.arange(problem.n_items, dtype=np.int32)
        return tiled_order(problem, in_stages=self.crowded)


def _residual_work(bands: Bands, n_head: int, tile: int) -> ResidualWork:
    in_head = bands.starts < n_head
    candidates: Doubles = (1 - (1 - bands.chances) ** tile) * bands.sizes
    heads, tails = candidates * in_head, candidates * ~in_head
    tiles = bands.sizes / tile
    problem, in_lanes = bands.problem, bands.problem.flat and tile > 1
    screening = np.minimum(problem.reach, problem.n_entries // tile) if in_lanes else problem.reach
    is_cached = in_lanes and problem.n_users <= CACHED_USERS
    return ResidualWork(
        float(screening.sum()),
        float(tiles @ candidates.sum(axis=1)),
        float(tiles @ tails @ bands.users) * (CACHED_COST if is_cached else 1),
        float(tiles @ tails @ bands.meet @ (bands.sizes * in_head)),
        float(tiles @ (tails @ bands.meet * heads).sum(axis=1)),
        float(tiles @ heads.sum(axis=1) ** 2),
    )
