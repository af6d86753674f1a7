"""Ranking many histories: the filters, and batches of users spread over threads."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.protocol import Backend, Ranker
from oxicuda_py.data.convert import Histories
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, listed
from oxicuda_py.errors import RecsysWarning
from oxicuda_py.host.memory import require_memory
from oxicuda_py.host.threads import as_finished, even_ranges
from oxicuda_py.models.popularity import fill_in_order
from oxicuda_py.models.recommendations import Recommendations
from oxicuda_py.sparse.rows import Floats, Indices, Rows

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


class Eligible(NamedTuple):
    """Which items may be recommended: those of the pool (None for all) that are not excluded."""

    pool: Indices | None
    excluded: Indices

    @classmethod
    def of(cls, items: IdIndex, candidates: Any, exclude: Any, n_users: int) -> "Eligible":
        nothing = np.empty(0, np.int32)
        excluded = nothing if exclude is None else _known(items.find(exclude))
        if candidates is not None:
            return cls(np.setdiff1d(_known_candidates(items, candidates), excluded), nothing)
        # Hiding them from each user is the cheaper way, until that outweighs listing all the rest.
        if n_users * len(excluded) <= len(items):
            return cls(None, excluded)
        return cls(np.delete(np.arange(len(items), dtype=np.int32), excluded), nothing)


EVERY_ITEM = Eligible(None, np.empty(0, np.int32))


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

    @property
    def n_users(self) -> int:
        return self.histories.values.shape[0]

    def whole(self, progress: Progress = None) -> Recommendations:
        require_memory(
            8 * self.n_users * self.width,
            f"Holding {self.width:,} recommendations for each of {self.n_users:,} users",
            "Lower k, or stream them with recommend_batches.",
        )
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
        backend, _, memory_limit = self.engine
        n_seen = np.diff(self.histories.seen.indptr[start : stop + 1]).astype(np.int64)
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
        pool, hidden = self.eligible.pool, self._hidden(start, stop)
        k = self.width if pool is None else min(self.width, len(pool))
        indices[:, k:], scores[:, k:] = -1, -np.inf
        if k > 0:
            histories = _rows(self.histories.values, start, stop)
            indices[:, :k], scores[:, :k] = self.engine.ranker.top_k(histories, hidden, pool, k)
        if self.min_score > -np.inf:
            dropped = scores < self.min_score
            indices[dropped], scores[dropped] = -1, -np.inf
        n_weak = int(np.count_nonzero(scores[:, -1] <= 0))
        if self.fill_order is not None and n_weak:
            empty = indices < 0
            fill_in_order(indices, self.fill_order, hidden.to_csr(len(self.item_ids)))
            scores[empty & (indices >= 0)] = 0
        return n_weak

    def _hidden(self, start: int, stop: int) -> Rows:
        n_users, excluded = stop - start, self.eligible.excluded
        seen = Rows.empty(n_users) if self.allow_seen else _rows(self.histories.seen, start, stop)
        if not len(excluded):
            return seen
        indptr = np.arange(n_users + 1, dtype=np.int64) * len(excluded)
        for_all = Rows(indptr, np.tile(excluded, n_users), np.ones(indptr[-1], np.float32))
        n_items = len(self.item_ids)
        return Rows.of(seen.to_csr(n_items) + for_all.to_csr(n_items))


def part_of(progress: Progress, start: float, stop: float, total: float) -> Progress:
    """The progress callback of a step that takes the whole from `start` to `stop` of `total`."""
    if progress is None:
        return None
    return lambda fraction: progress((start + fraction * (stop - start)) / total)


def _rows(matrix: sp.csr_array, start: int, stop: int) -> Rows:
    """These rows, sharing the matrix's entries."""
    indptr = matrix.indptr[start : stop + 1].astype(np.int64)
    entries = slice(indptr[0], indptr[-1])
    return Rows(
        indptr - indptr[0],
        np.require(matrix.indices[entries], np.int32, ["C", "W"]),
        np.require(matrix.data[entries], np.float32, ["C", "W"]),
    )


def _known(positions: np.ndarray) -> Indices:
    return np.unique(positions[positions >= 0]).astype(np.int32)


def _known_candidates(items: IdIndex, candidates: Any) -> Indices:
    wanted = as_ids(candidates, "candidates")
    positions = items.find(wanted)
    unknown = wanted[positions < 0]
    if len(unknown) == len(wanted):  # surely a mistake, unless the list is empty
        items.require(wanted, "item")
    elif len(unknown):
        message = f"Skipped candidates that the model does not know: {listed(unknown)}."
        warnings.warn(message, RecsysWarning, stacklevel=5)
    return _known(positions)
