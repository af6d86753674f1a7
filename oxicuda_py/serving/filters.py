"""Which items may be recommended, to everyone or to each user."""

from collections.abc import Iterable, Iterator, KeysView, Mapping
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.amounts import amounts
from oxicuda_py.data.events import Mask
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id, listed
from oxicuda_py.data.item_table import ItemTable, lookup_keys
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import InvalidConfig, RecsysError, UnknownId, argument, warn
from oxicuda_py.serving.contents import Contents
from oxicuda_py.sparse.keys import among, distinct, kept_entries, rows_or_empty
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

NO_ITEMS = np.empty(0, np.int32)


class ItemFilters(NamedTuple):
    """The arguments of a request that choose among the items. See `ItemModel.recommend`."""

    candidates: Any
    exclude: Any
    active_within: Any
    available: Any
    max_per: Any
    where: Any

    def offered(self, model: Contents) -> Mask | None:
        """Which items are active, available and meet the conditions. None stands for all."""
        offered = None
        if self.active_within is not None and (
            days := checks.days("active_within", self.active_within)
        ):
            if model.activity is None:
                raise InvalidConfig(
                    f"{argument('active_within')} needs the times of events, and the model has "
                    "none. Refit it on a log with times."
                )
            offered = model.activity.within(days)
        if self.available is not None:
            table, column = _table_with(self.available, "available", model)
            flags = table.flags(column)
            offered = flags if offered is None else offered & flags
        if not isinstance(self.where, Mapping | None):
            raise InvalidConfig(
                f"{argument('where')} must be a mapping, as {{'size': 'M'}}, not {self.where!r}."
            )
        for name, condition in (self.where or {}).items():
            meets = np.zeros(len(model.items), bool)
            find = _within if isinstance(condition, Mapping) else _having
            meets[find(*_table_with(name, "where", model), condition)] = True
            offered = meets if offered is None else offered & meets
        return offered

    def quota(self, model: Contents) -> "Quota | None":
        if self.max_per is None:
            return None
        if not isinstance(self.max_per, tuple | list) or len(self.max_per) != 2:
            raise InvalidConfig(
                f"max_per must be a column and a number, as ('category', 2), not {self.max_per!r}."
            )
        table, column = _table_with(self.max_per[0], "max_per", model)
        return Quota(table.groups(column), checks.whole_number("max_per", self.max_per[1]))


def _table_with(column: Any, name: str, model: Contents) -> tuple[ItemTable, str]:
    if model.table is None:
        raise InvalidConfig(
            f"{argument(name)} needs a table of items, and the model has none. Refit it with "
            f"{argument('item_features')}."
        )
    found = model.table.column_named(column) or checks.one_of(name, column, model.table.columns)
    return model.table, found


def _within(table: ItemTable, column: str, bounds: Mapping[str, Any]) -> Offsets:
    given: dict[str, Any] = {
        end: amounts([b]).get(b) if isinstance(b, str) else b
        for end, b in bounds.items()
        if b is not None
    }
    low, high = given.pop("min", -np.inf), given.pop("max", np.inf)
    are_numbers = all(isinstance(bound, Real | Decimal) for bound in (low, high))
    if given or not (are_numbers and float(low) <= float(high)):
        raise InvalidConfig(
            f"{argument('where')} bounds {column!r} by {dict(bounds)}. Give a number as min, as "
            "max or as both, with min no greater than max."
        )
    numbers, items = table.numbers(column)
    return items[numbers.searchsorted(float(low)) : numbers.searchsorted(float(high), "right")]


def _having(table: ItemTable, column: str, wanted: Any) -> Offsets:
    """A category that no item has is an empty page, which should not bring a server down."""
    values = (
        list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    )
    for value in values:
        if not isinstance(value, str | Real | Decimal | np.bool_):
            raise InvalidConfig(
                f"{argument('where')} compares {column!r} with {value!r}. Give text, a number, a "
                "list of those, or bounds such as {'min': 5}."
            )
    keys = {key for value in values for key in lookup_keys(str(value).strip())}
    holders = table.holders(column)
    found = [holders[key] for key in keys if key in holders]
    if values and not found:
        examples = [key for key in islice(holders, 20) if isinstance(key, str)][:5]
        warn(f"No item has {values[:5]} as its {column!r}, whose values are such as {examples}.")
    return np.concatenate([NO_ITEMS, *found])


class Quota(NamedTuple):
    """A list may have at most so many items of one group."""

    groups: Offsets | list[set[str]]
    most: int

    def admits(self, lists: Indices) -> Mask:
        """Whether fewer than that of its group come before each item. −1 is no item."""
        if isinstance(self.groups, list):
            return np.array([self._in_turn(self.groups, items) for items in lists.tolist()], bool)
        rows, groups = np.arange(len(lists))[:, np.newaxis], self.groups[lists]
        order = groups.argsort(axis=1, kind="stable")
        groups, admitted, most = groups[rows, order], lists >= 0, min(self.most, lists.shape[1])
        admitted[rows, order[:, most:]] &= groups[:, most:] != groups[:, :-most]
        return admitted

    def _in_turn(self, groups: list[set[str]], items: list[int]) -> list[bool]:
        """An item in several groups needs room in each, and takes none if it is turned away."""
        counts: dict[str, int] = {}
        admitted = []
        for item in items:
            admitted.append(item >= 0 and all(counts.get(g, 0) < self.most for g in groups[item]))
            for group in groups[item] if admitted[-1] else ():
                counts[group] = counts.get(group, 0) + 1
        return admitted


class Eligible(NamedTuple):
    """The candidates that are not excluded. None stands for no restriction."""

    pool: Indices | None = None  # the candidates of everyone, ascending
    excluded: Indices = NO_ITEMS
    own_candidates: Rows | None = None  # a row for each user
    own_excluded: Rows | None = None

    @classmethod
    def of(cls, model: Contents, asking: Histories, filters: ItemFilters) -> "Eligible":
        if not [each for each in filters if each is not None]:
            return _EVERY_ITEM
        if isinstance(filters.candidates, Eligible):  # A search knows the positions of its items.
            return filters.candidates
        items, reading = model.items, model.reading or {}
        excluded, own_excluded = _read("exclude", filters.exclude, items, asking, reading)
        pool, own_candidates = _read("candidates", filters.candidates, items, asking, reading)
        if (offered := filters.offered(model)) is not None:
            if own_candidates is not None:
                own_candidates = kept_entries(own_candidates, offered[own_candidates.indices])
            else:
                pool = (
                    offered.nonzero()[0].astype(np.int32) if pool is None else pool[offered[pool]]
                )
        if excluded is None:
            return cls(pool, NO_ITEMS, own_candidates, own_excluded)
        if own_candidates is not None:
            allowed = ~among(own_candidates.indices, excluded)
            return cls(own_candidates=kept_entries(own_candidates, allowed))
        if pool is not None:
            return cls(pool[~among(pool, excluded)])
        # Hiding them from each user is the cheaper way, until that outweighs listing all the rest.
        if len(asking) * len(excluded) <= len(items):
            return cls(None, excluded)
        return cls(np.delete(np.arange(len(items), dtype=np.int32), excluded))


_EVERY_ITEM = Eligible()


def _read(
    name: str, source: Any, items: IdIndex, asking: Histories, reading: Mapping[str, Any]
) -> tuple[Indices | None, Rows | None]:
    """The items that a filter names: for everyone, or for each user."""
    if source is None:
        return None, None
    if (found := items.find_known(source)) is not None:
        return distinct(found), None
    try:
        named = _ids_or_pairs(source, items, asking.user_ids, reading)
    except RecsysError as error:
        raise type(error)(f"{name}: {error.template}") from None
    if isinstance(named, np.ndarray):
        positions = items.find(named).astype(np.int32)
        known = distinct(positions[positions >= 0])
        _report_unknown(name, named[positions < 0], len(known) > 0, items, False)
        return known, None
    own = _own_items(name, named, items, asking)
    return (own.indices, None) if asking.single else (None, own)


def _ids_or_pairs(
    source: Any, items: IdIndex, users: Ids | None, reading: Mapping[str, Any]
) -> Any:
    source = list(source) if isinstance(source, Iterator | KeysView) else source
    is_vector = isinstance(source, np.ndarray) and source.ndim == 1
    is_sequence = is_vector or isinstance(source, list | tuple | set | frozenset | range)
    if isinstance(source, str | int) or (is_sequence and is_one_id(next(iter(source), 0))):
        return as_ids(source, "It")
    from oxicuda_py.io.requests import ids_or_pairs

    return ids_or_pairs(source, items, users, reading)


def _own_items(name: str, named: Any, items: IdIndex, asking: Histories) -> Rows:
    from oxicuda_py.io.convert import as_histories

    if (users := asking.user_ids) is None:
        raise InvalidConfig(f"{name} is given for each user, and items=[…] has none. Give a list.")
    pairs = as_histories(named, items, PAIRS_ONLY)
    _report_unknown(name, pairs.unknown, len(pairs.events) > 0, items, len(users) > 1)
    index, everyone = (
        IdIndex(named.user_ids),
        users if asking.log_users is None else asking.log_users,
    )
    rows = index.find(users)
    # One user may well have nothing to exclude.
    may_be_absent = len(everyone) <= (name == "exclude")
    if (rows < 0).all() and not may_be_absent and (index.find(everyone) < 0).all():
        raise UnknownId(
            f"No user of {argument(name)}, such as {listed(named.user_ids[:1])}, is among those of "
            f"the histories, such as {listed(everyone[:1])}. Spell the ids alike, or leave it out."
        )
    return rows_or_empty(pairs.seen, rows)


def _report_unknown(
    name: str, unknown: Ids, any_known: bool, items: IdIndex, is_table: bool
) -> None:
    """An item that the model does not know is never listed, so only a misspelling does harm."""
    if not len(unknown):
        return
    if name == "candidates" and any_known:
        warn(f"Skipped candidates that the model does not know: {listed(unknown)}.")
    elif name == "candidates":
        items.require(unknown, "item")
    elif not any_known:
        problem = (
            f"{argument(name)} excludes nothing: the model knows none of {listed(unknown)}. Its "
            f"items are spelled like {listed(items.ids[:1])}."
        )
        if is_table or any(len(items.respellings(str(each))) for each in unknown[:100]):
            raise UnknownId(f"{problem} Spell the ids alike, or leave it out.")
        warn(problem)
