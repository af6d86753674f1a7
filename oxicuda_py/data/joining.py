"""Two sets of interactions as one."""

from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Events
from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.data.interactions import Interactions, events_of, from_events
from oxicuda_py.data.matrices import check_entry_count
from oxicuda_py.data.tables.log import encode_ids
from oxicuda_py.errors import InvalidData
from oxicuda_py.sparse.rows import Indices


def join(first: Interactions, second: Interactions) -> Interactions:
    """As if the rows of the second had followed those of the first, under the first one's rule."""
    rule = first.rule
    parts = [events_of(data).read_by(rule) for data in (first, second)]
    check_entry_count(sum(map(len, parts)))
    user_ids, user_places = _union(first.user_ids, second.user_ids)
    item_ids, item_places = _union(first.item_ids, second.item_ids)
    users = np.concatenate([new[part.users] for new, part in zip(user_places, parts, strict=True)])
    items = np.concatenate([new[part.items] for new, part in zip(item_places, parts, strict=True)])
    if parts[0].times is not None and parts[1].times is None:
        raise InvalidData("Data with times cannot be joined with data that has none. Add them.")
    times: Any = [part.times for part in parts]
    ratings = [np.ones(len(p), np.float32) if p.ratings is None else p.ratings for p in parts]
    events = Events.collect(
        users,
        items,
        (len(user_ids), len(item_ids)),
        None if all(part.ratings is None for part in parts) else np.concatenate(ratings),
        None if times[0] is None else np.concatenate(times),
    )
    return from_events(events, user_ids, item_ids, rule)


def _union(first: Ids, second: Ids) -> tuple[Ids, list[Indices]]:
    """The ids of both, and the new position of each one's. New ids make them all sorted."""
    found = IdIndex(first).find(second).astype(np.int32)
    if (found >= 0).all():
        return first, [np.arange(len(first), dtype=np.int32), found]
    both = pd.Series(np.concatenate([first, second]))
    codes, ids = encode_ids(both if first.dtype == second.dtype else both.astype(str), "joined")
    return ids, np.split(codes, [len(first)])
