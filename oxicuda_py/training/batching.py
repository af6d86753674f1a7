"""The order in which the columns are solved, and the batches that are cut from it."""

from itertools import pairwise

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.native.residual.order import grow_tiles
from oxicuda_py.sparse.rows import Doubles, Indices, offsets_of
from oxicuda_py.training.solvers import IN_STAGES

# A batch should be long beside its overhead, and yet short enough for progress and Ctrl-C.
WORK_PER_OVERHEAD = 100
# With fewer, the last batch would leave the other workers idle for long.
LEAST_BATCHES_PER_WORKER = 16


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
