"""How columns are handed out: their order, their batches and the weights that they start from."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.native.residual.order import grow_tiles
from oxicuda_py.sparse.rows import Doubles, Indices, Rows, offsets_of
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.solvers import IN_STAGES

# A batch should be long beside its overhead, and yet short enough for progress and Ctrl-C.
WORK_PER_OVERHEAD = 100
# With fewer, the last batch would leave the other workers idle for long.
LEAST_BATCHES_PER_WORKER = 16
# How far a start may exceed the bound that every solution meets.
LARGEST_START = 4

# From a batch of columns to the weights that they start from, both by rank.
StartRows = Callable[[Indices], Rows | None]


def column_order(problem: Problem, tile_stages: tuple[int, ...]) -> Indices:
    """Heaviest first. With stages only roughly so, since each tile's should share candidates."""
    keys, term = np.arange(problem.n_items, dtype=np.int32), problem.linear_term
    if not tile_stages:
        return keys
    if term is None:
        return grow_tiles(problem.by_user, problem.by_item, np.array(tile_stages))
    # A column's most popular candidate costs it most, so those with the same one go together.
    filled = np.flatnonzero(term.lengths)
    keys[filled] = np.minimum(filled, term.indices[term.indptr[filled]])
    return np.argsort(keys, kind="stable").astype(np.int32)


def sample_of_columns(problem: Problem, share: float, tile: int) -> Indices:
    """Whole tiles at even steps through the order, so items of every popularity are among them."""
    order = column_order(problem, IN_STAGES if tile > 1 else ())
    tiles = np.arange(problem.n_items) // tile
    return order[np.floor(tiles * share + 0.5) < np.floor((tiles + 1) * share + 0.5)]


def column_shares(problem: Problem) -> Doubles:
    """Each column's estimated share of the work: part by its size, and part the same for all."""
    sizes = 1 + (problem.reach if problem.linear_term is None else problem.candidate_bounds)
    return 0.7 * sizes / sizes.sum() + 0.3 / problem.n_items


def batch_share(seconds: float, overhead: float, parallelism: int) -> float:
    """The share of a fit of so many seconds that a batch should have."""
    share = WORK_PER_OVERHEAD * overhead / seconds
    return min(share, 1 / (LEAST_BATCHES_PER_WORKER * parallelism)) if parallelism > 1 else share


def cut_batches(
    problem: Problem, order: Indices, largest_share: float, most_entries: int
) -> list[Indices]:
    """Runs of whole tiles, each within a share of the work and a bound on its weights."""
    tiles = np.arange(0, len(order), TILE)
    if not len(tiles):
        return []
    shares = np.cumsum([0, *np.add.reduceat(column_shares(problem)[order], tiles)])
    entries = offsets_of(np.add.reduceat(problem.candidate_bounds[order], tiles))
    cuts = [0]
    while (first := cuts[-1]) < len(tiles):
        by_share = np.searchsorted(shares, shares[first] + largest_share, side="right")
        by_entries = np.searchsorted(entries, entries[first] + most_entries, side="right")
        cuts.append(max(first + 1, int(min(by_share, by_entries)) - 1))
    return [order[first * TILE : last * TILE] for first, last in pairwise(cuts)]


class Start(NamedTuple):
    """Weights in the caller's numbering of the items, on the host or on a device."""

    algebra: RowAlgebra
    by_column: Rows

    @classmethod
    def of(cls, weights: sp.csr_array, n_threads: int | None) -> "Start":
        if weights.data.min(initial=1) <= 0:
            weights = weights.maximum(0)
        algebra = HostRows(n_threads or default_thread_count())
        return cls(algebra, algebra.transpose(Rows.of(weights), weights.shape[1]))

    def downloaded(self) -> Rows:
        with self.algebra.active():
            return self.algebra.download(self.by_column)


def reindexed(weights: sp.csr_array, old_positions: np.ndarray) -> sp.csr_array:
    """W for another list of items, each given by its old position, or −1 if it is new."""
    known = np.flatnonzero(old_positions >= 0)
    if not len(known):
        raise InvalidConfig(
            f"{argument('init')} has no item id in common with the data. Give a model of the same "
            "catalogue, or none."
        )
    ones = np.ones(len(known), np.float32)
    pick = sp.csr_array(
        (ones, (known, old_positions[known])), (len(old_positions), weights.shape[0])
    )
    return pick @ weights @ pick.T


def start_rows(start: Start | None, arrangement: Arrangement, lambda_l2: float) -> StartRows:
    """A column starts from zero if its weights are far too large, as for another scale of X.

    Undoing them would leave their rounding errors in the solvers' float32 sums.
    """
    if start is None:
        return lambda columns: None
    algebra, original = start.algebra, arrangement.original
    curvatures, bounds = _solution_bounds(arrangement, lambda_l2)
    with algebra.active():
        rank, curvatures = map(algebra.to_device, (arrangement.rank, curvatures))

    def rows_of(columns: Indices) -> Rows:
        with algebra.active():
            rows = algebra.take(start.by_column, algebra.to_device(original[columns]))
            algebra.renumber(rows, rank)
            sizes = algebra.to_host(algebra.weighted_squares(rows, curvatures))
            if (is_usable := sizes <= LARGEST_START * bounds[columns]).all():
                return rows
            usable = algebra.to_device(np.flatnonzero(is_usable).astype(np.int32))
            return algebra.join([(usable, algebra.take(rows, usable))], len(columns))

    return rows_of


def _solution_bounds(arrangement: Arrangement, lambda_l2: float) -> tuple[Doubles, Doubles]:
    """Each item's a, and each column's bound on Σ aᵢwᵢ², on the host.

    A solution has ‖Xw‖² + λ₂wᵀSw ≤ G_jj, and for X ≥ 0 also ‖Xw‖² ≥ Σ G_ii wᵢ². With a given linear
    term, Σ aᵢwᵢ² ≤ bᵀw, which by Cauchy and Schwarz makes it at most Σ bᵢ² / aᵢ.
    """
    problem, algebra = arrangement.problem, arrangement.algebra
    with algebra.active():
        curvatures = float(problem.nonnegative) * problem.norms + lambda_l2 * problem.ridge_scales
        term = problem.linear_term
        bounds = algebra.weighted_squares(term, 1 / curvatures) if term else problem.norms
        return algebra.to_host(curvatures), algebra.to_host(bounds)
