"""Test interactions lined up, by id, with the histories that should predict them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py import checks
from oxicuda_py.choices import Choice
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, listed
from oxicuda_py.data.interactions import events_of
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import DimensionMismatch, InvalidData, argument, warn
from oxicuda_py.evaluation.leaks import is_later
from oxicuda_py.evaluation.queries import (
    BY_USER,
    EVENTS_PER_BLOCK,
    NEXT_ITEM,
    TOGETHER,
    Queries,
    by_event,
)
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.io.convert import as_histories, refuse_if_counted_from_one, with_ids
from oxicuda_py.serving.filters import Eligible
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.ranking import Progress, part_of
from oxicuda_py.sparse.keys import among, changes, kept_entries, pair_keys, row_range, rows_or_empty
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

ADVICE_ON_SESSIONS = f"if users are sessions or baskets, pass {argument('next_item', True)}"
_FEW_HISTORIES = 0.1  # as a share of the test's users
_PREDICTIONS = {
    BY_USER: ("each user's held-out items", "next_item"),
    NEXT_ITEM: ("each next item, from the user's earlier ones", "next_item"),
    TOGETHER: ("each item of a basket, from the others", "together"),
}


@dataclass(frozen=True)
class HeldOut:
    """Queries, each with its relevant test items, over a model's catalogue."""

    protocol: str
    queries: Queries
    user_ids: Ids  # of each query; a user's queries are consecutive
    relevant: Rows  # those that the catalogue has
    n_relevant: Offsets  # all of them, since an item that the model does not know is a miss
    is_stranger: Mask  # whether the user is missing from training, and not just a new customer
    n_items: int
    follows: bool  # whether users' test events may be the ones that came after their histories
    pool: Indices | None = None  # the only items to rank, ascending

    @classmethod
    def of(
        cls, items: IdIndex, rule: ValueRule, train: Any, test: Any, protocol: str | None = BY_USER
    ) -> "HeldOut":
        """With no protocol, users of whom hardly any has a history are taken for sessions."""
        named_train = with_ids(train, rule)
        past = as_histories(train if named_train is None else named_train, items, rule)
        past.check_spelling(items)
        if named_train is not None:
            refuse_if_counted_from_one(named_train.item_ids, items)
        named_test = with_ids(test, rule, needs_kinds=False)
        if named_test is not None:
            test, rule = named_test, _rule_of_relevance(rule, named_test.rule)
            if events_of(test).kinds is None:  # All that it holds is to be predicted.
                rule = replace(rule, target_event=None)
        future = as_histories(test, items, rule)
        if len(future.unknown):  # They are numbered after the catalogue's.
            future = as_histories(test, _extended(items, future.unknown), rule)
        wanted = replace(future, events=future.events.targets(rule)).values
        relevant = kept_entries(wanted, wanted.values > 0)
        users = np.flatnonzero(relevant.lengths)
        if not len(users):
            raise InvalidData(
                "The test data has no interaction with a positive value, so there is nothing to "
                "predict. Hold out more, or lower the threshold."
            )
        train_users, test_users = as_ids(past.user_ids), as_ids(future.user_ids)
        _require_comparable_users(named_train is None, named_test is None, train_users, test_users)
        rows, user_ids = IdIndex(train_users).find(test_users[users]), test_users[users]
        past, future = past.take(rows), future.take(users)
        queries, relevant = Queries(past, np.arange(len(rows))), rows_or_empty(relevant, users)
        has_few_histories = np.mean(queries.sizes > 0) < _FEW_HISTORIES
        is_in_future = is_later(named_test, named_train)
        are_sessions = protocol is None and has_few_histories and is_in_future
        if are_sessions or protocol not in (None, BY_USER):
            try:
                queries, relevant, asking, protocol = by_event(past, future, protocol or NEXT_ITEM)
                rows, user_ids = np.zeros_like(asking), user_ids[asking]
            except InvalidData:
                if not are_sessions:  # Otherwise they are only new users with one event each.
                    raise
        known = kept_entries(relevant, relevant.indices < len(items))
        is_stranger = (rows < 0) & (has_few_histories or not is_in_future)
        details = relevant.lengths, is_stranger, len(items), _follows(future.events, past.events)
        return cls(protocol or BY_USER, queries, user_ids, known, *details)

    @property
    def choice(self) -> Choice:
        return Choice("predicts", *_PREDICTIONS[self.protocol])

    @property
    def share_of_repeats(self) -> float:
        return float(self.is_repeat.sum() / self.n_relevant.sum())

    @cached_property
    def is_repeat(self) -> Mask:
        """For each relevant item, whether the history has it."""
        parts, first = [], 0
        for histories in self.queries.blocks():
            relevant = row_range(self.relevant, first, first := first + len(histories))
            seen = pair_keys(histories.seen, self.n_items)
            parts.append(among(pair_keys(relevant, self.n_items), seen))
        return np.concatenate(parts)

    @cached_property
    def history_lengths(self) -> Offsets:
        """The distinct items in each query's history."""
        return np.concatenate([each.events.pattern().lengths for each in self.queries.blocks()])

    @cached_property
    def users(self) -> tuple[Offsets, pd.Index]:
        """The number of each query's user, and the ids of those numbers."""
        opens_user = changes(self.user_ids)
        return np.cumsum(opens_user) - 1, pd.Index(self.user_ids[opens_user], name="user")

    def items_of_histories(self) -> Mask:
        is_used = np.zeros(self.n_items, bool)
        for histories in self.queries.blocks():
            is_used[histories.events.items] = True
        return is_used

    def take(self, rows: Offsets) -> "HeldOut":
        """These queries, which ascend."""
        return replace(
            self,
            queries=self.queries.take(rows),
            user_ids=self.user_ids[rows],
            relevant=rows_or_empty(self.relevant, rows),
            n_relevant=self.n_relevant[rows],
            is_stranger=self.is_stranger[rows],
        )

    def at_most(self, n_queries: int) -> "HeldOut":
        """A random part, which is quick to judge again and again."""
        drawn = np.random.default_rng(0).permutation(len(self.user_ids))[:n_queries]
        if self.protocol != BY_USER:
            n_fitting = np.cumsum(self.queries.sizes[drawn]).searchsorted(EVENTS_PER_BLOCK)
            drawn = drawn[: max(n_fitting, 1)]
        return self if len(drawn) == len(self.user_ids) else self.take(np.sort(drawn))

    def among(self, pool: Indices) -> "HeldOut":
        """As if only these items had been held out, and could be recommended."""
        relevant = kept_entries(self.relevant, among(self.relevant.indices, pool))
        narrowed = replace(self, relevant=relevant, n_relevant=relevant.lengths, pool=pool)
        return narrowed.take(np.flatnonzero(relevant.lengths))

    def lists_of(
        self,
        model: ItemModel,
        k: int,
        allow_seen: bool,
        no_signal: str = "keep",
        progress: Progress = None,
    ) -> Iterator[Indices]:
        """The model's list for each query in turn, as it would serve it."""
        n_done, n_queries = 0, len(self.user_ids)
        for histories in self.queries.blocks():
            for batch in model.recommend_batches(
                histories,
                k,
                candidates=Eligible(self.pool),
                allow_seen=allow_seen,
                no_signal=no_signal,
                progress=part_of(progress, n_done, n_done := n_done + len(histories), n_queries),
            ):
                yield batch.indices

    def counts(self, popularity: Offsets, allow_seen: bool) -> dict[str, int]:
        """The test users and pairs, and those that no model of this data could predict."""
        is_learned, n_pairs = popularity[self.relevant.indices] > 0, int(self.n_relevant.sum())
        n_untrained = n_pairs - int(is_learned.sum())
        n_hidden = 0 if allow_seen else int((is_learned & self.is_repeat).sum())
        return {
            "users": len(self.users[1]),
            "new_users": int((self.queries.sizes == 0).sum()),
            "pairs": n_pairs,
            "repeat_pairs": int(self.is_repeat.sum()),
            "untrained_pairs": n_untrained,
            "unreachable_pairs": n_untrained + n_hidden,
        }

    def warn_if_mostly_unreachable(self, allow_seen: bool) -> None:
        """Such metrics tell of a mistake in the data, not of the model."""
        total, known = int(self.n_relevant.sum()), self.relevant.lengths
        has_no_history = self.is_stranger if self.queries.sizes.any() else slice(None)
        remedy = argument("allow_seen", True)
        causes = {
            "are of items that the model does not know": total - len(self.relevant.indices),
            f"are of users with no history ({ADVICE_ON_SESSIONS})": known[has_no_history].sum(),
            f"are in the training data too (to predict those, pass {remedy})": (
                0 if allow_seen else self.is_repeat.sum()
            ),
        }
        if 2 * sum(causes.values()) > total:
            counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
            warn(
                f"Most of the {total:,} test interactions cannot be predicted: {counts}. Or check "
                "that train and test are the two parts of one split, with ids spelled alike."
            )


def protocol_of(next_item: Any, together: Any) -> str | None:
    """None if neither is given."""
    flags = checks.optional_flag("next_item", next_item), checks.optional_flag("together", together)
    if flags == (None, None):
        return None
    return TOGETHER if together else NEXT_ITEM if next_item else BY_USER


def _extended(items: IdIndex, others: Ids) -> IdIndex:
    return IdIndex([*items.ids.tolist(), *others.tolist()])


def _follows(later: Events, earlier: Events) -> bool:
    """Without times on both sides, the rows' order cannot tell that it is not so."""
    if later.times is None or earlier.times is None:
        return earlier.times is not None or earlier.lines is not None
    firsts = np.minimum.reduceat(later.times, later.indptr[:-1])
    return bool((earlier.times <= firsts.repeat(np.diff(earlier.indptr))).all())


def _rule_of_relevance(model: ValueRule, test: ValueRule) -> ValueRule:
    model = replace(model, target_event=model.target_event or test.target_event)
    if test.event_values != model.event_values:
        return test
    if test.threshold is None:
        return model
    return replace(model, threshold=test.threshold, ignore_ratings=test.ignore_ratings)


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
