"""Ranking many histories, in batches of users spread over threads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.protocol import Backend, Ranker
from oxicuda_py.data.convert import Histories
from oxicuda_py.data.ids import Ids
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import require_memory
from oxicuda_py.host.threads import as_finished, even_ranges
from oxicuda_py.models.filters import EVERY_ITEM, Eligible
from oxicuda_py.models.popularity import fill_from_own, fill_in_order
from oxicuda_py.models.recommendations import Recommendations
from oxicuda_py.models.scoring import Scoring
from oxicuda_py.sparse.keys import among, owners, pair_keys, places_in_rows
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows, offsets_of

Progress = Callable[[float], None] | None

# Working memory for a result or an entry of a history, with room for the popular fill.
_BYTES_PER_ENTRY = 64
_HOST_BATCH_BYTES = 32 << 20
_DEVICE_BATCH_BYTES = 512 << 20
# Several batches a thread even out users of unequal cost; fewer users do not repay a thread.
_BATCHES_PER_THREAD = 16
_FEWEST_USERS_PER_BATCH = 64
_RESULTS_PER_BLOCK = 1 << 20


class RankingEngine(NamedTuple):
    """Weights on a backend, ready to rank."""

    backend: Backend
    ranker: Ranker
    memory_limit: int | None
    scoring: Scoring


@dataclass(frozen=True)
class Ranking:
    """A checked request for recommendations, which can be answered whole or block by block."""

    engine: RankingEngine
    histories: Histories
    item_ids: Ids
    width: int
    eligible: Eligible = EVERY_ITEM
    allow_seen: bool = False
    min_score: float = -math.inf  # lower scores are dropped
    fill_order: Indices | None = None  # the items that fill the places left empty
    fills_zeros: bool = False  # they fill the places of zero scores instead
    adds_bonus: bool = True

    @property
    def n_users(self) -> int:
        return self.histories.values.shape[0]

    def whole(self, progress: Progress = None) -> Recommendations:
        if self.n_users > 1:
            what = f"Holding {self.width:,} recommendations for each of {self.n_users:,} users"
            remedy = "Lower k, or stream them with recommend_batches."
            require_memory(8 * self.n_users * self.width, what, remedy)
        return self._block(0, self.n_users, progress)

    def blocks(self, progress: Progress = None) -> Iterator[Recommendations]:
        """At least one block, even for no users, so that a writer learns the columns."""
        step = max(1, _RESULTS_PER_BLOCK // self.width)
        for start in range(0, max(self.n_users, 1), step):
            stop = min(start + step, self.n_users)
            share = part_of(progress, start, stop, self.n_users)
            yield self._block(start, stop, share)

    def _block(self, start: int, stop: int, progress: Progress) -> Recommendations:
        indices = np.empty((stop - start, self.width), np.int32)
        scores = np.empty((stop - start, self.width), np.float32)

        def rank(batch: tuple[int, int]) -> tuple[int, int]:
            rows = slice(*batch)
            n_weak = self._rank(start + rows.start, start + rows.stop, indices[rows], scores[rows])
            return rows.stop - rows.start, n_weak

        batches = self._batches(start, stop)
        backend = self.engine.backend
        threaded = backend.on_host and len(batches) > 1
        done = as_finished(rank, batches, backend.n_threads) if threaded else map(rank, batches)
        n_done = n_weak_users = 0
        for n_ranked, n_weak in done:
            n_done, n_weak_users = n_done + n_ranked, n_weak_users + n_weak
            if progress is not None:
                progress(n_done / (stop - start))
        if self.histories.single:
            filled = indices >= 0
            indices, scores = indices[filled], scores[filled]
        user_ids = self.histories.user_ids
        return Recommendations(
            indices,
            scores,
            None if user_ids is None else user_ids[start:stop],
            self.item_ids,
            self.histories.n_unknown,
            n_weak_users,
        )

    def _batches(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Ranges of users, counted from `start`, that fit the working memory."""
        if stop - start == 1:
            return [(0, 1)]
        backend, memory_limit = self.engine.backend, self.engine.memory_limit
        n_seen = np.diff(self.histories.seen.indptr[start : stop + 1]).astype(np.int64)
        for own in (self.eligible.own_candidates, self.eligible.own_excluded):
            n_seen += 0 if own is None else np.diff(own.indptr[start : stop + 1])
        costs = _BYTES_PER_ENTRY * (n_seen + self.width + len(self.eligible.excluded))
        batch_bytes, n_at_once, n_batches = _DEVICE_BATCH_BYTES, 1, 1
        if backend.on_host:
            batch_bytes, n_at_once = _HOST_BATCH_BYTES, backend.n_threads
            n_batches = min(len(costs) // _FEWEST_USERS_PER_BATCH, _BATCHES_PER_THREAD * n_at_once)
        batch_bytes = min(batch_bytes, max(1, (memory_limit or 2**63) // n_at_once))
        n_batches = max(n_batches, math.ceil(costs.sum() / batch_bytes))
        return even_ranges(costs, max(1, min(n_batches, len(costs))))

    def _rank(self, start: int, stop: int, indices: Indices, scores: Floats) -> int:
        """Write the lists of these users, and count those that are short of positive scores."""
        histories, seen = _rows(self.histories.values, start, stop), self.histories.seen
        if self.allow_seen:
            hidden = Rows.empty(stop - start)
        else:
            hidden = histories if seen is self.histories.values else _rows(seen, start, stop)
        hidden = self._with_excluded(hidden, start, stop)
        shortlists = self._shortlists(start, stop, hidden)
        if shortlists is None:
            self._rank_pool(histories, hidden, indices, scores)
        else:
            scorer = self.engine.scoring if self.adds_bonus else self.engine.scoring.weights
            scored = shortlists._replace(values=scorer.scores_at(histories, shortlists))
            _write_best(scored, indices, scores)
        if self.min_score > -np.inf:
            dropped = scores < self.min_score
            indices[dropped], scores[dropped] = -1, -np.inf
        n_weak = int(np.count_nonzero(scores[:, -1] <= 0))
        if self.fill_order is None or not n_weak:
            return n_weak
        is_open = self._zero_ties(histories, scores) if self.fills_zeros else indices < 0
        filled = np.where(is_open, np.int32(-1), indices)
        if shortlists is None:
            fill_in_order(filled, self.fill_order, hidden.to_csr(len(self.item_ids)))
        else:
            fill_from_own(filled, self._fill_ranks, shortlists)
        is_open &= filled >= 0
        indices[is_open], scores[is_open] = filled[is_open], 0
        return n_weak

    def _zero_ties(self, histories: Rows, scores: Floats) -> NDArray[np.bool_]:
        """The places for which every item that is left ties at 0, as none can score less."""
        no_less = histories.lengths == 0
        if self.engine.scoring.weights.is_nonnegative:
            no_less[:] = True
            no_less[owners(histories.lengths)[histories.values < 0]] = False
        return (scores == 0) & no_less[:, np.newaxis]

    def _rank_pool(self, histories: Rows, hidden: Rows, indices: Indices, scores: Floats) -> None:
        pool = self.eligible.pool
        hidden = self.engine.scoring.with_bonus_item(hidden)
        histories = self.engine.scoring.with_bonus_item(histories) if self.adds_bonus else histories
        k = self.width if pool is None else min(self.width, len(pool))
        if k < self.width:
            indices[:, k:], scores[:, k:] = -1, -np.inf
        if k > 0:
            indices[:, :k], scores[:, :k] = self.engine.ranker.top_k(histories, hidden, pool, k)

    def _shortlists(self, start: int, stop: int, hidden: Rows) -> Rows | None:
        """Each user's own candidates, less those that are hidden."""
        if self.eligible.own_candidates is None:
            return None
        own, n_items = _rows(self.eligible.own_candidates, start, stop), len(self.item_ids)
        kept = ~among(pair_keys(own, n_items), np.sort(pair_keys(hidden, n_items)))
        return Rows(offsets_of(kept)[own.indptr], own.indices[kept], own.values[kept])

    @cached_property
    def _fill_ranks(self) -> Offsets:
        return np.argsort(np.asarray(self.fill_order))

    def _with_excluded(self, hidden: Rows, start: int, stop: int) -> Rows:
        n_users, excluded = stop - start, self.eligible.excluded
        parts = [hidden]
        if len(excluded):
            indptr = np.arange(n_users + 1, dtype=np.int64) * len(excluded)
            parts.append(Rows(indptr, np.tile(excluded, n_users), np.ones(indptr[-1], np.float32)))
        if self.eligible.own_excluded is not None:
            parts.append(_rows(self.eligible.own_excluded, start, stop))
        if len(parts) == 1:
            return parts[0]
        return Rows.of(reduce(add, (part.to_csr(len(self.item_ids)) for part in parts)))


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


def _rows(matrix: sp.csr_array, start: int, stop: int) -> Rows:
    """These rows, sharing the matrix's entries."""
    indptr = matrix.indptr[start : stop + 1].astype(np.int64)
    entries = slice(indptr.item(0), indptr.item(-1))
    indices, values = matrix.indices[entries], matrix.data[entries]
    if not (indices.dtype == np.int32 and indices.flags.carray and values.flags.carray):
        indices, values = indices.astype(np.int32), values.copy()  # or Numba would compile again
    return Rows(indptr - entries.start, indices, values.astype(np.float32, copy=False))
