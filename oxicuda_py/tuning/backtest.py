"""The honest figure for a log: learn from its past, and judge on the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from oxicuda_py import checks
from oxicuda_py.choices import Choice
from oxicuda_py.data.interactions import uncounted
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.evaluation.evaluate import checked_lengths, evaluate, longest
from oxicuda_py.evaluation.held_out import protocol_of
from oxicuda_py.evaluation.queries import NEXT_ITEM, TOGETHER
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.evaluation.splits import split_parts
from oxicuda_py.io.convert import as_interactions, with_ids
from oxicuda_py.models.loading import fitter_class
from oxicuda_py.models.recommender import Recommender, chosen_by_user, tuning_of
from oxicuda_py.models.training_data import with_item_table
from oxicuda_py.serving.ranking import Progress, part_of
from oxicuda_py.training.penalties import penalties_of
from oxicuda_py.tuning.tune import tune as search

_SHARE_OF_LEARNING = 0.85  # of the progress shown


def backtest(
    model: Recommender,
    log: Any,
    k: int | Sequence[int] = 20,
    *,
    tune: bool | None = None,
    test: Any = None,
    item_features: Any = None,
    against: Any = None,
    allow_seen: bool | None = None,
    no_signal: str = "keep",
    next_item: bool | None = None,
    together: bool | None = None,
    progress: Progress = None,
    **splitting: Any,
) -> Evaluation:
    """Split a log, learn from the training part alone, and judge that beside the baselines.

    Parameters
    ----------
    model : SLIM or EASE
        It gives the settings and, if it is fitted, the way to read the log and the table of items.
        What you set on it holds in a search too. Its weights are not used, and it is not changed.
    log : Interactions, path, DataFrame or matrix
    k : int or list of int, default 20
    tune : bool, optional
        Whether to search the parameters on the training part. By default that is done for a model
        that `tune` made, since its parameters may have been chosen on the test part.
    test : Interactions, path, DataFrame or matrix, optional
        Held-out data of your own. Then all of `log` is the training part.
    item_features : DataFrame or path, optional
        A table of items, in place of the model's.
    against, allow_seen, no_signal, next_item, together
        As in `evaluate`.
    progress : callable, optional
        Called with the fraction done.
    **splitting
        Arguments of `split`, such as ``test_fraction=0.1``.

    Returns
    -------
    Evaluation
        With its `baselines`, its `choices`, and the `model` that was judged.
    """
    fitter_class(model)
    lengths, tuning = checked_lengths(k), tuning_of(model)
    if model.__sklearn_is_fitted__():
        old = model.item_model_
        log = with_ids(log, old.rule, old.reading) or log
        item_features = old.contents.table if item_features is None else item_features
    data = uncounted(as_interactions(log))
    if test is None:
        predicts_repeats = model.repeats if allow_seen is None else allow_seen
        if predicts_repeats and splitting.get("method") in ("last", "order"):
            splitting.setdefault("keep_repeats", True)
        train, histories, test, _, description = split_parts(data, **splitting)
    elif splitting:
        raise InvalidConfig(
            f"{argument('test')} is held out already. Leave out {argument(min(splitting))}."
        )
    else:
        train, histories, description = data, data, "the test data that was given"
    judging: Any = {"allow_seen": allow_seen, "next_item": next_item, "together": together}
    learning = part_of(progress, 0, _SHARE_OF_LEARNING, 1)
    described = with_item_table(uncounted(train), item_features)
    if bool(tuning) if checks.optional_flag("tune", tune) is None else tune:
        if protocol_of(next_item, together) is None and tuning:
            judging["together"] = tuning.get("protocol") == TOGETHER
            judging["next_item"] = tuning.get("protocol") == NEXT_ITEM
        goal = {"metric": tuning.get("metric", "ndcg"), "k": tuning.get("k", longest(lengths))}
        chosen = chosen_by_user(model)
        listed = tuning.get("listed", {}) | {
            n: chosen[n] for n in penalties_of(model) if n in chosen
        }
        fitted = search(model, described, **goal, **judging, **listed, progress=learning).model
    else:
        fitted = clone(model).fit(described, progress=learning)
    result: Evaluation = evaluate(
        fitted,
        histories,
        test,
        lengths,
        **judging,
        no_signal=no_signal,
        baselines=uncounted(train),
        against=against,
        progress=part_of(progress, _SHARE_OF_LEARNING, 1, 1),
    )
    repeats, predicts = result.choices[-2:]
    if allow_seen is None:
        repeats = next(each for each in fitted.choices_ if each.subject == "repeats")
    choices = fitted.choices_.then(Choice("split", description, "method"), repeats, predicts)
    return replace(result, choices=choices, model=fitted)
