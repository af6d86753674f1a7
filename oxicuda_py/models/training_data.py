"""What a model is fitted on: a log under its minimum counts, with its items, or as baskets."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Events
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.interactions import (
    Interactions,
    drop_rare,
    events_of,
    from_events,
    minimum_counts,
    reading_of,
    uncounted,
    with_events,
)
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.matrices import check_entry_count
from oxicuda_py.errors import InvalidData, argument, warn
from oxicuda_py.io.cells import encode_ids
from oxicuda_py.io.convert import as_interactions
from oxicuda_py.io.items import read_features
from oxicuda_py.sparse.keys import changes


def training_data(X: Any, item_features: Any, together: bool) -> Interactions:
    data = with_item_table(uncounted(as_interactions(X)), item_features)
    fewest_of_user, fewest_of_item = minimum_counts(data)
    if together:
        data, fewest_of_user = as_baskets(drop_rare(data, fewest_of_user, 0)), 0
    return drop_rare(data, fewest_of_user, fewest_of_item)


def with_item_table(data: Interactions, source: Any) -> Interactions:
    """`source` is files, a frame, a model's table or None. It goes wherever the data does."""
    if source is None:
        return data
    reading, known, table = reading_of(data), IdIndex(data.item_ids), source
    if not isinstance(source, ItemTable):
        table = read_features(source, reading.options, known)
        _check_ids(table.ids, known)
    own = reading.item_table or ItemTable(data.item_ids, {})
    # An item that only yesterday's log described has vanished with it.
    ids = _extended(data.item_ids, table.ids[table.is_described & (known.find(table.ids) < 0)])
    of_log = tuple(dict.fromkeys(table.of_log + own.of_log))
    table = ItemTable.of(ids, table.cells_at(ids) | own.cells_at(ids), of_log)
    events = replace(events_of(data), n_items=len(ids))
    return from_events(events, data.user_ids, ids, data.rule, reading._replace(item_table=table))


def _check_ids(ids: Ids, known: IdIndex) -> None:
    is_new = known.find(ids) < 0
    n_described = np.count_nonzero(~is_new)
    if is_new.any() and 2 * n_described < len(known):
        lacking = known.ids[IdIndex(ids).find(known.ids) < 0]
        problem = (
            f"{argument('item_features')} describes {n_described:,} of the log's {len(known):,} "
            f"items. It has ids such as {listed(ids[is_new][:2])}, and lacks "
            f"{listed(lacking[:2])}. Give it a column of ids, spelled as in the log."
        )
        if not n_described:
            raise InvalidData(problem)
        warn(problem)


def _extended(ids: Ids, new: Ids) -> Ids:
    """The ids stay numbers if the new ones are numbers too."""
    if ids.dtype != object:
        with suppress(ValueError, OverflowError):
            if (IdIndex(numbers := new.astype(np.int64)).find(new) >= 0).all():
                return np.concatenate([ids, numbers])
    return np.array([str(each) for each in (*ids.tolist(), *new.tolist())], object)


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
