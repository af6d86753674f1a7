"""Test interactions lined up, by id, with the histories that should predict them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.data.convert import (
    Histories,
    as_histories,
    warn_if_all_unknown,
    warn_if_counted_from_one,
    with_ids,
)
from oxicuda_py.data.events import Mask
from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import DimensionMismatch, InvalidData, warn
from oxicuda_py.sparse.keys import rows_or_empty
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets


@dataclass(frozen=True)
class HeldOut:
    """A row for each user who has relevant test items, over a model's catalogue."""

    histories: Histories
    relevant: sp.csr_array  # those that the catalogue has
    n_relevant: Offsets  # all of them: an item that the model does not know is a miss
    is_stranger: Mask  # whether the training data lacks even the user's id
    lots: Doubles  # by item, to break ties

    @classmethod
    def of(cls, items: IdIndex, rule: ValueRule, train: Any, test: Any) -> "HeldOut":
        named_train = with_ids(train, rule)
        histories = as_histories(train if named_train is None else named_train, items, rule)
        warn_if_all_unknown(histories, items)
        if named_train is not None:
            warn_if_counted_from_one(named_train.item_ids, items)
        named_test = with_ids(test, rule, needs_kinds=False)
        if named_test is not None:
            test, rule = named_test, _rule_of_relevance(rule, named_test.rule)
        known = everything = as_histories(test, items, rule)
        if known.n_unknown:
            everything = as_histories(test, IdIndex(test.item_ids), rule)
        n_relevant = np.diff(_positive(everything.values).indptr).astype(np.int64)
        users = np.flatnonzero(n_relevant)
        if not len(users):
            raise InvalidData(
                "The test data has no interaction with a positive value, so there is nothing to "
                "predict. Hold out more, or lower the threshold."
            )
        rows = IdIndex(histories.user_ids).find(known.user_ids)[users]
        _require_comparable_users(named_train is None, named_test is None, histories, known)
        values, seen = (rows_or_empty(part, rows) for part in (histories.values, histories.seen))
        return cls(
            Histories(values, seen, known.user_ids[users], histories.unknown, False),
            rows_or_empty(_positive(known.values), users),
            n_relevant[users],
            rows < 0,
            _draw_lots(histories.seen, known.seen),
        )

    @property
    def is_new(self) -> Mask:
        """Whether each user has no history."""
        return np.diff(self.histories.seen.indptr) == 0

    def among(self, items: Indices) -> "HeldOut":
        """As if only these items had been held out."""
        relevant = self.relevant.copy()
        relevant.data[~np.isin(relevant.indices, items)] = 0
        relevant.eliminate_zeros()
        n_relevant = np.diff(relevant.indptr).astype(np.int64)
        users, (values, seen, user_ids, *_) = np.flatnonzero(n_relevant), self.histories
        histories = self.histories._replace(
            values=values[users], seen=seen[users], user_ids=user_ids[users]
        )
        return HeldOut(
            histories, relevant[users], n_relevant[users], self.is_stranger[users], self.lots
        )

    def in_order_of(self, popularity: NDArray[np.number], pool: Indices | None = None) -> Indices:
        """The items, most popular first. Ties go by lot, so that no item's name counts."""
        order = np.lexsort((self.lots, -popularity)).astype(np.int32)
        return order if pool is None else order[np.isin(order, pool)]

    def count_unreachable(self, popularity: Offsets, allow_seen: bool) -> dict[str, int]:
        """The test pairs that no model of this training data could predict, by cause."""
        n_learned = int(np.count_nonzero(popularity[self.relevant.indices]))
        repeats = self.relevant.multiply(self.histories.seen).tocsr()
        return {
            "untrained_items": int(self.n_relevant.sum()) - n_learned,
            "repeats": 0 if allow_seen else int(np.count_nonzero(popularity[repeats.indices])),
        }

    def warn_if_mostly_unreachable(self, allow_seen: bool) -> None:
        """Such metrics tell of a mistake in the data, not of the model."""
        total = int(self.n_relevant.sum())
        n_repeats = 0 if allow_seen else self.relevant.multiply(self.histories.seen).nnz
        n_of_strangers = int(np.diff(self.relevant.indptr)[self.is_stranger].sum())
        causes = {
            "are of items that the model does not know": total - self.relevant.nnz,
            "are of users with no history": n_of_strangers,
            "are in the training data too (to predict those, pass allow_seen=True)": n_repeats,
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


def _draw_lots(*parts: sp.csr_array) -> Doubles:
    """A random number for each item that follows from its users alone.

    Two items draw the same only if they have the same users, and then no metric tells them apart.
    """
    random = np.random.default_rng(0)
    return np.sum([random.random(part.shape[0]) @ part for part in parts], axis=0) * 1009 % 1


def _require_comparable_users(
    train_is_bare: bool, test_is_bare: bool, train: Histories, test: Histories
) -> None:
    n_train, n_test = len(train.user_ids), len(test.user_ids)
    if train_is_bare and test_is_bare:
        if n_train != n_test:
            raise DimensionMismatch(
                f"train has {n_train:,} rows and test has {n_test:,}. Matrices need the same "
                "users in the same order; Interactions and DataFrames are matched by id."
            )
    elif train_is_bare or test_is_bare:
        bare, named = (train, test) if train_is_bare else (test, train)
        strangers = named.user_ids[IdIndex(bare.user_ids).find(named.user_ids) < 0]
        if len(strangers):
            raise InvalidData(
                f"The users of a matrix are 0…{len(bare.user_ids) - 1}, and the other data names "
                f"{listed(strangers)}. Give train and test both with ids, or both as matrices."
            )


def _positive(values: sp.csr_array) -> sp.csr_array:
    return values if values.data.min(initial=1) > 0 else values > 0
