"""The best k items for histories: for one in NumPy, and for many on a backend.

Both have the `top_k` of `backends.protocol.Ranker`, and give the same bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.errors import BackendUnavailable
from oxicuda_py.serving.scoring import HistoryValues, Scoring
from oxicuda_py.sparse.keys import among, appended, distinct, kept_entries, pair_keys, union
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows

# Finding a product's place among a few items costs as much as clearing and reading this many
# scores.
_SCORES_PER_SEARCH = 128
_BLOCKS_PER_RESULT = 8


class SingleRanker:
    """It waits for no compiler and no device, and copies only the history's rows of W."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring

    def scores(self, history: HistoryValues) -> Floats:
        return self._candidates(history, None, None)[1]

    def top_k(
        self, history: HistoryValues, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        items, scores = self._candidates(history, pool, k + len(hidden.indices))
        if items is None:
            scores.put(hidden.indices, -np.inf)
        elif len(hidden.indices):
            places = items[:-1].searchsorted(hidden.indices)
            scores[places[items[places] == hidden.indices]] = -np.inf
        best = best_places(scores, k)
        scores = scores[best]
        indices = (best if items is None else items[best]).astype(np.int32)
        if scores[-1] == -np.inf:
            indices[scores == -np.inf] = -1
        return indices, scores

    def _candidates(
        self, given: HistoryValues, pool: Indices | None, n_wanted: int | None
    ) -> tuple[Indices | None, Floats]:
        """Ascending items that include the best `n_wanted`, or None for all, and their scores."""
        scoring, n_items = self._scoring, self._scoring.n_items
        history, factors, own = given
        if not scoring.fitted.is_sparse:
            scores = np.zeros(n_items, np.float32)
            for item, value in zip(history.indices.tolist(), history.values, strict=True):
                scores += value * scoring.dense_row(item)
        else:
            lengths, reached, products = scoring.sparse_rows(history.indices)
            if history.values.tolist().count(1.0) < len(lengths):
                products = products * history.values.repeat(lengths)
            reaches_few = _SCORES_PER_SEARCH * (len(products) + (n_wanted or n_items)) < n_items
            if reaches_few and n_wanted and factors is None and own is None:
                return _scores_of_few(reached, products, pool, n_wanted)
            np.add.at(scores := np.zeros(n_items, np.float32), reached, products)
        if factors is not None:
            scores += factors[0] * scoring.blend
        if own is not None:
            scores[own.indices] += own.values
        return pool, scores if pool is None else scores.take(pool)


def _scores_of_few(
    reached: Any, products: Floats, pool: Indices | None, n_wanted: int
) -> tuple[Indices, Floats]:
    """The items that the history reaches, and enough of those that tie at zero."""
    n_lowest = n_wanted + len(reached)
    if pool is not None:
        in_pool = among(reached, pool)
        reached, products = reached[in_pool], products[in_pool]
    lowest = np.arange(n_lowest) if pool is None else pool[:n_lowest]
    items = distinct(np.concatenate([reached, lowest]))
    np.add.at(scores := np.zeros(len(items), np.float32), items.searchsorted(reached), products)
    return items, scores


def best_places(scores: NDArray[Any], k: int) -> Offsets:
    """At most k, by descending score and then ascending place."""
    if k >= len(scores):
        return (-scores).argsort(kind="stable")
    # The kth largest of some blocks' maxima is no more than the kth score, and quick to find.
    starts = np.arange(0, len(scores), max(1, len(scores) // (_BLOCKS_PER_RESULT * k)))
    maxima = np.maximum.reduceat(scores, starts)
    maxima.partition(-k)
    contenders = (scores >= maxima[-k]).nonzero()[0]
    if len(contenders) > _BLOCKS_PER_RESULT * k:
        is_tied = scores[contenders] == maxima[-k]
        contenders = np.concatenate([contenders[~is_tied], contenders[is_tied][:k]])
    return contenders[(-scores[contenders]).argsort(kind="stable")[:k]]


def most_popular(scoring: Scoring, pool: Indices | None, count: int) -> Indices:
    """At least so many of the pool, in order. A request must not sort the whole catalogue."""
    if pool is None:
        return scoring.popular_first
    return pool[best_places(scoring.popularity[pool], count)]


class BatchRanker:
    """The blend is the row of one more item, which is in every history and in no list."""

    def __init__(self, scoring: Scoring, only_pool: Indices | None = None) -> None:
        """One that will rank `only_pool` need not add the blend to the rest of the catalogue."""
        from oxicuda_py.backends.selection import backend_for, select_backend

        try:
            self.backend = backend_for(scoring.parameters)
        except BackendUnavailable:  # It was fitted on another machine, and all backends rank alike.
            self.backend = select_backend("auto", None, scoring.parameters.n_threads)
        weights, blend = scoring.weights, scoring.blend
        if blend is not None and only_pool is not None:
            blend = blend * np.isin(np.arange(len(blend)), only_pool)
        self._blend_item = None if blend is None else weights.n_items
        weights = weights if blend is None else weights.with_last_row(blend)
        self._scoring, self._ranker = scoring, self.backend.ranker(weights.for_ranker)

    def top_k(
        self, histories: HistoryValues, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        rows, factors, own = histories
        if own is not None:
            # A backend knows nothing of own scores, so those items are scored here and merged in.
            from oxicuda_py.native.products import merge_into_lists

            n_items = self._scoring.n_items
            is_open = ~among(pair_keys(own, n_items), pair_keys(hidden, n_items))
            own = kept_entries(own, is_open if pool is None else is_open & among(own.indices, pool))
            hidden = union([hidden, own], n_items)
        if self._blend_item is not None:
            # It comes last, so that the blend is added last, as it is for one history.
            hidden = appended(hidden, self._blend_item, 1)
            rows = rows if factors is None else appended(rows, self._blend_item, factors)
        best = self._ranker.top_k(rows, hidden, pool, k)
        if own is not None:
            merge_into_lists(own._replace(values=self._scoring.scores_at(histories, own)), *best)
        return best
