"""What a model is fitted on: a log under its minimum counts, joined to a table of items."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.interactions import Interactions, events_of, from_events, reading_of
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.pruning import drop_rare, minimum_counts, uncounted
from oxicuda_py.errors import InvalidData, argument, warn
from oxicuda_py.io.convert import as_interactions
from oxicuda_py.io.items import read_features
from oxicuda_py.io.joining import as_baskets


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
