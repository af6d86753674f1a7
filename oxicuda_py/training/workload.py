"""Estimates of a fit's work, which choose the solver and the size of the head.

They treat items as independent, so that an entry of G is a Poisson count whose mean follows from
the two items' reach. That misses clusters of taste, and is typically right to a factor of two.
Items are taken in bands of similar popularity, so the estimates cost next to nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE, Solver
from oxicuda_py.host.jit import entry_point, index_at, row_length, span
from oxicuda_py.host.rows import Doubles, Rows
from oxicuda_py.training.request import Target

HEAD_SIZES = (0, 16, 64, 256, 1024, 2048, 4096)
# A head takes memory, so it must save at least this share of the time.
LEAST_SAVING = 0.1
VALUES_SAMPLED = 4096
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


class GramWork(NamedTuple):
    """Likewise."""

    matrix_entries: float
    weights: float
    row_entries: float  # in the rows of G of all weights


class Costs(NamedTuple):
    gram: GramWork
    residual: ResidualWork
    tile: int  # columns that share one pass over the union of their candidates


# For one thread, fitted to whole fits on real and generated data.
HOST_COSTS = Costs(GramWork(9, 220, 0.77), ResidualWork(2, 170, 36, 8, 47, 10), TILE)
# For a whole GPU, from its memory bandwidth and the bytes moved. Not measured.
DEVICE_COSTS = Costs(GramWork(0.01, 5, 0.01), ResidualWork(0.02, 3, 0.15, 0.05, 0.05, 0.02), 1)
OVERHEAD_SECONDS = 0.001


@dataclass(frozen=True)
class Workload:
    """`n_head` changes the bits of a result, so it depends on neither threads nor memory."""

    seconds: dict[Solver, float]
    n_head: int
    head_entries: int  # a bound on the entries of `HeadRows.with_tail`

    @classmethod
    def of(cls, problem: Problem, target: Target, on_host: bool) -> "Workload":
        bands, costs = _Bands(problem, target), HOST_COSTS if on_host else DEVICE_COSTS
        by_head = {
            n_head: _seconds(bands.residual_work(n_head, costs.tile), costs.residual)
            for n_head in HEAD_SIZES
            if n_head < problem.n_items
        }
        n_head = min(by_head, key=by_head.__getitem__)
        if by_head[n_head] > (1 - LEAST_SAVING) * by_head[0]:
            n_head = 0
        return cls(
            {"gram": _seconds(bands.gram_work(), costs.gram), "residual": by_head[n_head]},
            n_head,
            _head_entry_bound(problem.by_user, n_head) if n_head else 0,
        )


def _seconds(counts: tuple[float, ...], nanoseconds: tuple[float, ...]) -> float:
    return OVERHEAD_SECONDS + 1e-9 * float(np.dot(counts, nanoseconds))


class _Bands:
    """Runs of items that start at powers of √2. In a matrix of bands, a row is a column of W."""

    def __init__(self, problem: Problem, target: Target) -> None:
        n_items, by_item = problem.n_items, problem.by_item
        starts = np.unique([0, *(2 ** (np.arange(64) / 2)).astype(np.int64)])
        self._starts = starts = starts[starts < n_items]
        self._sizes = sizes = np.diff(starts, append=n_items).astype(np.float64)
        self._n_items, self._problem = n_items, problem
        self._users = np.add.reduceat(by_item.lengths, starts) / sizes
        reach = np.add.reduceat(problem.reach - by_item.lengths, starts) / sizes
        common_users = np.outer(reach, reach) / max(float(reach @ sizes), 1)
        self._meet = -np.expm1(-common_users)

        values = by_item.values[:: 1 + problem.n_entries // VALUES_SAMPLED].astype(np.float64)
        product = max(float(np.mean(values**2)), 1e-300) if len(values) else 1.0
        users_needed = 1 + int(min(target.lambda_l1 / product, problem.n_users))
        chances = gammainc(users_needed, common_users)  # that a Poisson count is at least that
        if not problem.nonnegative:
            chances[:] = 1
        most = min(target.max_neighbors or n_items, n_items)
        self._chances = chances * (most / np.maximum(chances @ sizes, most))[:, np.newaxis]
        typical_users = float(self._users**2 @ sizes) / max(problem.n_entries, 1)
        self._sparsity = target.lambda_l1 / product
        self._shrinkage = target.lambda_l2 / product / max(typical_users, 1)

    def gram_work(self) -> GramWork:
        candidates = self._chances @ self._sizes
        # A rule of thumb: the support grows with the root of the candidates, and with λ₂ over λ₁.
        growth = (2 + 8 * np.sqrt(self._shrinkage)) / np.sqrt(1 + self._sparsity)
        support = np.minimum(candidates, np.sqrt(candidates) * growth)
        weights = float(support @ self._sizes)
        return GramWork(float(self._n_items) ** 2, weights, weights * self._n_items)

    def residual_work(self, n_head: int, tile: int) -> ResidualWork:
        in_head = self._starts < n_head
        candidates: Doubles = (1 - (1 - self._chances) ** tile) * self._sizes
        heads, tails = candidates * in_head, candidates * ~in_head
        tiles = self._sizes / tile
        problem, in_lanes = self._problem, self._problem.binary and tile > 1
        screening = (
            np.minimum(problem.reach, problem.n_entries // tile) if in_lanes else problem.reach
        )
        is_cached = in_lanes and problem.n_users <= CACHED_USERS
        return ResidualWork(
            float(screening.sum()),
            float(tiles @ candidates.sum(axis=1)),
            float(tiles @ tails @ self._users) * (CACHED_COST if is_cached else 1),
            float(tiles @ tails @ self._meet @ (self._sizes * in_head)),
            float(tiles @ (tails @ self._meet * heads).sum(axis=1)),
            float(tiles @ heads.sum(axis=1) ** 2),
        )


@entry_point
def _head_entry_bound(by_user: Rows, n_head: int) -> int:
    """The sum over users of their head items × their tail items."""
    total = 0
    for user in range(len(by_user.indptr) - 1):
        n_heads = 0
        for entry in span(by_user, user):
            n_heads += index_at(by_user.indices, entry) < n_head
        total += n_heads * (row_length(by_user, user) - n_heads)
    return total
