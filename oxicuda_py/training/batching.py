"""The batches that are cut from an order of the columns."""

from itertools import pairwise

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.sparse.rows import Doubles, Indices, offsets_of


def column_shares(problem: Problem) -> Doubles:
    """Each column's estimated share of the work: part by its reach, and part the same for all."""
    return 0.7 * (problem.reach + 1) / (problem.reach + 1).sum() + 0.3 / problem.n_items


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
