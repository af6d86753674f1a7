"""Anyone's recommendations, as a table of user, item and rank or score."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.columns import named_columns
from oxicuda_py.data.tables.frames import Frame, as_frame
from oxicuda_py.data.tables.id_columns import unprotected_pairs
from oxicuda_py.data.tables.log import read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, warn
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.sparse.keys import places_in_rows
from oxicuda_py.sparse.rows import Indices

_RESULTS_PER_BLOCK = 1 << 20


class ForeignLists(NamedTuple):
    rows: Interactions
    order: str  # the column that its ratings came from

    @classmethod
    def of(cls, frame: Any) -> "ForeignLists":
        return cls.read(Frame(as_frame(frame)), Options.for_pairs({}))

    @classmethod
    def read(cls, table: Table, options: Options) -> "ForeignLists":
        orders = [name for name in ("rank", "score") if named_columns(table.names or (), name)]
        if not orders:
            raise InvalidData("Recommendations need the columns user, item, and rank or score.")
        rows = read_log(
            table, replace(options, rule=ValueRule(), rating_column=orders[0]), np.float64
        )
        if len(repeats := np.flatnonzero(~events_of(rows).opens_pair)[:1]):
            user = listed(rows.user_ids[events_of(rows).users[repeats]])
            item = listed(rows.item_ids[events_of(rows).items[repeats]])
            raise InvalidData(
                f"The recommendations list {item} twice for {user}. Give one list for each user."
            )
        return cls(rows, orders[0])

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
