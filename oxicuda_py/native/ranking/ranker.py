"""Scoring and top-k selection.

A history that reaches much of the catalogue is scored into a dense vector, which is then scanned.
Any other history keeps a list of the items that it touches, and visits only those. Where it holds
best-sellers, whose rows of W are long and mostly tiny, a bound skips the tiny part.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.host.threads import ScratchPool
from oxicuda_py.native.access import aligned_zeros, find_entry, index_at, padded, row_length, span
from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.native.products import LOOKUP_COST
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.ranking.heap import offer, reset, score_of, write_in_order
from oxicuda_py.native.rearrange import take_rows
from oxicuda_py.native.simd import LANES, lanes_above, load, lowest_bit, splat, store
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows, offsets_of

# Of a row of W longer than LONG_ROW, only the STRONG_ENTRIES largest weights are read first.
LONG_ROW = 1024
STRONG_ENTRIES = 128
# Covers the rounding of float32 sums, per term, in the comparison with a bound.
ROUNDING = 2.0**-22
HIDDEN = -np.inf


class SparseWeights(NamedTuple):
    whole: Rows
    strong: Rows  # empty but for the long rows
    weak_bound: Floats  # per row, no less than each weight that `strong` leaves out

    @classmethod
    def of(cls, weights: sp.csr_array) -> "SparseWeights":
        whole = Rows.of(weights)
        is_long = whole.lengths > LONG_ROW
        if whole.values.min(initial=0) < 0:
            is_long[:] = False
        long_rows = np.flatnonzero(is_long).astype(np.int32)
        strong = keep_largest(take_rows(whole, long_rows), STRONG_ENTRIES)
        weak_bound = np.zeros(whole.n_rows, np.float32)
        weak_bound[long_rows] = strong.values.reshape(-1, STRONG_ENTRIES).min(axis=1)
        return cls(whole, strong._replace(indptr=offsets_of(is_long * STRONG_ENTRIES)), weak_bound)


class Query(NamedTuple):
    histories: Rows
    hidden: Rows
    pooled: bool
    pool: Indices
    in_pool: NDArray[np.bool_]
    top_items: Indices  # the results, with a row for each history
    top_scores: Floats


class CpuRanker:
    def __init__(self, weights: sp.csr_array | Floats) -> None:
        self._n_items = n_items = weights.shape[0]
        self._weights = SparseWeights.of(weights) if sp.issparse(weights) else weights
        self._rank: Any = _rank_sparse if sp.issparse(weights) else _rank_dense
        # The scores are zero between users.
        self._scratch = ScratchPool(
            lambda: (aligned_zeros(padded(n_items)), np.zeros(n_items + 1, np.int32))
        )

    def top_k(
        self, histories: Rows, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        pooled = pool is not None
        pool = np.empty(0, np.int32) if pool is None else pool
        in_pool = np.zeros(pooled * self._n_items, np.bool_)
        in_pool[pool] = True
        shape = histories.n_rows, k
        results = np.empty(shape, np.int32), np.empty(shape, np.float32)
        query = Query(histories, hidden, pooled, pool, in_pool, *results)
        with self._scratch.borrow() as (scores, touched):
            self._rank(self._weights, query, scores, touched, np.empty(k, np.int64))
        return results


@entry_point
def _rank_dense(
    weights: Floats, query: Query, scores: Floats, touched: Indices, heap: Offsets
) -> None:
    for user in range(len(query.top_items)):
        for entry in span(query.histories, user):
            value, row = query.histories.values[entry], weights[query.histories.indices[entry]]
            for item in range(len(row)):
                scores[item] += value * row[item]
        _select_from_all(query, user, scores, len(weights), heap)
        write_in_order(heap, query.top_items[user], query.top_scores[user])


@entry_point
def _rank_sparse(
    weights: SparseWeights, query: Query, scores: Floats, touched: Indices, heap: Offsets
) -> None:
    n_items = len(weights.weak_bound)
    for user in range(len(query.top_items)):
        work, bounded_work = _estimate_work(weights, query.histories, user, len(heap))
        if 2 * bounded_work < min(work, n_items) and _select_by_bound(
            weights, query, user, work, scores, touched, heap
        ):
            pass
        elif work * LANES >= n_items:
            _score_all(weights.whole, query.histories, user, scores)
            _select_from_all(query, user, scores, n_items, heap)
        else:
            _select_from_touched(weights.whole, query, user, scores, touched, heap)
        write_in_order(heap, query.top_items[user], query.top_scores[user])


@routine
def _estimate_work(weights: SparseWeights, histories: Rows, user: int, k: int) -> tuple[int, int]:
    """The weights to read for a history: in full, and with the bound."""
    work = bounded_work = 0
    nonnegative = True
    for entry in span(histories, user):
        item = index_at(histories.indices, entry)
        length = row_length(weights.whole, item)
        work += length
        bounded_work += (row_length(weights.strong, item) or length) + k * LOOKUP_COST // 2
        nonnegative &= histories.values[entry] > 0
    return work, bounded_work if nonnegative else work


@routine
def _score_all(weights: Rows, histories: Rows, user: int, scores: Floats) -> None:
    for entry in span(histories, user):
        value = histories.values[entry]
        for weight in span(weights, histories.indices[entry]):
            scores[index_at(weights.indices, weight)] += value * weights.values[weight]


@routine
def _select_from_all(query: Query, user: int, scores: Floats, n_items: int, heap: Offsets) -> None:
    reset(heap)
    _set_hidden(query, user, scores, HIDDEN)
    if query.pooled and len(query.pool) * LANES < n_items:
        for item in query.pool:
            offer(heap, scores[item], item)
        for first in range(0, n_items, LANES):
            store(scores, first, splat(0))
        return
    for item in range(n_items, len(scores)):
        scores[item] = HIDDEN
    worst = splat(score_of(heap[0]))
    for first in range(0, n_items, LANES):
        # Items come in ascending order, so one that only equals the worst has lost the tie.
        better = lanes_above(load(scores, first), worst)
        while better:
            item = first + lowest_bit(better)
            if not query.pooled or query.in_pool[item]:
                offer(heap, scores[item], item)
                worst = splat(score_of(heap[0]))
            better &= better - 1
        store(scores, first, splat(0))


@routine
def _select_from_touched(
    weights: Rows, query: Query, user: int, scores: Floats, touched: Indices, heap: Offsets
) -> None:
    reset(heap)
    _set_hidden(query, user, scores, HIDDEN)
    n_touched = 0
    for entry in span(query.histories, user):
        item, value = query.histories.indices[entry], query.histories.values[entry]
        n_touched = _add_row(weights, item, value, scores, touched, n_touched)
    for k in range(n_touched):
        item = index_at(touched, k)
        if scores[item] != 0:
            if not query.pooled or query.in_pool[item]:
                offer(heap, scores[item], item)
            scores[item] = HIDDEN  # so it is offered once, even if it is listed twice

    if score_of(heap[0]) <= 0:  # the items that were not touched score zero, and may rank too
        n_zeros = 0
        for k in range(len(query.pool) if query.pooled else len(weights.indptr) - 1):
            zero = query.pool[k] if query.pooled else k
            if scores[zero] == 0:
                offer(heap, 0, zero)
                n_zeros += 1
                if n_zeros == len(heap):
                    break
    for k in range(n_touched):
        scores[index_at(touched, k)] = 0
    _set_hidden(query, user, scores, 0)


@routine
def _select_by_bound(
    weights: SparseWeights,
    query: Query,
    user: int,
    work: int,
    scores: Floats,
    touched: Indices,
    heap: Offsets,
) -> bool:
    """Rank by the strong weights, then score exactly the items that the rest could lift into the k.

    Returns False when the bound rules out too little.
    """
    histories = query.histories
    reset(heap)
    _set_hidden(query, user, scores, HIDDEN)
    n_touched, slack = 0, 0.0
    for entry in span(histories, user):
        item, value = histories.indices[entry], histories.values[entry]
        if row_length(weights.strong, item):
            n_touched = _add_row(weights.strong, item, value, scores, touched, n_touched)
            slack += value * weights.weak_bound[item]
        else:
            n_touched = _add_row(weights.whole, item, value, scores, touched, n_touched)
    worst = score_of(heap[0])
    for k in range(n_touched):
        item = index_at(touched, k)
        if scores[item] > worst and (not query.pooled or query.in_pool[item]):
            offer(heap, scores[item], item)
            worst = score_of(heap[0])

    n_terms = row_length(histories, user)
    cut = worst * (1 - n_terms * ROUNDING) - slack * (1 + n_terms * ROUNDING)
    n_contenders = 0
    for k in range(n_touched):
        item = index_at(touched, k)
        touched[np.uintp(n_contenders)] = item
        n_contenders += scores[item] >= cut
        scores[item] = 0
    _set_hidden(query, user, scores, 0)
    if not cut > 0 or n_contenders * n_terms * LOOKUP_COST > 2 * work:
        return False

    reset(heap)
    for item in touched[:n_contenders]:
        if not query.pooled or query.in_pool[item]:
            offer(heap, _exact_score(weights.whole, histories, user, item), item)
    return True


@inlined
def _exact_score(weights: Rows, histories: Rows, user: int, item: int) -> Any:
    score = np.float32(0)
    for entry in span(histories, user):
        weight = find_entry(weights, histories.indices[entry], item)
        if weight >= 0:
            score += histories.values[entry] * weights.values[weight]
    return score


@inlined
def _add_row(
    weights: Rows, row: int, value: float, scores: Floats, touched: Indices, n_touched: int
) -> int:
    """Add value × the row to the scores, listing each item whose score was zero."""
    for weight in span(weights, row):
        item = index_at(weights.indices, weight)
        before = scores[item]
        scores[item] = after = before + value * weights.values[weight]
        touched[np.uintp(n_touched)] = item
        n_touched += (before == 0) & (after != 0)
    return n_touched


@inlined
def _set_hidden(query: Query, user: int, scores: Floats, score: float) -> None:
    for entry in span(query.hidden, user):
        scores[index_at(query.hidden.indices, entry)] = score
