"""The ways in for training data and for histories."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, listed
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    from_matrix,
    reading_of,
    user_index,
)
from oxicuda_py.data.matrices import canonical_csr, on_host
from oxicuda_py.data.rule import ValueRule, for_values
from oxicuda_py.errors import DimensionMismatch, InvalidData, argument
from oxicuda_py.io.log import read_source
from oxicuda_py.io.options import Options, Recipe


def as_interactions(X: Any) -> Interactions:
    """Checked training data. It may share arrays with X, so it must not be written to."""
    data = with_ids(X, ValueRule())
    return from_matrix(X) if data is None else data


def with_ids(
    source: Any, rule: ValueRule, recipe: Recipe | None = None, **options: Any
) -> Interactions | None:
    """Interactions as they are, or files or a table read by the rule. None if it has no ids."""
    if isinstance(source, Interactions):
        return source
    return read_source(source, Options.for_log(rule, recipe or {}, **options))


def as_histories(
    source: Any,
    item_ids: IdIndex,
    rule: ValueRule,
    users: Any = None,
    may_be_new: bool | None = False,
) -> Histories:
    """Histories over `item_ids`, with values read by `rule`. `users` picks rows by id.

    With `may_be_new`, a user who is not there has an empty history. It is None for a caller that
    offers no such choice.
    """
    data = with_ids(source, rule)
    if data is None:
        return _matrix_histories(source, len(item_ids), for_values(rule), users, may_be_new)
    source = data
    require_same_kinds(source, rule)
    events, user_ids = events_of(source), source.user_ids
    if users is not None:
        events, user_ids = _pick(events, user_index(source), users, may_be_new)
    unknown = source.item_ids[:0]
    if source.item_ids is not item_ids.ids:
        events, unknown = _match_items(events, source.item_ids, item_ids)
    return Histories(events, rule, user_ids, unknown)


def require_same_kinds(data: Interactions, rule: ValueRule) -> None:
    """Kinds of event become ratings as they are read, so they cannot be valued again."""
    if rule.target_event and reading_of(data).roles and events_of(data).kinds is None:
        raise InvalidData(
            f"The model tells {rule.target_event!r} from other kinds of event, and this data has "
            f"none. Read it with {argument('target_event', rule.target_event)}."
        )
    if rule.event_values is not None and data.rule.event_values != rule.event_values:
        raise InvalidData(
            f"The model values events as {rule.event_values}, and this data was not read so. Read "
            f"it with the same {argument('event_values')}, or give the table itself."
        )


def refuse_if_counted_from_one(ids: Ids, catalogue: IdIndex) -> None:
    """The columns of a bare matrix are 0…n−1, and the ids that it was made of often 1…n."""
    own, n_items = catalogue.ids, len(catalogue)
    is_bare = own.dtype != object and own[0] == 0 and own[-1] == n_items - 1
    if is_bare and str(ids[-1]) == str(n_items) and str(ids[0]) != "0":
        raise InvalidData(
            f"The histories' items run from {listed(ids[:1])} to {listed(ids[-1:])}, and the "
            f"model's from 0 to {n_items - 1}, so each may be taken for the next. Subtract 1 from "
            "them, or fit on data with ids."
        )


def _pick(
    events: Events, index: IdIndex, users: Any, may_be_new: bool | None
) -> tuple[Events, Ids]:
    wanted = as_ids(users, "user ids")
    rows = index.find(wanted)
    if (rows >= 0).all():
        return events.take_users(rows), index.ids[rows]
    if not may_be_new:
        remedy = f" To serve them as new users, pass {argument('unknown_users', 'new')}."
        index.require(wanted, "user", "" if may_be_new is None else remedy)
    return events.take_users(rows), wanted


def _match_items(events: Events, own_ids: Ids, item_ids: IdIndex) -> tuple[Events, Ids]:
    # Only the items in use are looked up, so that one user costs little in a large catalogue.
    codes, in_use = pd.factorize(events.items)
    found = item_ids.find(own_ids[in_use]).astype(np.int32)
    return events.with_items(found[codes], len(item_ids)), own_ids[in_use[found < 0]]


def _matrix_histories(
    source: Any, n_items: int, rule: ValueRule, users: Any, may_be_new: bool | None
) -> Histories:
    matrix = on_host(source)
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != n_items:
        raise DimensionMismatch(
            f"A history must have one value for each of the model's {n_items:,} items, but the "
            f"shape given is {matrix.shape}. To name items by id, pass a DataFrame or items=[…]."
        )
    single = matrix.ndim == 1
    events = Events.of_matrix(canonical_csr(matrix, may_be_empty=True, may_be_vector=True))
    # A matrix of ones was made binary already, and a threshold such as 4 would empty it.
    if rule.binary and np.all(events.ratings == 1):
        rule = replace(rule, threshold=None)
    user_ids = np.arange(events.shape[0], dtype=np.int64)
    if users is not None:
        (events, user_ids), single = _pick(events, IdIndex(user_ids), users, may_be_new), False
    return Histories(events, rule, user_ids, user_ids[:0], single)
