"""Estimates of each solver's work. Its loops are in the backends.

Items are treated as independent, so that an entry of G is a Poisson count whose mean follows from
the two items' reach. That misses clusters of taste, and is typically right to a factor of two.
Items are taken in bands of similar popularity, so the estimates cost next to nothing. A linear
term lists the candidates itself, so they are counted in a sample of it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from oxicuda_py.backends.protocol import TILE
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Doubles, Rows, offsets_of
from oxicuda_py.training.arrangement import Arrangement

VALUES_SAMPLED = 4096
TERM_ENTRIES_SAMPLED = 2**15
OVERHEAD_SECONDS = 0.001
HEAD_SIZES = (0, 16, 64, 256, 1024, 2048, 4096)
# A head takes memory, so it must save at least this share of the time.
LEAST_SAVING = 0.1
# An entry of binary data costs less where a tile's Xw stays in a core's own cache.
CACHED_USERS, CACHED_COST = 8192, 0.55
# The sizes to which a tile grows, each time by the users of all that it holds so far. In stages
# its columns have a tenth fewer candidates between them, and take four times as long to group.
AT_ONCE, IN_STAGES = (TILE,), (TILE // 8, TILE // 4, TILE // 2, TILE)


@dataclass(frozen=True)
class Estimate:
    """A solver, sized for one problem. Neither threads nor memory may change it."""

    seconds: float  # on one thread or device, and only good enough to choose and to size batches
    options: dict[str, int] = field(default_factory=dict)  # for `Backend.prepare` and `footprint`
    sizes: dict[str, int] = field(default_factory=dict)  # for `footprint` alone
    detail: str = ""  # for the plan's description
    holds_gram: bool = False
    tile_stages: tuple[int, ...] = ()  # if columns that share candidates should be put in tiles


def _seconds_for(counts: tuple[float, ...], nanoseconds: tuple[float, ...]) -> float:
    return OVERHEAD_SECONDS + 1e-9 * float(np.dot(counts, nanoseconds))


class Bands:
    """Runs of items that start at powers of √2. In a matrix of bands, a row is a column of W."""

    def __init__(self, arrangement: Arrangement, parameters: SlimParameters) -> None:
        problem, algebra = arrangement.problem, arrangement.algebra
        n_items, lengths = problem.n_items, problem.item_lengths
        starts = np.unique([0, *(2 ** (np.arange(64) / 2)).astype(np.int64)])
        self.starts = starts = starts[starts < n_items]
        self.sizes = sizes = np.diff(starts, append=n_items).astype(np.float64)
        self.problem, self.algebra = problem, algebra
        self.users = np.add.reduceat(lengths, starts, dtype=np.int64) / sizes
        reach = np.add.reduceat(problem.reach - lengths, starts) / sizes
        common_users = np.outer(reach, reach) / max(float(reach @ sizes), 1)
        self.meet = -np.expm1(-common_users)

        with algebra.active():
            sample = problem.by_item.values[:: 1 + problem.n_entries // VALUES_SAMPLED]
            values = algebra.to_host(sample).astype(np.float64)
        product = max(float(np.mean(values**2)), 1e-300) if len(values) else 1.0
        users_needed = 1 + int(min(parameters.lambda_l1 / product, problem.n_users))
        chances = gammainc(users_needed, common_users)  # that a Poisson count is at least that
        if not problem.nonnegative:
            chances[:] = 1
        if problem.linear_term is not None:
            chances = self._shares_listed(problem.linear_term, parameters.lambda_l1)
        most = min(parameters.max_neighbors or n_items, n_items)
        self.chances = chances * (most / np.maximum(chances @ sizes, most))[:, np.newaxis]
        typical_users = float(self.users**2 @ sizes) / max(problem.n_entries, 1)
        self.sparsity = parameters.lambda_l1 / product
        self.shrinkage = parameters.lambda_l2 / product / max(typical_users, 1)

    def _shares_listed(self, term: Rows, lambda_l1: float) -> Doubles:
        """For each pair of bands, the share of its pairs of items that are above λ₁ in the term."""
        step, n_bands = 1 + len(term.indices) // TERM_ENTRIES_SAMPLED, len(self.starts)
        with self.algebra.active():
            items, values = (self.algebra.to_host(array[::step]) for array in term[1:])
        band_ends = offsets_of(np.add.reduceat(self.problem.candidate_bounds, self.starts))[1:]
        of_column = np.searchsorted(band_ends, step * np.arange(len(items)), side="right")
        of_item = np.searchsorted(self.starts, items, side="right") - 1
        counts = np.bincount(n_bands * of_column + of_item, values > lambda_l1, n_bands**2)
        return np.minimum(step * counts.reshape(n_bands, -1) / np.outer(self.sizes, self.sizes), 1)


def _gram(bands: Bands, costs: tuple[float, ...], tile: int) -> Estimate:
    """Greedy descent on a dense G. It pays for G's entries, the weights, and their rows of G."""
    n_items, candidates = float(bands.problem.n_items), bands.chances @ bands.sizes
    # A rule of thumb: the support grows with the root of the candidates, and with λ₂ over λ₁.
    growth = (2 + 8 * np.sqrt(bands.shrinkage)) / np.sqrt(1 + bands.sparsity)
    if bands.problem.linear_term is not None:  # It lists the pairs that are likely to have weights.
        growth *= 2
    weights = float(np.minimum(candidates, np.sqrt(candidates) * growth) @ bands.sizes)
    return Estimate(_seconds_for((n_items**2, weights, weights * n_items), costs), holds_gram=True)


class ResidualWork(NamedTuple):
    """Counts of operations, in the order of their costs."""

    screening: float  # products of two entries of X
    candidates: float
    user_entries: float  # in the candidates' lists of users
    head_entries: float  # between the tail's candidates and the head
    linked_entries: float  # those of them whose head item is a candidate too
    head_pairs: float


def _residual(bands: Bands, costs: tuple[float, ...], tile: int) -> Estimate:
    """Sweeps that keep Xw, with rows of G for best-sellers alone."""
    n_head = best_head(bands, costs, tile)
    # Tiles matter most where one common user is enough to make a candidate.
    stages = IN_STAGES if bands.sparsity < 1 else AT_ONCE
    return Estimate(
        _seconds_for(_work(bands, n_head, tile), costs),
        options={"n_head": n_head},
        sizes={"head_entries": bands.problem.head_entry_bound(n_head, bands.algebra)},
        detail=f", with Gram rows for {n_head:,} best-sellers" if n_head else "",
        tile_stages=stages if tile > 1 else (),
    )


def best_head(bands: Bands, costs: tuple[float, ...], tile: int) -> int:
    sizes = [size for size in HEAD_SIZES if size < bands.problem.n_items]
    seconds = {size: _seconds_for(_work(bands, size, tile), costs) for size in sizes}
    fastest = min(seconds, key=seconds.__getitem__)
    return fastest if seconds[fastest] <= (1 - LEAST_SAVING) * seconds[0] else 0


def _work(bands: Bands, n_head: int, tile: int) -> ResidualWork:
    in_head = bands.starts < n_head
    candidates: Doubles = (1 - (1 - bands.chances) ** tile) * bands.sizes
    heads, tails = candidates * in_head, candidates * ~in_head
    tiles = bands.sizes / tile
    problem, in_lanes = bands.problem, bands.problem.flat and tile > 1
    screening = np.minimum(problem.reach, problem.n_entries // tile) if in_lanes else problem.reach
    if problem.linear_term is not None:  # Nothing is screened, but the head has to be built.
        screening = problem.reach[:n_head]
    is_cached = in_lanes and problem.n_users <= CACHED_USERS
    return ResidualWork(
        float(screening.sum()),
        float(tiles @ candidates.sum(axis=1)),
        float(tiles @ tails @ bands.users) * (CACHED_COST if is_cached else 1),
        float(tiles @ tails @ bands.meet @ (bands.sizes * in_head)),
        float(tiles @ (tails @ bands.meet * heads).sum(axis=1)),
        float(tiles @ heads.sum(axis=1) ** 2),
    )


SOLVERS = {"gram": _gram, "residual": _residual}
