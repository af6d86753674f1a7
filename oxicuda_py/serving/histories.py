"""The ways to say whose recommendations are wanted: histories, known users, or item ids."""

from collections.abc import KeysView, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py import checks
from oxicuda_py.checks import kind_name
from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import as_ids, is_one_id
from oxicuda_py.data.rule import ValueRule, for_values
from oxicuda_py.errors import InvalidConfig, InvalidData
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.weights import FLOAT32_MAX
from oxicuda_py.sparse.keys import distinct, owners
from oxicuda_py.sparse.rows import Floats

UNKNOWN_USERS = ("error", "new")
_MANY_UNKNOWN = 0.1  # as a share of the events
_BASKETS = frozenset({list, tuple, set, frozenset, dict})


def requested_histories(
    model: Contents, source: Any, users: Any, items: Any, unknown_users: Any
) -> Histories:
    """`unknown_users` is ... for a caller that has no such argument."""
    if isinstance(source, Histories):
        return source
    catalogue, may_be_new = model.items, None
    if unknown_users is not ...:
        may_be_new = checks.one_of("unknown_users", unknown_users, UNKNOWN_USERS) == "new"
    if (source is None) == (items is None):
        raise InvalidConfig(
            "Give either histories (a vector, a matrix, Interactions or a DataFrame) or "
            "items=[…]. A model holds no histories, so a user's id alone is not enough."
        )
    has_order = type(items) is list or not isinstance(items, Set) or isinstance(items, KeysView)
    if source is not None or hasattr(items, "iloc"):
        from oxicuda_py.io import requests

        if requests.is_labelled_vector(source):
            source, items, has_order = None, requests.by_label(source), False
        elif requests.is_labelled_by_item(items, catalogue):
            items, has_order = requests.by_label(items), False
    if items is None:
        histories = _histories_of_users(model, source, users, may_be_new)
    elif users is None:
        histories = _history_of_items(model, items, has_order)
    else:
        raise InvalidConfig("users picks from histories, so it cannot go with one history.")
    histories.check_spelling(catalogue)
    return histories


def _histories_of_users(
    model: Contents, source: Any, users: Any, may_be_new: bool | None
) -> Histories:
    from oxicuda_py.io.convert import as_histories, refuse_if_counted_from_one, with_ids

    catalogue, rule = model.items, model.rule
    try:
        data = with_ids(source, rule, model.reading)
    except FileNotFoundError as error:
        raise InvalidData(
            f"There is no file {error.filename!r}. Pass an id in items=[…] or users=."
        ) from None
    histories = as_histories(source if data is None else data, catalogue, rule, users, may_be_new)
    if data is not None:
        refuse_if_counted_from_one(data.item_ids, catalogue)
    if model.kinds is not None and (events := histories.events).kinds is not None:
        _require_known_kinds(events, model.kinds.names)
    is_single = histories.single or (users is not None and is_one_id(users))
    return replace(histories, single=is_single, log_users=None if data is None else data.user_ids)


def _require_known_kinds(events: Events, known: tuple[str, ...]) -> None:
    """A kind that the model has not met counts for nothing, which is harmless only while rare."""
    counts = np.bincount(np.asarray(events.kinds), minlength=len(events.kind_names))
    counts[[name in known for name in events.kind_names]] = 0
    if counts.sum() > _MANY_UNKNOWN * max(len(events), 100):
        raise InvalidData(
            f"Many events are of the kind {events.kind_names[counts.argmax()]!r}, and the model "
            f"knows only {', '.join(map(repr, known[:12]))}. Rename it, or tune the model again."
        )


def _history_of_items(model: Contents, items: Any, has_order: bool) -> Histories:
    """A list of ids is read like a file without ratings, and a mapping like one with them.

    Each member is a step, oldest first, and a member that is itself a list or a dict is a basket.
    """
    catalogue, rule = model.items, model.rule
    rated, sizes = [items] if isinstance(items, Mapping) else [], None
    if isinstance(items, list | tuple) and not _BASKETS.isdisjoint(map(type, items)):
        baskets = [each if type(each) in _BASKETS else [each] for each in items]
        rated = [basket for basket in baskets if type(basket) is dict]
        items, sizes = [item for basket in baskets for item in basket], list(map(len, baskets))
    ids = as_ids(list(items) if rated else items, "items")
    positions = catalogue.find(ids)
    lines = positions.argsort(kind="stable").astype(np.int32)
    unknown = ids[:0]
    if n_unknown := np.count_nonzero(positions < 0):
        lines, unknown = lines[n_unknown:], distinct(ids[positions < 0])
    given = [rating for basket in rated for rating in basket.values()]
    names = tuple(rule.event_values or (model.kinds.names if model.kinds else ()))
    has_pairs = sizes and any(kind_name(each) in names for each in unknown)
    if has_pairs or (rated and len(given) != len(ids)):
        raise InvalidData(
            "To give ratings or kinds of event in order, make every step a dict, as in "
            "items=[{'tea': 'view'}, {'tea': 'purchase', 'jam': 'purchase'}]."
        )
    has_ratings = rated and (model.kinds is None or rule.event_values is not None)
    ratings = _ratings(given, rule)[lines] if has_ratings else None
    kinds = _kinds(given, names, rule)[lines] if rated and model.kinds else None
    indptr, known = np.array([0, len(lines)], np.int32), positions[lines].astype(np.int32)
    steps = lines if sizes is None else owners(np.array(sizes))[lines].astype(np.int32)
    events = Events(indptr, known, len(catalogue), ratings, None, steps if has_order else 0 * steps)
    events = events if kinds is None else replace(events, kinds=kinds, kind_names=names)
    return Histories(events, for_values(rule), None, unknown, single=True)


def _kinds(given: list[Any], names: tuple[str, ...], rule: ValueRule) -> NDArray[np.int16]:
    """Where kinds have values, a number stands for the kind with that value, or the target."""
    by_value = {value: name for name, value in (rule.event_values or {}).items()}
    kinds = [
        by_value.get(each, rule.target_event)
        if by_value and not isinstance(each, str)
        else kind_name(each)
        for each in given
    ]
    if unknown := [kind for kind in kinds if kind not in names]:
        raise InvalidData(
            f"{unknown[0]!r} is no kind of event. The model has {', '.join(map(repr, names[:12]))}."
        )
    return np.array(list(map(names.index, kinds)), np.int16)


def _ratings(given: list[Any], rule: ValueRule) -> Floats:
    kinds = rule.event_values or {}
    values: Any = [kinds.get(kind_name(v), v) if isinstance(v, str) else v for v in given]
    with suppress(TypeError, ValueError, OverflowError):
        if all(abs(value) <= FLOAT32_MAX for value in values):
            return np.array(values, np.float32).reshape(len(values))
    others = f", or the kinds {', '.join(map(repr, kinds))}" if kinds else ""
    raise InvalidData(
        f"The ratings in items must be finite numbers that fit float32{others}. For ids alone, "
        "pass items=[…]."
    )
