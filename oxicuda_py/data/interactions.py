"""A log of users and items with its ids, and the parts of it that minimum counts keep."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import scipy.sparse as sp

from oxicuda_py.checks import flag
from oxicuda_py.choices import Choices
from oxicuda_py.data.events import Events, Mask, Times
from oxicuda_py.data.ids import IdIndex, Ids, axis_ids
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.matrices import canonical_csr, check_shape
from oxicuda_py.data.moments import parse_moment
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, InvalidData, InvalidNumUsers, argument
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.sparse.keys import entries_of
from oxicuda_py.sparse.rows import Rows, read_only


class Reading(NamedTuple):
    """How a table was read."""

    choices: Choices = Choices()
    n_skipped: int = 0
    options: Mapping[str, Any] = {}  # the recipe: those that were given, with columns by name
    may_count_days: bool = False  # whether its first time could be a spreadsheet's day
    item_table: ItemTable | None = None
    roles: Mapping[str, str | int] = {}  # the name or position of the column for each role in use
    guests: "Interactions | None" = None  # the orders that have no customer, each as a user


class Interactions:
    """What each user did with each item.

    Usually made by `read_interactions` or `split`. To change one, make another.

    Parameters
    ----------
    matrix : sparse matrix or array of shape (n_users, n_items)
        Zero means no interaction. It is copied.
    user_ids, item_ids : sequence of int or str, optional
        Distinct ids of the rows and of the columns. The default is 0…n−1.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array of float32
        Sorted, without duplicates or stored zeros. It is read-only, as are `times` and `seen`.
    shape : (int, int)
        The numbers of users and of items.
    user_ids, item_ids : ndarray of int64 or of str objects
    times : ndarray of datetime64 or None
        The time, in UTC, of each entry of ``matrix.data``.
    seen : scipy.sparse.csr_array
        A 1 for every pair that was read, even one rated 0 or below the threshold.
    rule : ValueRule
        The `binary`, `threshold` and `duplicates` by which the values were read.
    n_skipped_rows : int
        The rows that were left out because they have no user or no item.
    choices : Choices
        The columns that were taken and the rows that were left out. Print it for a line on each.
    """

    _rule, _reading = ValueRule(), Reading()
    # The same log before minimum counts, or a test part's repeats, were left out of it.
    _whole: "Interactions | None" = None
    _split_from: tuple[int, ...] = ()  # the number of events of each log that this is a part of
    __iter__ = None

    def __init__(self, matrix: Any, user_ids: Any = None, item_ids: Any = None) -> None:
        self._events = Events.of_matrix(canonical_csr(matrix).copy())
        self._user_ids = axis_ids(user_ids, self.shape[0], "user_ids")
        self._item_ids = axis_ids(item_ids, self.shape[1], "item_ids")

    @cached_property
    def _entries(self) -> tuple[sp.csr_array, Times | None]:
        """The matrix and its times. A log that only gives histories never needs them."""
        entries = self._events.under(self.rule)
        return _as_matrix(entries.to_rows(), entries.n_items), entries.times

    @property
    def matrix(self) -> sp.csr_array:
        return read_only(self._entries[0])

    @property
    def user_ids(self) -> Ids:
        return self._user_ids

    @property
    def item_ids(self) -> Ids:
        return self._item_ids

    @property
    def times(self) -> Times | None:
        return None if self._events.times is None else read_only(self._entries[1])

    @property
    def rule(self) -> ValueRule:
        return self._rule

    @property
    def n_skipped_rows(self) -> int:
        return self._reading.n_skipped

    @property
    def choices(self) -> Choices:
        return self._reading.choices

    @property
    def shape(self) -> tuple[int, int]:
        return self._events.shape

    @cached_property
    def seen(self) -> sp.csr_array:
        return read_only(_as_matrix(self._events.pattern(), self.shape[1]))

    @cached_property
    def _user_index(self) -> IdIndex:
        return IdIndex(self.user_ids)

    def to_frame(self, *, events: bool = False) -> pd.DataFrame:
        """A row for each entry of `matrix`: `user`, `item`, `rating` and, if known, `time`.

        With ``events=True``, a row for each event as it was read, before the rule was applied.
        """
        rows = self._events if flag("events", events) else self._events.under(self.rule)
        ratings = np.ones(len(rows), np.float32) if rows.ratings is None else rows.ratings
        columns = {"user": self.user_ids[rows.users], "item": self.item_ids[rows.items]}
        columns |= {} if events and rows.ratings is None else {"rating": ratings}
        if events and rows.kinds is not None:
            columns["event"] = np.array(rows.kind_names, object)[rows.kinds]
        return pd.DataFrame(columns | ({} if rows.times is None else {"time": rows.times}))

    def select(self, *, users: Any = None, start: Any = None, end: Any = None) -> "Interactions":
        """The events of some users, or of a period. Every item keeps its column.

        Parameters
        ----------
        users : id or list of ids, optional
        start, end : str, datetime or Unix time, optional
            From `start` on, and before `end`. They are UTC unless they name a zone.
        """
        events, user_ids = self._events, self.user_ids
        if users is not None:
            rows = pd.unique(self._user_index.require(users, "user"))
            check_shape(len(rows), self.shape[1])
            events, user_ids = events.take_users(rows), user_ids[rows]
        for name, moment, keeps in (("start", start, np.greater_equal), ("end", end, np.less)):
            if moment is not None:
                cut = moment_in(self, name, moment)
                events = events.select(keeps(np.asarray(events.times), cut))
        part = with_events(self, events, user_ids)
        if guests := self._reading.guests:
            kept = guests.select(start=start, end=end) if users is None else None
            part._reading = self._reading._replace(guests=kept)
        if self._whole is not None:
            part._whole = self._whole.select(users=users, start=start, end=end)
        return part

    def __getitem__(self, _key: Any) -> NoReturn:
        raise InvalidConfig(
            "Interactions cannot be cut by position, as scikit-learn's cross-validation would. "
            "Use tune to search parameters, and split with evaluate to judge a model."
        )

    def __repr__(self) -> str:
        n_users, n_items = self.shape
        return f"<Interactions: {n_users:,} users × {n_items:,} items, {self.matrix.nnz:,} entries>"


def _as_matrix(rows: Rows, n_items: int) -> sp.csr_array:
    matrix = rows.to_csr(n_items)
    matrix.has_canonical_format = True
    return matrix


def from_events(
    events: Events, user_ids: Ids, item_ids: Ids, rule: ValueRule, reading: Reading
) -> Interactions:
    """Interactions from parts that are already checked."""
    data = Interactions.__new__(Interactions)
    data._events, data._user_ids, data._item_ids = events, user_ids, item_ids
    data._rule, data._reading = rule, reading
    return data


def from_matrix(source: Any) -> Interactions:
    """Interactions with the ids 0…n−1, which may share arrays with `source`."""
    matrix = canonical_csr(source)
    user_ids, item_ids = (np.arange(length, dtype=np.int64) for length in matrix.shape)
    return from_events(Events.of_matrix(matrix), user_ids, item_ids, ValueRule(), Reading())


def events_of(data: Interactions) -> Events:
    return data._events


def matrix_of(data: Interactions) -> sp.csr_array:
    """For compiled code, which would have to copy read-only arrays. It must not be written to."""
    return data._entries[0]


def with_events(
    data: Interactions, events: Events, user_ids: Ids | None = None, item_ids: Ids | None = None
) -> Interactions:
    """Other events, which count as read as `data` was."""
    users = data.user_ids if user_ids is None else user_ids
    items = data.item_ids if item_ids is None else item_ids
    other = from_events(events, users, items, data.rule, data._reading)
    other._split_from = data._split_from
    return other


def part_of_log(log: Interactions, events: Events, end: Any = None) -> Interactions:
    """Of the guests' orders it keeps those before `end`, if that is given."""
    part = with_events(log, events)
    if end is not None and (guests := log._reading.guests):
        earlier = guests._events.select(guests._events.times < end)
        part._reading = log._reading._replace(guests=with_events(guests, earlier))
    part._split_from = (*log._split_from, len(log._events))
    return part


def may_be_split_from(part: Interactions, n_events: int | None) -> bool:
    return n_events in part._split_from


def standing_for(data: Interactions, whole: Interactions) -> Interactions:
    """`data`, which was just made by leaving events out of `whole`, and now remembers it."""
    data._whole = whole
    return data


def whole_of(data: Interactions) -> Interactions:
    return data._whole or data


def under_rule(data: Interactions, rule: ValueRule) -> Interactions:
    if rule == data.rule:
        return data
    other = with_events(data, data._events)
    other._rule, other._whole = rule, data._whole and under_rule(data._whole, rule)
    return other


def moment_in(data: Interactions, name: str, value: Any) -> np.datetime64:
    """The time that an argument means in this data."""
    if (times := data._events.times) is None:
        raise InvalidData(
            f"{name} needs times, and the data has none. Name a {argument('time_column')}."
        )
    return parse_moment(name, value, times, data._reading.may_count_days)


def reading_of(data: Interactions) -> Reading:
    return data._reading


def user_index(data: Interactions) -> IdIndex:
    return data._user_index


def minimum_counts(data: Interactions) -> tuple[int, int]:
    """Of entries for a user and for an item, as the data was read."""
    options = reading_of(data).options
    return options.get("min_user_count", 0), options.get("min_item_count", 0)


def uncounted(data: Interactions) -> Interactions:
    """The log before its minimum counts, which hold anew for each part that is fitted on."""
    return whole_of(data) if any(minimum_counts(data)) else data


def drop_rare(
    data: Interactions, min_user_count: int, min_item_count: int, *, keep_ids: bool = False
) -> Interactions:
    """The largest part of the data in which every user and every item has enough entries."""
    if not min_user_count and not min_item_count:
        return data
    users, items = _core(data.matrix, min_user_count, min_item_count)
    if not users.any() or not items.any():
        raise InvalidNumUsers(
            f"Nothing is left with {argument('min_user_count', min_user_count)} and "
            f"{argument('min_item_count', min_item_count)}. Lower them."
        )
    if (table := reading_of(data).item_table) and table.ids is data.item_ids and not keep_ids:
        # A product that has never sold is new, and not rare.
        is_unsold = np.bincount(events_of(data).items, minlength=len(items)) == 0
        items |= is_unsold & table.is_described
    if keep_ids:
        events = events_of(data)
        kept = events.select(users[events.users] & items[events.items])
        return standing_for(with_events(data, kept), data)
    positions = np.where(items, np.cumsum(items) - 1, -1)
    events = events_of(data).take_users(np.flatnonzero(users))
    events = events.with_items(positions[events.items], int(items.sum()))
    return standing_for(with_events(data, events, data.user_ids[users], data.item_ids[items]), data)


def _core(matrix: sp.csr_array, min_user_count: int, min_item_count: int) -> tuple[Mask, Mask]:
    """Peels the graph of users and items. Each round touches only what the last one dropped."""
    n_users = matrix.shape[0]
    by_item = matrix.tocsc()
    starts = np.concatenate([matrix.indptr[:-1], by_item.indptr.astype(np.int64) + matrix.nnz])
    neighbours = np.concatenate([matrix.indices + n_users, by_item.indices])
    surplus = np.diff(starts) - np.repeat([min_user_count, min_item_count], matrix.shape)
    kept = surplus >= 0
    dropped = np.flatnonzero(~kept)
    while len(dropped):
        touched, losses = np.unique(neighbours[entries_of(starts, dropped)[1]], return_counts=True)
        surplus[touched] -= losses
        dropped = touched[kept[touched] & (surplus[touched] < 0)]
        kept[dropped] = False
    return kept[:n_users], kept[n_users:]
