"""What a model is asked in a test: the history behind each held-out user, step or item."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.histories import Histories
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.threads import even_ranges
from oxicuda_py.sparse.keys import changes, distinct, entries_of, places_in_rows
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

# What is predicted: all of each user's test items at once, each event from the earlier ones, or
# each item of a basket from the others.
BY_USER, NEXT_ITEM, TOGETHER = "by user", "next item", "together"

EVENTS_PER_BLOCK = 1 << 21
# Each event of a session repeats the ones before it, so the work would grow with its length
# squared. A longer session or basket is judged on this many, which also keeps a bot from
# deciding the metrics.
MOST_QUERIES_OF_ONE = 200


@dataclass(frozen=True, eq=False)
class Queries:
    """Each is a row of `source`: whole, or only the events whose key `keeps` beside its cut."""

    source: Histories
    rows: Offsets  # −1 stands for an empty history.
    keys: NDArray[np.integer] | None = None
    cuts: NDArray[np.integer] | None = None
    keeps: np.ufunc = np.less

    def take(self, which: Offsets) -> "Queries":
        cuts = None if self.cuts is None else self.cuts[which]
        return replace(self, rows=self.rows[which], cuts=cuts)

    @cached_property
    def sizes(self) -> Offsets:
        """The events that are read for each."""
        return np.append(np.diff(self.source.events.indptr), 0)[self.rows].astype(np.int64)

    def blocks(self) -> Iterator[Histories]:
        """The histories of consecutive queries, in pieces that stay small."""
        n_blocks = 1 if self.keys is None else 1 + int(self.sizes.sum()) // EVENTS_PER_BLOCK
        if n_blocks == 1:
            yield self._whole
            return
        for first, stop in even_ranges(self.sizes, n_blocks):
            yield self.take(np.arange(first, stop))._whole

    @cached_property
    def _whole(self) -> Histories:
        histories = self.source.take(self.rows)
        if self.keys is None or self.cuts is None:
            return histories
        keys = self.keys[entries_of(self.source.events.indptr, self.rows)[1]]
        kept = histories.events.select(self.keeps(keys, self.cuts.repeat(self.sizes)))
        return replace(histories, events=kept)


def by_event(past: Histories, future: Histories, protocol: str) -> tuple[Queries, Rows, Any, str]:
    """The queries for the future's events, their relevant items and users, and the protocol used.

    Both have a row for each user. The future may have items beyond the past's catalogue. An event
    with nothing to predict it from is left out.
    """
    before, after = past.events.read_by(past.rule), future.events.read_by(future.rule)
    flag = argument("together" if protocol == TOGETHER else "next_item")
    if before.order is None or after.order is None:
        raise InvalidData(
            f"{flag} needs the order of events, and a matrix has none. Give logs, with times or "
            "with their rows in order."
        )
    before, after = replace(before, n_items=after.n_items).in_one_order(after)
    log, targets = (
        before.followed_by(after, past.rule),
        after.targets(future.rule).by_step(future.rule),
    )
    targets = targets if targets.ratings is None else targets.select(targets.ratings > 0)
    places, _ = targets.in_sequence()
    steps, target_steps = _numbered_steps(log, targets)
    users, items, target_steps = targets.users[places], targets.items[places], target_steps[places]
    first_steps = np.minimum.reduceat(steps, log.indptr[:-1])
    has_earlier = target_steps > first_steps[users]
    if protocol == NEXT_ITEM:
        n_with_others = np.count_nonzero(np.bincount(steps)[target_steps] > 1)
        # Where nearly every user is one basket, there is no next item to predict.
        protocol = TOGETHER if 10 * has_earlier.sum() < n_with_others else NEXT_ITEM

    keeps: np.ufunc
    if protocol == NEXT_ITEM:
        is_asked, opens = has_earlier, has_earlier & changes(target_steps)
        rows, keys, cuts, keeps = users, steps, target_steps, np.less
    else:  # Without times, all of a user's rows are one basket.
        has_steps = log.times is not None or log.baskets is not None
        baskets, rows = (steps, target_steps) if has_steps else (log.users, users)
        log = Events.collect(
            baskets,
            log.items,
            (baskets.max() + 1, log.n_items),
            log.ratings,
            kinds=log.kinds,
            kind_names=log.kind_names,
        )
        log = replace(log, lines=np.zeros_like(log.items))
        is_asked = opens = log.pattern().lengths[rows] > 1
        keys, cuts, keeps = log.items, items, np.not_equal
    if not is_asked.any():
        raise InvalidData(
            "No held-out event has another of its user before it or beside it, so none can be "
            f"predicted. Check the column of the users, or leave out {flag}."
        )
    kept = np.append(_spread_evenly(rows[opens]), False)[np.cumsum(opens) - 1]
    is_asked, opens = is_asked & kept, opens & kept
    is_known = log.items < past.events.n_items
    source = replace(past, events=replace(log.select(is_known), n_items=past.events.n_items))
    queries = Queries(source, rows[opens].astype(np.int64), keys[is_known], cuts[opens], keeps)
    indptr = np.append(np.flatnonzero(opens[is_asked]), is_asked.sum())
    relevant = Rows(indptr, items[is_asked], np.ones(indptr[-1], np.float32))
    return queries, relevant, users[opens], protocol


def _spread_evenly(rows: NDArray[np.integer]) -> Mask:
    """Which queries to keep, of those that read these ascending rows."""
    lengths = np.diff(np.flatnonzero(changes(rows)), append=len(rows))
    places, lengths = places_in_rows(lengths), lengths.repeat(lengths)
    return places * MOST_QUERIES_OF_ONE % lengths < MOST_QUERIES_OF_ONE


def _numbered_steps(log: Events, part: Events) -> tuple[Indices, Indices]:
    """A number for each event's step that rises with its user and order, and so for a part's."""
    moments = distinct(np.asarray(log.order))
    keys = [
        events.users.astype(np.int64) * len(moments)
        + moments.searchsorted(np.asarray(events.order))
        for events in (log, part)
    ]
    steps = distinct(keys[0])
    of_log, of_part = (steps.searchsorted(each).astype(np.int32) for each in keys)
    return of_log, of_part
