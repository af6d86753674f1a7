"""Anyone's recommendations, as a table of user, item and rank or score."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.convert import with_ids
from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidData, warn
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.sparse.keys import places_in_rows
from oxicuda_py.sparse.rows import Indices

_RESULTS_PER_BLOCK = 1 << 20


class ForeignLists(NamedTuple):
    rows: Interactions
    order: str  # the column that its ratings came from

    @classmethod
    def of(cls, frame: Any) -> "ForeignLists":
        return cls.read(lambda **options: with_ids(frame, ValueRule(), **options))

    @classmethod
    def read(cls, read: Callable[..., Any]) -> "ForeignLists":
        """`read` takes options of `read_interactions`."""
        for order in ("rank", "score"):
            try:
                lists = cls(read(rating_column=order, time_column=False), order)
            except InvalidData as error:
                if "does not name exactly one column" not in str(error):
                    raise
            else:
                lists._require_distinct()
                return lists
        raise InvalidData("Recommendations need the columns user, item, and rank or score.")

    def _require_distinct(self) -> None:
        events = events_of(self.rows)
        if len(repeats := np.flatnonzero(~events.opens_pair)):
            user, item = (
                self.rows.user_ids[events.users[repeats[:1]]],
                self.rows.item_ids[events.items[repeats[:1]]],
            )
            raise InvalidData(
                f"The recommendations list {listed(item)} twice for {listed(user)}. Give one list "
                "for each user."
            )

    def blocks(self, held_out: HeldOut, catalogue: IdIndex, k: int) -> Iterator[Indices]:
        """Each list as it is, in the order of the rows where its ranks or scores tie."""
        users = held_out.histories.user_ids
        rows, positions = (
            IdIndex(self.rows.user_ids).find(users),
            catalogue.find(self.rows.item_ids),
        )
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
