"""Yesterday's recipe on today's log."""

import os
from typing import Any

import numpy as np
from sklearn.base import clone

from oxicuda_py import checks
from oxicuda_py.data.interactions import Interactions, events_of, reading_of, uncounted
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.io import read_for_model
from oxicuda_py.io.convert import as_histories
from oxicuda_py.io.databases import catalogue_source
from oxicuda_py.models.damage import signs_of_damage
from oxicuda_py.models.loading import fitter_class, load
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.models.training_data import training_data, with_item_table
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.ranking import Progress

_OF_FIT = ("init", "checkpoint", "client")
_USERS_COMPARED, _LIST_LENGTH = 1000, 10


def refit(
    model: Any,
    log: Any,
    *,
    item_features: Any = None,
    force: bool = False,
    progress: Progress = None,
    **options: Any,
) -> Recommender:
    """Fit a new model on today's log, with all the settings of an earlier one.

    Parameters
    ----------
    model : fitted SLIM or EASE, or the path of one
        It gives the parameters, the way to read the log, and the table of items. It is not changed.
    log : paths, folder, URL, table or Interactions
        The whole log, not only its new rows.
    item_features : DataFrame, path or URL, optional
        Today's table of items, in place of the model's. A model that has an `items_query` reads it
        from the log's database by default.
    force : bool, default False
        Go on even if the log or the table looks like a broken export beside the model's.
    progress : callable, optional
        Called with the fraction done.
    **options
        Arguments of `read_interactions`, which overrule the model's, or of the model's `fit`.

    Returns
    -------
    SLIM or EASE
        Its `refitted_` has the `events` and `events_before`, the ids of the `new_items` and the
        `vanished_items`, and `moved`: the share of users' top 10 that the old model did not list.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    fitter_class(model)
    old = model.item_model_
    fitting = {name: options.pop(name) for name in _OF_FIT if name in options}
    if not isinstance(log, Interactions):
        options.setdefault("feature_columns", old.contents.table and old.contents.table.of_log)
    elif "skip_returns" not in {*options, *reading_of(log).options}:
        _require_no_returns(old, log)
    source = uncounted(log) if isinstance(log, Interactions) else log
    data = read_for_model(source, old.rule, old.reading, for_fit=True, **options)
    item_features = catalogue_source(item_features, log, reading_of(data).options)
    log = with_item_table(
        uncounted(data), old.contents.table if item_features is None else item_features
    )
    data = training_data(log, None, model.together)
    if not checks.flag("force", force) and (sign := next(signs_of_damage(old.contents, data), "")):
        remedy = (
            f"leave out {argument('init')}"
            if "init" in fitting
            else f"pass {argument('force', True)}"
        )
        raise InvalidData(
            f"{sign}, as a broken export would. Export it again or, if this one is right, {remedy}."
        )
    fitted: Recommender = clone(model).fit(log, progress=progress, **fitting)
    fitted._opened, fitted._renews_file = model._opened, True
    new = fitted.item_model_
    if not (new.n_weights or force):
        raise InvalidData("The new model has no weights. Check the log's column of users.")
    fitted.refitted_ = {
        "events": len(events_of(data)),
        "events_before": old.contents.n_events,
        "new_items": _only_in(new, old),
        "vanished_items": _only_in(old, new),
        "moved": _moved(old, new, data),
    }
    return fitted


def _require_no_returns(old: ItemModel, data: Interactions) -> None:
    """Rows are skipped as a table is read, so it is too late for data that was read otherwise."""
    ratings = events_of(data).ratings
    if old.reading.get("skip_returns") is True and ratings is not None and (ratings <= 0).any():
        raise InvalidData(
            "The model's log was read without its returns, and this data has them. Read it with "
            f"{argument('skip_returns', True)}, or give the files themselves."
        )


def _only_in(model: ItemModel, other: ItemModel) -> list[Any]:
    """The items that have users in one model and none in the other."""
    others = np.append(other.item_popularity, 0)[other.contents.items.find(model.item_ids)]
    return model.item_ids[(model.item_popularity > 0) & (others == 0)].tolist()


def _moved(old: ItemModel, new: ItemModel, data: Interactions) -> float:
    """Both models are given today's histories, of users spread evenly over the log."""
    users = data.user_ids[:: -(-len(data.user_ids) // _USERS_COMPARED)]
    before, after = (
        each.recommend(as_histories(data, each.contents.items, new.rule, users), _LIST_LENGTH).items
        for each in (old, new)
    )
    pairs = zip(before, after, strict=True)
    n_moved = sum(len(set(map(str, now)) - set(map(str, then))) for then, now in pairs)
    return n_moved / max(sum(map(len, after)), 1)
