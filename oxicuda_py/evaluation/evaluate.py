"""Judging a model, by ranking the whole catalogue for each user."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.choices import Choices, repeats_choice
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, reading_of, under_rule, whole_of
from oxicuda_py.data.pruning import uncounted
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.evaluation.baselines import BASELINES, Baselines
from oxicuda_py.evaluation.foreign import ForeignLists
from oxicuda_py.evaluation.held_out import HeldOut, protocol_of
from oxicuda_py.evaluation.leaks import require_unseen
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.queries import BY_USER, TOGETHER
from oxicuda_py.io.convert import as_interactions, with_ids
from oxicuda_py.io.tables import as_frame
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.popularity import item_popularity
from oxicuda_py.serving.ranking import NO_SIGNAL, Progress
from oxicuda_py.serving.recommendations import Recommendations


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


def _rule_or_lists(source: Any) -> str | ForeignLists:
    if isinstance(source, ForeignLists) or (isinstance(source, str) and source in BASELINES):
        return source
    if not isinstance(source, os.PathLike | Recommendations) and as_frame(source) is None:
        raise InvalidConfig(
            f"model must be a fitted SLIM or an EASE, one of {', '.join(map(repr, BASELINES))}, or "
            f"a table of recommendations, not {source!r:.40}."
        )
    return ForeignLists.of(source)
