"""Judging a model, by ranking the whole catalogue for each user."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.convert import as_interactions, with_ids
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, under_rule
from oxicuda_py.data.tables.frames import as_frame
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.evaluation.baselines import BASELINES, popular_lists, popularity_of
from oxicuda_py.evaluation.foreign import ForeignLists
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.serving.item_model import NO_SIGNAL, ItemModel
from oxicuda_py.serving.ranking import Progress
from oxicuda_py.serving.recommendations import Recommendations


def evaluate(
    model: Any,
    train: Any,
    test: Any,
    k: int | Sequence[int] = 20,
    *,
    allow_seen: bool = False,
    no_signal: str = "popular",
    details: bool = False,
    baselines: Any = False,
    progress: Progress = None,
) -> Any:
    """How well the model's top k, from each user's `train` history, predict their `test` items.

    The whole catalogue is ranked, less the items that the user has seen. Each metric is averaged
    over the users who have a relevant test item, which is one with a positive value under the
    model's rule. A threshold that `test` was read with replaces the model's.

    Parameters
    ----------
    model : fitted SLIM, EASE or ItemModel, "popular", "recent", or a table of recommendations
        The baselines recommend the most popular unseen items of `train`: of all time, or fading at
        the half-life that predicts its last fifth best. A table has the columns user, item, and
        rank or score, and its lists are judged as they are.
    train, test : Interactions, DataFrame or matrix
        Users and items are matched by id. A test item that the model does not know is a miss, and
        a test user who is not in `train` has an empty history.
    k : int or list of int, default 20
        With a list, the metrics are named as in "ndcg@20".
    allow_seen : bool, default False
        Whether a user's own items may be recommended, as for repeat purchases. Split with
        ``keep_repeats=True``, so that the test part has them.
    no_signal : {"popular", "drop", "keep"}, default "popular"
        What takes the places for which the model has no positive score, as in `recommend`. With
        "keep" they go to the items that sort first, so the metrics depend on the items' names.
    details : bool, default False
        Whether to return an `Evaluation`, with each user's metrics and confidence intervals.
    baselines : bool or training data, default False
        Whether to judge the baselines that apply too, and return an `Evaluation` that has them.
        They learn from `train`, or from the data given here where `train` is only the histories.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    dict or Evaluation
        "recall", "ndcg", "precision", "map", "mrr", "hit_rate" and "coverage", each from 0 to 1.
    """
    details, allow_seen = checks.flag("details", details), checks.flag("allow_seen", allow_seen)
    checks.one_of("no_signal", no_signal, NO_SIGNAL)
    ks = checked_lengths(k)
    if hasattr(type(model), "item_model_"):
        model = model.item_model_
    if not isinstance(model, ItemModel):
        result = _judge_without_model(model, train, test, ks, allow_seen)
        return result if details else result.metrics
    train = with_ids(train, model.rule, model.reading) or train
    test = with_ids(test, model.rule, model.reading, needs_kinds=False) or test
    held_out = HeldOut.of(IdIndex(model.item_ids), model.rule, train, test)
    held_out.warn_if_mostly_unreachable(allow_seen)
    lists = held_out.lists_of(model, longest(ks), allow_seen, no_signal, progress)
    result = measure(lists, held_out, ks)
    if baselines is not False:
        popularities = {"popular": model.item_popularity}
        data = under_rule(as_interactions(train if baselines is True else baselines), model.rule)
        # After any other split, the training data holds part of the test data's own time.
        if _is_later(as_interactions(test), data):
            recent = np.append(popularity_of("recent", data, longest(ks), allow_seen), 0)
            popularities["recent"] = recent[IdIndex(data.item_ids).find(model.item_ids)]
        for name, popularity in popularities.items():
            lists = popular_lists(popularity, held_out, longest(ks), allow_seen)
            result.baselines[name] = measure(lists, held_out, ks)
    elif not details:
        return result.metrics
    return replace(result, counts=held_out.counts(model.item_popularity, allow_seen))


def _is_later(test: Interactions, train: Interactions) -> bool:
    after, before = test.times, train.times
    if after is None or before is None or not (len(after) and len(before)):
        return False
    return bool(after.min() >= before.max())


def checked_lengths(k: Any) -> int | list[int]:
    if not np.iterable(k) or isinstance(k, str):
        return checks.whole_number("k", k)
    return [checks.whole_number("k", each) for each in list(k) or [k]]


def longest(k: int | list[int]) -> int:
    return k if isinstance(k, int) else max(k)


def _judge_without_model(
    source: Any, train: Any, test: Any, k: int | list[int], allow_seen: bool
) -> Evaluation:
    source = source.to_frame() if isinstance(source, Recommendations) else source
    is_baseline = isinstance(source, str) and source in BASELINES
    if not (is_baseline or isinstance(source, ForeignLists) or as_frame(source) is not None):
        raise InvalidConfig(
            "model must be a fitted SLIM or an EASE, 'popular', 'recent', or a table of "
            f"recommendations, not {source!r:.40}."
        )
    data = as_interactions(train)
    catalogue, named_test = IdIndex(data.item_ids), with_ids(test, data.rule, needs_kinds=False)
    if (
        named_test is not None and not is_baseline
    ):  # another system may know items that `train` lacks
        new = named_test.item_ids[catalogue.find(named_test.item_ids) < 0]
        catalogue = IdIndex([*data.item_ids.tolist(), *new.tolist()])
    held_out = HeldOut.of(
        catalogue, data.rule, train if named_test is None else data, named_test or test
    )
    if is_baseline:
        popularity = popularity_of(source, data, longest(k), allow_seen)
        return measure(popular_lists(popularity, held_out, longest(k), allow_seen), held_out, k)
    lists = source if isinstance(source, ForeignLists) else ForeignLists.of(source)
    return measure(lists.blocks(held_out, catalogue, longest(k)), held_out, k, data.shape[1])
