"""Test interactions lined up, by id, with the histories that should predict them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.convert import as_histories, warn_if_counted_from_one, with_ids
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, listed
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import DimensionMismatch, InvalidData, argument, warn
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.popularity import fill_in_order
from oxicuda_py.serving.ranking import Progress
from oxicuda_py.sparse.keys import among, kept_entries, pair_keys, row_range, rows_or_empty
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets, Rows


@dataclass(frozen=True)
class HeldOut:
    """A row for each user who has relevant test items, over a model's catalogue."""

    histories: Histories
    user_ids: Ids
    relevant: Rows  # those that the catalogue has
    n_relevant: Offsets  # all of them, since an item that the model does not know is a miss
    is_stranger: Mask  # whether the training data lacks even the user's id
    tie_breaks: Doubles  # a random number for each item
    pool: Indices | None = None  # the only items to rank, ascending

    @classmethod
    def of(cls, items: IdIndex, rule: ValueRule, train: Any, test: Any) -> "HeldOut":
        named_train = with_ids(train, rule)
        histories = as_histories(train if named_train is None else named_train, items, rule)
        histories.warn_if_all_unknown(items)
        if named_train is not None:
            warn_if_counted_from_one(named_train.item_ids, items)
        named_test = with_ids(test, rule, needs_kinds=False)
        if named_test is not None:
            test, rule = named_test, _rule_of_relevance(rule, named_test.rule)
        known = everything = as_histories(test, items, rule)
        if len(known.unknown):
            everything = as_histories(test, IdIndex(test.item_ids), rule)
        n_relevant = _positive(everything.values).lengths
        users = np.flatnonzero(n_relevant)
        if not len(users):
            raise InvalidData(
                "The test data has no interaction with a positive value, so there is nothing to "
                "predict. Hold out more, or lower the threshold."
            )
        train_users, test_users = as_ids(histories.user_ids), as_ids(known.user_ids)
        _require_comparable_users(named_train is None, named_test is None, train_users, test_users)
        rows = IdIndex(train_users).find(test_users[users])
        return cls(
            histories.take(rows),
            test_users[users],
            rows_or_empty(_positive(known.values), users),
            n_relevant[users],
            rows < 0,
            _tie_breaks(histories.events, known.events),
        )

    @property
    def n_items(self) -> int:
        return len(self.tie_breaks)

    @cached_property
    def is_repeat(self) -> Mask:
        """For each relevant item, whether the history has it."""
        seen = pair_keys(self.histories.seen, self.n_items)
        return among(pair_keys(self.relevant, self.n_items), seen)

    def among(self, pool: Indices) -> "HeldOut":
        """As if only these items had been held out, and could be recommended."""
        relevant = kept_entries(self.relevant, among(self.relevant.indices, pool))
        rows = np.flatnonzero(relevant.lengths)
        queries = self.histories.take(rows), self.user_ids[rows], rows_or_empty(relevant, rows)
        return HeldOut(
            *queries, relevant.lengths[rows], self.is_stranger[rows], self.tie_breaks, pool
        )

    def in_order_of(self, popularity: NDArray[np.number]) -> Indices:
        """The items, most popular first. Ties fall at random, so that no name counts."""
        order = np.lexsort((self.tie_breaks, -popularity)).astype(np.int32)
        return order if self.pool is None else order[among(order, self.pool)]

    def lists_of(
        self,
        model: ItemModel,
        k: int,
        allow_seen: bool = False,
        no_signal: str = "popular",
        progress: Progress = None,
    ) -> Iterator[Indices]:
        """The model's list for each row in turn."""
        fills = no_signal == "popular"
        order, first = self.in_order_of(model.current_popularity), 0
        for batch in model.recommend_batches(
            self.histories,
            k,
            candidates=None if self.pool is None else model.item_ids[self.pool],
            allow_seen=allow_seen,
            no_signal="drop" if fills else no_signal,
            progress=progress,
        ):
            lists, start = batch.indices, first
            first += len(lists)
            if fills and batch.n_weak_users:
                seen = row_range(self.histories.seen, start, first)
                hidden = Rows.empty(len(lists)) if allow_seen else seen
                fill_in_order(lists, order, hidden, self.n_items)
            yield lists

    def counts(self, popularity: Offsets, allow_seen: bool) -> dict[str, int]:
        """The test users and pairs, and those that no model of this data could predict."""
        is_learned, n_pairs = popularity[self.relevant.indices] > 0, int(self.n_relevant.sum())
        n_untrained = n_pairs - int(is_learned.sum())
        n_hidden = 0 if allow_seen else int((is_learned & self.is_repeat).sum())
        return {
            "users": len(self.user_ids),
            "new_users": int((self.histories.seen.lengths == 0).sum()),
            "pairs": n_pairs,
            "repeat_pairs": int(self.is_repeat.sum()),
            "untrained_pairs": n_untrained,
            "unreachable_pairs": n_untrained + n_hidden,
        }

    def warn_if_mostly_unreachable(self, allow_seen: bool) -> None:
        """Such metrics tell of a mistake in the data, not of the model."""
        total, remedy = int(self.n_relevant.sum()), argument("allow_seen", True)
        causes = {
            "are of items that the model does not know": total - len(self.relevant.indices),
            "are of users with no history": int(self.relevant.lengths[self.is_stranger].sum()),
            f"are in the training data too (to predict those, pass {remedy})": (
                0 if allow_seen else int(self.is_repeat.sum())
            ),
        }
        if 2 * sum(causes.values()) > total:
            counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
            warn(
                f"Most of the {total:,} test interactions cannot be predicted: {counts}. Check "
                "that train and test are the two parts of one split, with ids spelled alike."
            )


def _rule_of_relevance(model: ValueRule, test: ValueRule) -> ValueRule:
    if test.event_values != model.event_values:
        return test
    if test.threshold is None:
        return model
    return replace(model, threshold=test.threshold, ignore_ratings=test.ignore_ratings)


def _tie_breaks(*parts: Events) -> Doubles:
    """A random number for each item that follows from its users alone.

    Two items draw the same only if they have the same users, and then no metric tells them apart.
    """
    random = np.random.default_rng(0)
    sums = [random.random(part.shape[0]) @ part.pattern().to_csr(part.n_items) for part in parts]
    return np.sum(sums, axis=0) * 1009 % 1


def _require_comparable_users(
    train_is_bare: bool, test_is_bare: bool, train: Ids, test: Ids
) -> None:
    if train_is_bare and test_is_bare:
        if len(train) != len(test):
            raise DimensionMismatch(
                f"train has {len(train):,} rows and test has {len(test):,}. Matrices need the same "
                "users in the same order; Interactions and DataFrames are matched by id."
            )
    elif train_is_bare or test_is_bare:
        bare, named = (train, test) if train_is_bare else (test, train)
        if len(strangers := named[IdIndex(bare).find(named) < 0]):
            raise InvalidData(
                f"The users of a matrix are 0…{len(bare) - 1}, and the other data names "
                f"{listed(strangers)}. Give train and test both with ids, or both as matrices."
            )


def _positive(values: Rows) -> Rows:
    return kept_entries(values, values.values > 0)
