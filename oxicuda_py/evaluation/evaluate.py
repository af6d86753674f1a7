"""Judging a model, a baseline or anyone's lists, over the whole catalogue."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py import checks
from oxicuda_py.choices import Choices, repeats_choice
from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    reading_of,
    uncounted,
    under_rule,
    whole_of,
)
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import InvalidConfig, UnknownId, argument, warn
from oxicuda_py.evaluation.baselines import BASELINES, Baselines
from oxicuda_py.evaluation.held_out import HeldOut, protocol_of
from oxicuda_py.evaluation.leaks import require_unseen
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.queries import BY_USER, TOGETHER
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.io import read_lists
from oxicuda_py.io.convert import as_histories, as_interactions, with_ids
from oxicuda_py.io.requests import unprotected_pairs
from oxicuda_py.io.tables import as_frame
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.popularity import item_popularity
from oxicuda_py.serving.ranking import NO_SIGNAL, Progress
from oxicuda_py.serving.recommendations import Recommendations
from oxicuda_py.sparse.keys import among, pair_keys, places_in_rows, rows_or_empty
from oxicuda_py.sparse.rows import Indices, Offsets

_RESULTS_PER_BLOCK = 1 << 20
_MOST_UNMATCHED = 0.5


def evaluate(
    model: Any,
    train: Any,
    test: Any,
    k: int | Sequence[int] = 20,
    *,
    allow_seen: bool | None = None,
    no_signal: str = "keep",
    details: bool = False,
    baselines: Any = False,
    against: Any = None,
    next_item: bool | None = None,
    together: bool | None = None,
    progress: Progress = None,
) -> Any:
    """How well the model's top k, from each user's `train` history, predict their `test` items.

    The lists are those that `recommend` serves, from the whole catalogue. Each metric is averaged
    over the users who have a relevant test item, which is one with a positive value under the
    model's rule. A threshold that `test` was read with replaces the model's. A model that has seen
    the test data is refused.

    Parameters
    ----------
    model : fitted SLIM, EASE or ItemModel, the name of a baseline, or a table of recommendations
        "popular" lists the most popular items of `train`, and "recent" those of late. "again"
        lists the user's own items, and "next" what most often followed their last. With kinds of
        event, "converting" lists the user's own items by their rates of conversion. Each is tuned
        on the last fifth of `train`. A table has the columns user, item, and rank or score, and
        its lists are judged as they are.
    train, test : Interactions, path, DataFrame or matrix
        Users and items are matched by id. A test item that the model does not know is a miss, and
        a test user who is not in `train` has an empty history.
    k : int or list of int, default 20
        With a list, the metrics are named as in "ndcg@20".
    allow_seen : bool, optional
        Whether a user's own items may be recommended. By default, only for a model with `repeats`
        and for "again".
    no_signal : {"keep", "drop", "popular"}, default "keep"
        What becomes of the places for which the model has no positive score, as in `recommend`.
    details : bool, default False
        Whether to return an `Evaluation`, with each user's metrics and confidence intervals.
    baselines : bool or training data, default False
        Whether to judge the baselines that apply too, and return an `Evaluation` that has them.
        They learn from `train`, or from the data given here where `train` is only the histories.
    against : path or table, optional
        Another system's lists, to be judged on the same test. An `Evaluation` is returned.
    next_item : bool, optional
        Predict each test event from all of its user's earlier ones, in `train` or in `test`, and
        average over events. Where nearly every user is one basket, it acts as `together`. By
        default a tuned model is judged as it was tuned, and any other in this way only if hardly
        any user of a later test has a history.
    together : bool, optional
        Predict each test item from the other items of its basket: those of its user and time.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    dict or Evaluation
        "recall", "ndcg", "precision", "map", "mrr", "hit_rate" and "coverage", each from 0 to 1.
    """
    details, protocol = checks.flag("details", details), protocol_of(next_item, together)
    checks.one_of("no_signal", no_signal, NO_SIGNAL)
    ks = checked_lengths(k)
    allow_seen = checks.optional_flag("allow_seen", allow_seen)
    if hasattr(type(model), "item_model_"):
        model = model.item_model_
    if isinstance(model, ItemModel):
        allow_seen, rule, recipe = model.allows_seen(allow_seen), model.rule, model.reading
        as_fitted = TOGETHER if model.parameters.get("together") else model.tuning.get("protocol")
        protocol, catalogue = protocol or as_fitted, model.contents.items
        train = with_ids(train, rule, recipe) or train
    else:
        model, data = _rule_or_lists(model), as_interactions(train)
        rule, recipe, catalogue = data.rule, reading_of(data).options, IdIndex(data.item_ids)
        if allow_seen is None:
            allow_seen = model == "again" if isinstance(model, str) else model.repeats(data)
    if (named_test := with_ids(test, rule, recipe, needs_kinds=False)) is not None:
        test = whole_of(named_test) if allow_seen else named_test
        train = train if isinstance(model, ItemModel) else data
    train = uncounted(train) if isinstance(train, Interactions) else train
    if (against is not None or isinstance(model, ForeignLists)) and protocol != BY_USER:
        if protocol is not None:
            raise InvalidConfig(
                "Another system has one list for each user, and cannot be judged on each next "
                f"item or basket. Leave it out, or pass {argument('next_item', False)}."
            )
        protocol = BY_USER
    n_trained = len(catalogue)
    if isinstance(model, ForeignLists) and named_test is not None:
        new = test.item_ids[catalogue.find(test.item_ids) < 0]  # Another system may know them.
        catalogue = IdIndex([*catalogue.ids.tolist(), *new.tolist()])
    held_out = HeldOut.of(catalogue, rule, train, test, protocol)
    details = details or baselines is not False or against is not None

    def rules() -> Baselines:
        source = train if isinstance(baselines, bool) else baselines
        learned = under_rule(as_interactions(source), rule)
        return Baselines(learned, catalogue, longest(ks), allow_seen, held_out.protocol)

    if isinstance(model, ItemModel):
        require_unseen(model, train, test)
        held_out.warn_if_mostly_unreachable(allow_seen)
        lists = held_out.lists_of(model, longest(ks), allow_seen, no_signal, progress)
        result, popularity = (
            measure(lists, held_out, ks, None, details, allow_seen),
            model.item_popularity,
        )
    else:
        popularity = np.pad(item_popularity(data.matrix), (0, len(catalogue) - n_trained))
        if isinstance(model, str):
            result = measure(
                rules().lists(model, held_out), held_out, ks, None, details, allow_seen
            )
        else:
            result = model.judged(held_out, catalogue, ks, n_trained)
    if not details:
        return result.metrics
    if baselines is not False:
        result.baselines.update(rules().judged(held_out, test, ks))
    if against is not None:
        histories = under_rule(train, rule) if isinstance(train, Interactions) else train
        against = against if isinstance(against, ForeignLists) else ForeignLists.of(against, recipe)
        against = evaluate(against, histories, test, ks, allow_seen=allow_seen, details=True)
    choices = getattr(train, "choices", Choices()).then(repeats_choice(allow_seen), held_out.choice)
    counts = held_out.counts(popularity, allow_seen)
    return replace(result, counts=counts, against=against, choices=choices)


def checked_lengths(k: Any) -> int | list[int]:
    if not np.iterable(k) or isinstance(k, str):
        return checks.whole_number("k", k)
    return [checks.whole_number("k", each) for each in list(k) or [k]]


def longest(k: int | list[int]) -> int:
    return k if isinstance(k, int) else max(k)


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


def _rule_or_lists(source: Any) -> str | ForeignLists:
    if isinstance(source, ForeignLists) or (isinstance(source, str) and source in BASELINES):
        return source
    if not isinstance(source, os.PathLike | Recommendations) and as_frame(source) is None:
        raise InvalidConfig(
            f"model must be a fitted SLIM or an EASE, one of {', '.join(map(repr, BASELINES))}, or "
            f"a table of recommendations, not {source!r:.40}."
        )
    return ForeignLists.of(source)
