"""Two sets of interactions as one, and a log as its baskets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Events
from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    from_events,
    reading_of,
    with_events,
)
from oxicuda_py.data.matrices import check_entry_count
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.cells import encode_ids
from oxicuda_py.sparse.keys import changes


def join(first: Interactions, second: Interactions) -> Interactions:
    """As if the rows of the second had followed those of the first, under the first one's rule."""
    if first.times is not None and second.times is None:
        raise InvalidData("Data with times cannot be joined with data that has none. Add them.")
    check_entry_count(len(events_of(first)) + len(events_of(second)))
    users, items = _union(first.user_ids, second.user_ids), _union(first.item_ids, second.item_ids)

    def widened(data: Interactions) -> Events:
        events = events_of(data).read_by(first.rule)
        if events.times is events.lines is None:  # A matrix counts as read row by row.
            events = replace(events, lines=np.arange(len(events), dtype=np.int32))
        events = events.take_users(IdIndex(data.user_ids).find(users))
        return events.with_items(IdIndex(items).find(data.item_ids)[events.items], len(items))

    return with_events(first, widened(first).followed_by(widened(second), first.rule), users, items)


def as_baskets(log: Interactions) -> Interactions:
    """With a user for each step, and for each order of a guest. Rows alone make no steps."""
    events, reading = events_of(log), reading_of(log)
    if events.times is events.baskets is None:
        return log
    places, numbers = events.in_sequence()
    # The sort is stable, so a basket's items still ascend.
    indptr = np.append(np.flatnonzero(changes(numbers)), len(events)).astype(np.int32)
    own, reading = np.arange(len(indptr) - 1), reading._replace(guests=None)
    baskets = from_events(events.taken(indptr, places), own, log.item_ids, log.rule, reading)
    if (guests := reading_of(log).guests) is None:
        return baskets
    others = len(own) + np.arange(guests.shape[0])
    return join(baskets, with_events(guests, events_of(guests), others))


def _union(first: Ids, second: Ids) -> Ids:
    """The ids of both. New ids make them all sorted."""
    if (IdIndex(first).find(second) >= 0).all():
        return first
    both = pd.Series(np.concatenate([first, second]))
    return encode_ids(both if first.dtype == second.dtype else both.astype(str), "joined").ids
