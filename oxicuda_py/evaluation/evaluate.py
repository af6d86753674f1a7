"""Judging a model, by ranking the whole catalogue for each user."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import under_rule
from oxicuda_py.data.tables.frames import as_frame
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.evaluation.baselines import BASELINES, Baselines
from oxicuda_py.evaluation.foreign import ForeignLists
from oxicuda_py.evaluation.held_out import HeldOut, protocol_of
from oxicuda_py.evaluation.leaks import is_later, warn_of_leaks
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.queries import BY_USER
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.io.convert import as_interactions, with_ids
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.ranking import NO_SIGNAL, Progress
from oxicuda_py.serving.recommendations import Recommendations

MANY_REPEATS = 0.1  # as a share of the test pairs


def evaluate(
    model: Any,
    train: Any,
    test: Any,
    k: int | Sequence[int] = 20,
    *,
    allow_seen: bool = checks.LEFT_OUT,
    no_signal: str = "popular",
    details: bool = False,
    baselines: Any = False,
    next_item: bool = False,
    together: bool = False,
    progress: Progress = None,
) -> Any:
    """How well the model's top k, from each user's `train` history, predict their `test` items.

    The whole catalogue is ranked, less the items that the user has seen. Each metric is averaged
    over the users who have a relevant test item, which is one with a positive value under the
    model's rule. A threshold that `test` was read with replaces the model's.

    Parameters
    ----------
    model : fitted SLIM, EASE or ItemModel, the name of a baseline, or a table of recommendations
        "popular" lists the most popular items of `train`, and "recent" those of late. "again"
        lists the user's own items, and "next" what most often followed their last. Each is tuned
        on the last fifth of `train`. A table has the columns user, item, and rank or score, and
        its lists are judged as they are.
    train, test : Interactions, DataFrame or matrix
        Users and items are matched by id. A test item that the model does not know is a miss, and
        a test user who is not in `train` has an empty history.
    k : int or list of int, default 20
        With a list, the metrics are named as in "ndcg@20".
    allow_seen : bool, optional
        Whether a user's own items may be recommended. By default, only for a model with `repeats`
        and for "again". Split with ``keep_repeats=True``, so that the test part has them.
    no_signal : {"popular", "drop", "keep"}, default "popular"
        What takes the places for which the model has no positive score, as in `recommend`. With
        "keep" they go to the items that sort first, so the metrics depend on the items' names.
    details : bool, default False
        Whether to return an `Evaluation`, with each user's metrics and confidence intervals.
    baselines : bool or training data, default False
        Whether to judge the baselines that apply too, and return an `Evaluation` that has them.
        They learn from `train`, or from the data given here where `train` is only the histories.
    next_item : bool, default False
        Predict each test event from all of its user's earlier ones, in `train` or in `test`, and
        average over events. Where nearly every user is one basket, it acts as `together`.
    together : bool, default False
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
    if hasattr(type(model), "item_model_"):
        model = model.item_model_
    if not isinstance(model, ItemModel):
        result = _judge_without_model(model, train, test, ks, allow_seen, protocol)
        return result if details else result.metrics
    allow_seen, catalogue = model.allows_seen(allow_seen), IdIndex(model.item_ids)
    train = with_ids(train, model.rule, model.reading) or train
    test = with_ids(test, model.rule, model.reading, needs_kinds=False) or test
    held_out = HeldOut.of(catalogue, model.rule, train, test, protocol)
    held_out.warn_if_mostly_unreachable(allow_seen)
    warn_of_leaks(model, train, test, allow_seen)
    lists = held_out.lists_of(model, longest(ks), allow_seen, no_signal, progress)
    if not details and baselines is False:
        return measure(lists, held_out, ks).metrics
    counts = held_out.counts(model.item_popularity, allow_seen)
    apart = allow_seen and counts["repeat_pairs"] >= MANY_REPEATS * counts["pairs"]
    result = measure(lists, held_out, ks, repeats_apart=apart)
    if baselines is not False:
        data = under_rule(as_interactions(train if baselines is True else baselines), model.rule)
        rules = Baselines(data, catalogue, longest(ks), allow_seen, held_out.protocol)
        for name in rules.applying_to(held_out, is_later(test, data)):
            lists = rules.lists(name, held_out)
            result.baselines[name] = measure(lists, held_out, ks, repeats_apart=apart)
    return replace(result, counts=counts)


def checked_lengths(k: Any) -> int | list[int]:
    if not np.iterable(k) or isinstance(k, str):
        return checks.whole_number("k", k)
    return [checks.whole_number("k", each) for each in list(k) or [k]]


def longest(k: int | list[int]) -> int:
    return k if isinstance(k, int) else max(k)


def _judge_without_model(
    source: Any, train: Any, test: Any, k: int | list[int], allow_seen: bool, protocol: str
) -> Evaluation:
    source = source.to_frame() if isinstance(source, Recommendations) else source
    is_baseline = isinstance(source, str) and source in BASELINES
    if not (is_baseline or isinstance(source, ForeignLists) or as_frame(source) is not None):
        raise InvalidConfig(
            f"model must be a fitted SLIM or an EASE, one of {', '.join(map(repr, BASELINES))}, or "
            f"a table of recommendations, not {source!r:.40}."
        )
    if protocol != BY_USER and not is_baseline:
        raise InvalidConfig(
            f"A table has one list for each user, so it cannot be judged with "
            f"{argument('next_item')}."
        )
    allow_seen = checks.flag_or("allow_seen", allow_seen, is_baseline and source == "again")
    data = as_interactions(train)
    catalogue, named_test = IdIndex(data.item_ids), with_ids(test, data.rule, needs_kinds=False)
    if (
        named_test is not None and not is_baseline
    ):  # another system may know items that `train` lacks
        new = named_test.item_ids[catalogue.find(named_test.item_ids) < 0]
        catalogue = IdIndex([*data.item_ids.tolist(), *new.tolist()])
    held_out = HeldOut.of(
        catalogue, data.rule, train if named_test is None else data, named_test or test, protocol
    )
    if is_baseline:
        rules = Baselines(data, catalogue, longest(k), allow_seen, held_out.protocol)
        return measure(rules.lists(source, held_out), held_out, k)
    lists = source if isinstance(source, ForeignLists) else ForeignLists.of(source)
    return measure(lists.blocks(held_out, catalogue, longest(k)), held_out, k, data.shape[1])
