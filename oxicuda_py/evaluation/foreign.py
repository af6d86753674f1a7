"""Anyone's recommendations, as a table of user, item and rank or score."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.tables.id_columns import unprotected_pairs
from oxicuda_py.errors import warn
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.io import read_lists
from oxicuda_py.sparse.keys import places_in_rows
from oxicuda_py.sparse.rows import Indices

_RESULTS_PER_BLOCK = 1 << 20


class ForeignLists(NamedTuple):
    rows: Interactions
    order: str  # the column that its ratings came from

    @classmethod
    def of(cls, source: Any, recipe: Any = None) -> "ForeignLists":
        return cls(*read_lists(source, recipe or {}))

    def blocks(self, held_out: HeldOut, catalogue: IdIndex, k: int) -> Iterator[Indices]:
        """Each list as it is, in the order of the rows where its ranks or scores tie."""
        users = held_out.user_ids
        own = unprotected_pairs(self.rows, IdIndex(users), catalogue)
        rows, positions = IdIndex(own.user_ids).find(users), catalogue.find(own.item_ids)
        if n_missing := np.count_nonzero(rows < 0):
            warn(
                f"{n_missing:,} of {len(users):,} test users have no recommendations, such as "
                f"{listed(users[rows < 0][:1])}, and count as misses. The table's users are "
                f"spelled like {listed(self.rows.user_ids[:1])}."
            )
        if (positions < 0).all():
            warn(
                f"The data has no item of the recommendations, such as "
                f"{listed(self.rows.item_ids[:1])}. Its own are like {listed(catalogue.ids[:1])}."
            )
        width = min(k, int(np.diff(events_of(self.rows).indptr).max()))
        step = max(1, _RESULTS_PER_BLOCK // width)
        for first in range(0, len(rows), step):
            events: Any = events_of(self.rows).take_users(rows[first : first + step])
            keys = events.ratings if self.order == "rank" else -events.ratings
            owners, places = events.users, places_in_rows(np.diff(events.indptr))
            fits = places < width
            best = np.lexsort((events.lines, keys, owners))[fits]
            lists = np.full((events.shape[0], width), -1, np.int32)
            lists[owners[fits], places[fits]] = positions[events.items[best]]
            yield lists
