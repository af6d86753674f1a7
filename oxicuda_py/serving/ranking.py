"""Ranking many histories, in batches of users spread over threads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.histories import Histories
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.host.memory import require_memory
from oxicuda_py.host.threads import as_finished, even_ranges
from oxicuda_py.parameters import memory_bytes
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.filters import Eligible, Quota
from oxicuda_py.serving.popularity import fill_from_own, fill_in_order
from oxicuda_py.serving.rankers import BatchRanker, SingleRanker, most_popular
from oxicuda_py.serving.recommendations import Recommendations
from oxicuda_py.serving.scoring import HistoryValues, Scoring
from oxicuda_py.serving.weights import FLOAT32_MAX
from oxicuda_py.sparse.keys import (
    among,
    kept_entries,
    owners,
    pair_keys,
    places_in_rows,
    row_range,
    rows_or_empty,
    union,
)
from oxicuda_py.sparse.rows import Floats, Indices, Rows, offsets_of

Progress = Callable[[float], None] | None
NO_SIGNAL = ("keep", "drop", "popular")

# Working memory for a result or an entry of a history, with room for the popular fill.
_BYTES_PER_ENTRY = 64
_HOST_BATCH_BYTES = 32 << 20
_DEVICE_BATCH_BYTES = 512 << 20
# Several batches a thread even out users of unequal cost; fewer users do not repay a thread.
_BATCHES_PER_THREAD = 16
_FEWEST_USERS_PER_BATCH = 256
_RESULTS_PER_BLOCK = 1 << 20
_DEEPENING, _RESULTS_PER_DEEP_BATCH = 4, 1 << 18
_SMALLEST_POSITIVE = float(np.finfo(np.float32).smallest_subnormal)


@dataclass(eq=False)
class Ranking:
    """A checked request for recommendations, which can be answered whole or block by block."""

    scoring: Scoring
    ranker: SingleRanker | BatchRanker
    histories: Histories
    values: HistoryValues  # of the histories
    model: Contents
    width: int  # of a list: k, or the whole catalogue if that is less
    eligible: Eligible
    quota: Quota | None
    allow_seen: bool
    min_score: float  # Lower scores are dropped.
    no_signal: str

    def whole(self, progress: Progress = None) -> Recommendations:
        if self.histories.single and progress is None and (full := self._full_list()):
            return full
        if (n_users := len(self.histories)) > 1:
            what = f"Holding {self.width:,} recommendations for each of {n_users:,} users"
            remedy = "Lower k, or stream them with recommend_batches."
            require_memory(8 * n_users * self.width, what, remedy)
        return self._block(0, n_users, progress)

    def blocks(self, progress: Progress = None) -> Iterator[Recommendations]:
        """At least one block, even for no users, so that a writer learns the columns."""
        n_users, step = len(self.histories), max(1, _RESULTS_PER_BLOCK // self.width)
        for start in range(0, max(n_users, 1), step):
            stop = min(start + step, n_users)
            yield self._block(start, stop, part_of(progress, start, stop, n_users))

    def _full_list(self) -> Recommendations | None:
        """A shortcut for one history, whose best items usually leave nothing to drop or fill."""
        pool = self.eligible.pool
        if self.quota is not None or (pool is not None and len(pool) < self.width):
            return None
        best = self.ranker.top_k(self.values, self._hidden(0, 1), pool, self.width)
        if best[1][-1] <= max(self.min_score, 0):
            return None
        return self._result(*best, self.histories.user_ids, 0)

    def _result(self, indices: Indices, scores: Floats, users: Any, n_weak: int) -> Recommendations:
        ids, n_unknown = self.model.items.ids, len(self.histories.unknown)
        return Recommendations(indices, scores, users, ids, n_unknown, n_weak, self.model.table)

    def _block(self, start: int, stop: int, progress: Progress) -> Recommendations:
        indices = np.empty((stop - start, self.width), np.int32)
        scores = np.empty((stop - start, self.width), np.float32)

        def rank(batch: tuple[int, int]) -> tuple[int, int]:
            rows = slice(*batch)
            n_weak = self._rank(start + rows.start, start + rows.stop, indices[rows], scores[rows])
            return rows.stop - rows.start, n_weak

        batches, n_threads = self._batches(start, stop)
        threaded = n_threads > 1 and len(batches) > 1
        done = as_finished(rank, batches, n_threads) if threaded else map(rank, batches)
        n_done = n_weak_users = 0
        for n_ranked, n_weak in done:
            n_done, n_weak_users = n_done + n_ranked, n_weak_users + n_weak
            if progress is not None:
                progress(n_done / (stop - start))
        if self.histories.single:
            filled = indices >= 0
            indices, scores = indices[filled], scores[filled]
        users = None if self.histories.user_ids is None else self.histories.user_ids[start:stop]
        return self._result(indices, scores, users, n_weak_users)

    def _batches(self, start: int, stop: int) -> tuple[list[tuple[int, int]], int]:
        """Ranges of users, counted from `start`, that fit the working memory, and their threads."""
        if isinstance(self.ranker, SingleRanker):
            return [(0, 1)], 1
        backend, memory_limit = self.ranker.backend, memory_bytes(self.scoring.parameters)
        listed = (
            self.values.own or self.histories.seen,
            self.eligible.own_candidates,
            self.eligible.own_excluded,
        )
        n_seen: Any = sum(
            np.diff(rows.indptr[start : stop + 1]) for rows in listed if rows is not None
        )
        costs = _BYTES_PER_ENTRY * (n_seen + self.width + len(self.eligible.excluded))
        batch_bytes, n_at_once, n_batches = _DEVICE_BATCH_BYTES, 1, 1
        if backend.on_host:
            batch_bytes, n_at_once = _HOST_BATCH_BYTES, backend.n_threads
            n_batches = min(len(costs) // _FEWEST_USERS_PER_BATCH, _BATCHES_PER_THREAD * n_at_once)
        batch_bytes = min(batch_bytes, max(1, (memory_limit or 2**63) // n_at_once))
        n_batches = max(n_batches, math.ceil(costs.sum() / batch_bytes))
        return even_ranges(costs, max(1, min(n_batches, len(costs)))), n_at_once

    def _rank(self, start: int, stop: int, indices: Indices, scores: Floats) -> int:
        """Write the lists of these users, and count those that are short of positive scores."""
        histories, hidden = self.values.take(slice(start, stop)), self._hidden(start, stop)
        asked = histories, hidden, self._shortlists(start, stop, hidden)
        if self.quota is None:
            self._write(*asked, indices, scores)
        else:
            self._write_within(self.quota, asked, indices, scores)
        return int(np.count_nonzero(scores[:, -1] <= 0))

    def _write_within(self, quota: Quota, asked: Any, indices: Indices, scores: Floats) -> None:
        """Take what the quota admits from longer lists, and go deeper for those still short."""
        indices[:], scores[:] = -1, -np.inf
        pending, depth, n_items = np.arange(len(indices)), self.width, self.scoring.n_items
        while len(pending):
            depth, short = min(_DEEPENING * depth, n_items), []
            step = max(1, _RESULTS_PER_DEEP_BATCH // depth)
            for users in (pending[at : at + step] for at in range(0, len(pending), step)):
                deep = np.empty((len(users), depth), np.int32)
                deep_scores = np.empty(deep.shape, np.float32)
                histories, *others = asked
                hidden, shortlists = (each and rows_or_empty(each, users) for each in others)
                self._write(histories.take(users), hidden, shortlists, deep, deep_scores)
                admitted = quota.admits(deep)
                places = admitted.cumsum(axis=1) - 1
                admitted &= places < self.width
                taken = users[admitted.nonzero()[0]], places[admitted]
                indices[taken], scores[taken] = deep[admitted], deep_scores[admitted]
                short.append(
                    users[(indices[users, -1] < 0) & (deep[:, -1] >= 0) & (depth < n_items)]
                )
            pending = np.concatenate(short)

    def _write(
        self,
        histories: HistoryValues,
        hidden: Rows,
        shortlists: Rows | None,
        indices: Indices,
        scores: Floats,
    ) -> None:
        if shortlists is None:
            self._rank_pool(histories, hidden, indices, scores)
        else:
            found = self.scoring.scores_at(histories, shortlists)
            _write_best(shortlists := shortlists._replace(values=found), indices, scores)
        if self.min_score > -np.inf:
            dropped = scores < self.min_score
            indices[dropped], scores[dropped] = -1, -np.inf
        fills_zeros = self.no_signal == "keep" and self.scoring.parameters.fill_popular
        if not (fills_zeros or self.no_signal == "popular") or scores[:, -1].min() > 0:
            return
        is_open = scores == 0 if fills_zeros else indices < 0
        filled, scoring = np.where(scores > 0, indices, np.int32(-1)), self.scoring
        if shortlists is not None:
            unsigned = kept_entries(shortlists, (shortlists.values >= 0) | (not fills_zeros))
            fill_from_own(filled, scoring.popularity, unsigned)
        else:
            if fills_zeros:
                hidden = self._with_negatives(hidden, histories, is_open.any(axis=1))
            n_needed = filled.shape[1] + int(hidden.lengths.max())
            order = most_popular(scoring, self.eligible.pool, n_needed)
            fill_in_order(filled, order, hidden, scoring.n_items)
        is_open &= filled >= 0
        indices[is_open], scores[is_open] = filled[is_open], 0

    def _hidden(self, start: int, stop: int) -> Rows:
        """The items that each user has seen or that are excluded."""
        n_users, excluded = stop - start, self.eligible.excluded
        own = (None if self.allow_seen else self.histories.seen, self.eligible.own_excluded)
        parts = [row_range(rows, start, stop) for rows in own if rows is not None]
        if len(excluded):
            indptr = np.arange(n_users + 1, dtype=np.int64) * len(excluded)
            parts.append(Rows(indptr, np.tile(excluded, n_users), np.ones(indptr[-1], np.float32)))
        if len(parts) > 1:
            return union(parts, self.scoring.n_items)
        return parts[0] if parts else Rows.empty(n_users)

    def _shortlists(self, start: int, stop: int, hidden: Rows) -> Rows | None:
        """Each user's own candidates, less those that are hidden."""
        if self.eligible.own_candidates is None:
            return None
        own, n_items = row_range(self.eligible.own_candidates, start, stop), self.scoring.n_items
        return kept_entries(own, ~among(pair_keys(own, n_items), pair_keys(hidden, n_items)))

    def _rank_pool(
        self, histories: HistoryValues, hidden: Rows, indices: Indices, scores: Floats
    ) -> None:
        pool, width = self.eligible.pool, indices.shape[1]
        k = width if pool is None else min(width, len(pool))
        if k < width:
            indices[:, k:], scores[:, k:] = -1, -np.inf
        if k > 0:
            indices[:, :k], scores[:, :k] = self.ranker.top_k(histories, hidden, pool, k)

    def _with_negatives(self, hidden: Rows, histories: HistoryValues, has_zeros: Any) -> Rows:
        """And the items that score below 0, which must not take a place that ties at 0."""
        parts = [rows.values for rows in (histories.rows, histories.own) if rows is not None]
        if self.scoring.fitted.is_nonnegative and all(each.min(initial=0) >= 0 for each in parts):
            return hidden
        ranker, lengths, items = SingleRanker(self.scoring), np.zeros(hidden.n_rows, int), []
        for user in np.flatnonzero(
            has_zeros & ((histories.own or histories.rows).lengths > 0)
        ).tolist():
            scores = ranker.scores(histories.take(slice(user, user + 1)))
            items.append(np.flatnonzero(scores < 0))
            lengths[user] = len(items[-1])
        if not items:
            return hidden
        negatives = Rows(offsets_of(lengths), np.concatenate(items), np.empty(0, np.float32))
        return union([hidden, negatives], self.scoring.n_items)


def lowest_score(min_score: float | None, no_signal: str) -> float:
    """The least that a result must score to stay, under these arguments of a request."""
    if min_score is not None and not checks.is_finite_number(min_score):
        raise InvalidConfig(f"{argument('min_score')} must be a number or None, not {min_score!r}.")
    floor = -np.inf if min_score is None else float(min(max(min_score, -FLOAT32_MAX), FLOAT32_MAX))
    keeps_all = checks.one_of("no_signal", no_signal, NO_SIGNAL) == "keep"
    return floor if keeps_all else max(floor, _SMALLEST_POSITIVE)


def _write_best(scored: Rows, indices: Indices, scores: Floats) -> None:
    """Each row's best, by descending score and then ascending index."""
    users, places = owners(scored.lengths), places_in_rows(scored.lengths)
    fits = places < indices.shape[1]
    best = np.lexsort((-scored.values, users))[fits]
    indices[:], scores[:] = -1, -np.inf
    indices[users[fits], places[fits]] = scored.indices[best]
    scores[users[fits], places[fits]] = scored.values[best]


def part_of(progress: Progress, start: float, stop: float, total: float) -> Progress:
    """The progress callback of a step that takes the whole from `start` to `stop` of `total`."""
    if progress is None:
        return None
    return lambda fraction: progress((start + fraction * (stop - start)) / total)
