"""The metrics of ranked lists. docs/evaluation.md has the formulas."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.sparse.keys import among, pair_keys
from oxicuda_py.sparse.rows import Indices, Offsets

METRICS = ("recall", "ndcg", "precision", "map", "mrr", "hit_rate", "coverage")


def measure(blocks: Iterable[Indices], held_out: HeldOut, k: int) -> dict[str, float]:
    """`blocks` have a list for each user of `held_out` in turn, padded with −1."""
    totals = np.zeros(len(METRICS) - 1)
    recommended = np.zeros(held_out.relevant.shape[1], bool)
    first = 0
    for lists in blocks:
        users = slice(first, first + len(lists))
        totals += _sums(_hits(lists, held_out.relevant[users]), held_out.n_relevant[users], int(k))
        recommended[lists[lists >= 0]] = True
        first = users.stop
    values = [*(totals / first), recommended.mean()]
    return {name: float(value) for name, value in zip(METRICS, values, strict=True)}


def _hits(lists: Indices, relevant: sp.csr_array) -> NDArray[np.bool_]:
    n_users, n_items = relevant.shape
    pairs = np.arange(n_users, dtype=np.int64)[:, np.newaxis] * n_items + lists
    return among(pairs, pair_keys(relevant, n_items)) & (lists >= 0)


def _sums(hits: NDArray[np.bool_], n_relevant: Offsets, k: int) -> list[float]:
    """Each metric but coverage, in the order of METRICS, summed over these users."""
    users, places = np.nonzero(hits)
    ranks = places + 1
    hits_so_far = np.cumsum(hits, axis=1, dtype=np.int32)[hits]
    most_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(most_hits.max()) + 2))[most_hits - 1]
    first_ranks = ranks[hits_so_far == 1]
    return [
        np.sum(1 / n_relevant[users]),
        np.sum(1 / np.log2(ranks + 1) / ideal_dcg[users]),
        len(ranks) / k,
        np.sum(hits_so_far / ranks / most_hits[users]),
        np.sum(1 / first_ranks),
        len(first_ranks),
    ]
