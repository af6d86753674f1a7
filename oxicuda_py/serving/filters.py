"""Which items may be recommended, to everyone or to each user."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id, listed
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import InvalidConfig, RecsysError, warn
from oxicuda_py.sparse.keys import among, distinct, kept_entries, rows_or_empty
from oxicuda_py.sparse.rows import Indices, Rows

NO_ITEMS = np.empty(0, np.int32)


class Eligible(NamedTuple):
    """The candidates that are not excluded. None stands for no restriction."""

    pool: Indices | None = None  # the candidates of everyone, ascending
    excluded: Indices = NO_ITEMS
    own_candidates: Rows | None = None  # a row for each user
    own_excluded: Rows | None = None

    @classmethod
    def of(
        cls,
        items: IdIndex,
        candidates: Any,
        exclude: Any,
        asking: Histories,
        reading: Mapping[str, Any],
    ) -> "Eligible":
        excluded, own_excluded = _read("exclude", exclude, items, asking, reading)
        pool, own_candidates = _read("candidates", candidates, items, asking, reading)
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


def _read(
    name: str, source: Any, items: IdIndex, asking: Histories, reading: Mapping[str, Any]
) -> tuple[Indices | None, Rows | None]:
    """The items that a filter names: for everyone, or for each user."""
    if source is None:
        return None, None
    try:
        named = _ids_or_pairs(source, items, asking.user_ids, reading)
    except RecsysError as error:
        raise type(error)(f"{name}: {error.template}") from None
    if isinstance(named, np.ndarray):
        positions = items.find(named).astype(np.int32)
        known = distinct(positions[positions >= 0])
        _report_unknown(name, named[positions < 0], len(known) > 0, items)
        return known, None
    own = _own_items(name, named, items, asking.user_ids)
    return (own.indices, None) if asking.single else (None, own)


def _ids_or_pairs(
    source: Any, items: IdIndex, users: Ids | None, reading: Mapping[str, Any]
) -> Any:
    is_vector = isinstance(source, np.ndarray) and source.ndim == 1
    is_sequence = is_vector or isinstance(source, list | tuple | set | frozenset | range)
    if isinstance(source, str | int) or (is_sequence and is_one_id(next(iter(source), 0))):
        return as_ids(source, "It")
    from oxicuda_py.data.requests import ids_or_pairs

    return ids_or_pairs(source, items, users, reading)


def _own_items(name: str, named: Any, items: IdIndex, users: Ids | None) -> Rows:
    from oxicuda_py.data.convert import as_histories

    if users is None:
        raise InvalidConfig(f"{name} is given for each user, and items=[…] has none. Give a list.")
    pairs = as_histories(named, items, PAIRS_ONLY)
    _report_unknown(name, pairs.unknown, len(pairs.events) > 0, items)
    rows = IdIndex(named.user_ids).find(users)
    # One user may well have nothing to exclude.
    if (rows < 0).all() and len(users) > (name == "exclude"):
        warn(
            f"No user of {name}, such as {listed(named.user_ids[:1])}, is among those to recommend "
            f"for, such as {listed(users[:1])}. Check that the ids are spelled alike."
        )
    return rows_or_empty(pairs.seen, rows)


def _report_unknown(name: str, unknown: Ids, any_known: bool, items: IdIndex) -> None:
    if not len(unknown):
        return
    if name == "exclude":
        if not any_known:
            warn(
                f"Nothing was excluded: the model knows none of {listed(unknown)}. Its items are "
                f"spelled like {listed(items.ids[:1])}."
            )
    elif any_known:
        warn(f"Skipped candidates that the model does not know: {listed(unknown)}.")
    else:
        items.require(unknown, "item")
