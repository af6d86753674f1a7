"""Whether a model, or the histories that it is given, have seen the test data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Times
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of, may_be_split_from
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.convert import as_histories
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.trend import is_stray
from oxicuda_py.sparse.keys import among, kept_entries, pair_keys, rows_or_empty

# A log may have the same line twice, so a few test events are in the training part by chance.
_MANY_SHARED = 0.1


def is_later(test: Any, train: Any) -> bool:
    """Whether both have times, and all of the test follows all of the training data."""
    after, before = _times(test), _times(train)
    return bool(len(after) and len(before) and after.min() >= before.max())


def end_of(data: Any) -> np.datetime64 | None:
    return times.max() if len(times := _times(data)) else None


def require_unseen(model: ItemModel, train: Any, test: Any) -> None:
    """Metrics on data that a model has seen flatter it, so there is no use for them."""
    times, activity = _times(test), model.contents.activity
    if is_later(test, train):
        ends: Any = {"fitted": activity and activity.as_of, "tuned": model.tuning.get("until")}
        for how, end in ends.items():
            if end is not None and times.min() < np.datetime64(end):
                start, end = (
                    np.datetime64(at).astype("datetime64[s]") for at in (times.min(), end)
                )
                _refuse(f"was {how} on events up to {end}, and the test begins at {start}")
    elif (
        len(times)
        and len(_times(train))
        and _n_shared_events(test, train) > _MANY_SHARED * len(times)
    ):
        raise InvalidData(
            "Many test events are in the training data too, at the same time, so these metrics "
            "would flatter the model. Leave the test's period out of it."
        )
    if _counts_the_test(model, train, test):
        _refuse("was fitted on the test data too, as its counts of each item's users show")


def _refuse(cause: str) -> None:
    raise InvalidData(
        f"The model {cause}, so these metrics would flatter it. Tune and fit on the training part "
        "alone, test on later events, or let backtest (oxicuda evaluate MODEL LOG) do so."
    )


def _counts_the_test(model: ItemModel, train: Any, test: Any) -> bool:
    """Whether each item's users in the model are those of both parts, or of the whole log."""
    fitted, items = model.item_popularity, model.contents.items
    rule = replace(model.rule, target_event=None, event_values=None)
    past, future = (as_histories(part, items, rule) for part in (train, test))
    own, held = (kept_entries(each.values, each.values.values > 0) for each in (past, future))
    in_train = np.bincount(own.indices, minlength=len(items))
    n_events = model.contents.n_events
    is_of_whole = n_events == len(past.events) + len(future.events) != len(past.events)
    is_of_whole |= isinstance(test, Interactions) and may_be_split_from(test, n_events)
    if not is_of_whole and np.array_equal(fitted, in_train):
        return False
    own = rows_or_empty(own, IdIndex(past.user_ids).find(future.user_ids))
    is_new = ~among(pair_keys(held, len(items)), pair_keys(own, len(items)))
    in_both = in_train + np.bincount(held.indices[is_new], minlength=len(items))
    return bool((fitted >= in_both).all() if is_of_whole else (fitted == in_both).all())


def _times(data: Any) -> Times:
    times = events_of(data).times if isinstance(data, Interactions) else None
    return np.empty(0, "datetime64[s]") if times is None else times[~is_stray(times)]


def _n_shared_events(test: Interactions, train: Interactions) -> int:
    earlier, later = events_of(train).in_one_order(events_of(test))
    users = IdIndex(train.user_ids).find(test.user_ids)[later.users]
    items = IdIndex(train.item_ids).find(test.item_ids)[later.items]
    known = pd.MultiIndex.from_arrays([earlier.users, earlier.items, earlier.order])
    return int(pd.MultiIndex.from_arrays([users, items, later.order]).isin(known).sum())
