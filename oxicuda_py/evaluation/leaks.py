"""What the times say of whether a model, or its histories, have seen the test data."""

from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Times
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.errors import warn
from oxicuda_py.serving.item_model import ItemModel

# A log may have the same line twice, so a few test events are in the training part by chance.
_MANY_SHARED = 0.1


def is_later(test: Any, train: Any) -> bool:
    """Whether both have times, and all of the test follows all of the training data."""
    after, before = _times(test), _times(train)
    return bool(len(after) and len(before) and after.min() >= before.max())


def warn_of_leaks(model: ItemModel, train: Any, test: Any, allow_seen: bool) -> None:
    if not (len(times := _times(test)) and len(_times(train))):
        return
    if is_later(test, train):
        if (activity := model.contents.activity) and times.min() < activity.as_of:
            _warn_of_later_events("fitted", activity.as_of, times.min())
        elif (until := model.tuning.get("until")) and times.min() < np.datetime64(until):
            _warn_of_later_events("tuned", np.datetime64(until), times.min())
    elif allow_seen and (n_shared := _n_shared_events(test, train)) > _MANY_SHARED * len(times):
        warn(
            f"{n_shared:,} of the {len(times):,} test events are in the training data too, at the "
            "same time, so these metrics flatter the model. Leave the test's period out of it."
        )


def _warn_of_later_events(how: str, end: np.datetime64, start: np.datetime64) -> None:
    warn(
        f"The model was {how} on events up to {end.astype('datetime64[s]')}, and the test begins "
        f"at {start.astype('datetime64[s]')}, so these metrics flatter it. Tune and fit on the "
        "training part alone, or test on later events."
    )


def _times(data: Any) -> Times:
    times = events_of(data).times if isinstance(data, Interactions) else None
    return np.empty(0, "datetime64[s]") if times is None else times


def _n_shared_events(test: Interactions, train: Interactions) -> int:
    earlier, later = events_of(train).in_one_order(events_of(test))
    users = IdIndex(train.user_ids).find(test.user_ids)[later.users]
    items = IdIndex(train.item_ids).find(test.item_ids)[later.items]
    known = pd.MultiIndex.from_arrays([earlier.users, earlier.items, earlier.order])
    return int(pd.MultiIndex.from_arrays([users, items, later.order]).isin(known).sum())
