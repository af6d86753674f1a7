"""Anyone's recommendations, as a table of user, item and rank or score."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import UnknownId, warn
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.io import read_lists
from oxicuda_py.io.convert import as_histories
from oxicuda_py.io.requests import unprotected_pairs
from oxicuda_py.serving.recommendations import Recommendations
from oxicuda_py.sparse.keys import among, pair_keys, places_in_rows, rows_or_empty
from oxicuda_py.sparse.rows import Indices, Offsets

_RESULTS_PER_BLOCK = 1 << 20
_MOST_UNMATCHED = 0.5


class ForeignLists(NamedTuple):
    rows: Interactions
    order: str  # the column that its ratings came from

    @classmethod
    def of(cls, source: Any, recipe: Any = None) -> "ForeignLists":
        source = source.to_frame() if isinstance(source, Recommendations) else source
        return cls(*read_lists(source, recipe or {}))

    def judged(self, held_out: HeldOut, catalogue: IdIndex, k: Any, n_trained: int) -> Evaluation:
        users, longest = held_out.user_ids, int(np.max(k))
        own = unprotected_pairs(self.rows, IdIndex(users), catalogue)
        rows, positions = IdIndex(own.user_ids).find(users), catalogue.find(own.item_ids)
        # A user without a history may well be new to the other system too.
        is_known = (sizes := held_out.queries.sizes) >= min(sizes.max(), 1)
        if np.mean(rows[is_known] < 0) > _MOST_UNMATCHED:
            raise UnknownId(
                f"The recommendations lack most of the test's users, such as "
                f"{listed(users[rows < 0][:1])}. Theirs are spelled like "
                f"{listed(own.user_ids[:1])}. Spell them alike, or select the test's users."
            )
        if np.mean(positions[events_of(own).items] < 0) > _MOST_UNMATCHED:
            raise UnknownId(
                f"The data lacks most items of the recommendations, such as "
                f"{listed(own.item_ids[positions < 0][:1])}. Its own are spelled like "
                f"{listed(catalogue.ids[:1])}. Spell them alike."
            )
        if n_missing := np.count_nonzero(rows[is_known] < 0):
            warn(
                f"{n_missing:,} of {len(users):,} test users have no recommendations, such as "
                f"{listed(users[(rows < 0) & is_known][:1])}. They count as misses, and are left "
                "out of comparisons."
            )
        lengths = np.diff(events_of(own).indptr)[rows[rows >= 0]]
        is_short = lengths < np.minimum(longest, n_trained - sizes[rows >= 0])
        result = measure(
            self._blocks(rows, positions, longest), held_out, k, n_trained, details=True
        )
        short_length = int(np.median(lengths[is_short])) if is_short.mean() > 0.5 else None
        return replace(result, _is_unlisted=rows < 0, _short_length=short_length)

    def repeats(self, histories: Interactions) -> bool:
        """Whether the lists hold users' own items."""
        lists = as_histories(self.rows, IdIndex(histories.item_ids), PAIRS_ONLY)
        rows = IdIndex(histories.user_ids).find(self.rows.user_ids)
        seen = rows_or_empty(events_of(histories).targets(histories.rule).pattern(), rows)
        keys = (pair_keys(each, histories.shape[1]) for each in (lists.seen, seen))
        return bool(among(*keys).any())

    def _blocks(self, rows: Offsets, positions: Offsets, k: int) -> Iterator[Indices]:
        """Each list as it is, in the order of the rows where its ranks or scores tie."""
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
