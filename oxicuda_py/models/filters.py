"""Which items may be recommended, to everyone or to each user."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from oxicuda_py.data.convert import as_histories, with_ids
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id, listed
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.data.tables.columns import usual_columns
from oxicuda_py.data.tables.frames import as_frame, names_of
from oxicuda_py.errors import InvalidConfig, InvalidData, RecsysError, warn
from oxicuda_py.models.histories import is_labelled_by_item
from oxicuda_py.sparse.keys import rows_or_empty
from oxicuda_py.sparse.rows import Indices

_NOTHING = np.empty(0, np.int32)


class Eligible(NamedTuple):
    """The candidates that are not excluded. None stands for no restriction."""

    pool: Indices | None = None
    excluded: Indices = _NOTHING
    own_candidates: sp.csr_array | None = None  # a row for each user
    own_excluded: sp.csr_array | None = None

    @classmethod
    def of(cls, items: IdIndex, candidates: Any, exclude: Any, users: Ids | None) -> "Eligible":
        excluded, own_excluded = _read("exclude", exclude, items, users)
        pool, own_candidates = _read("candidates", candidates, items, users)
        if excluded is None:
            return cls(pool, _NOTHING, own_candidates, own_excluded)
        if own_candidates is not None:
            own_candidates = own_candidates.copy()
            own_candidates.data[np.isin(own_candidates.indices, excluded)] = 0
            own_candidates.eliminate_zeros()
            return cls(own_candidates=own_candidates)
        if pool is not None:
            return cls(np.setdiff1d(pool, excluded, assume_unique=True))
        # Hiding them from each user is the cheaper way, until that outweighs listing all the rest.
        if users is None or len(users) * len(excluded) <= len(items):
            return cls(None, excluded)
        return cls(np.delete(np.arange(len(items), dtype=np.int32), excluded))


EVERY_ITEM = Eligible()


def _read(
    name: str, source: Any, items: IdIndex, users: Ids | None
) -> tuple[Indices | None, sp.csr_array | None]:
    """The items that a filter names: for everyone, or for each user."""
    if source is None:
        return None, None
    if (plain := items.find_plain(source)) is not None:
        return plain, None
    try:
        named = _ids_or_pairs(source, items)
    except RecsysError as error:
        raise type(error)(f"{name}: {error}") from None
    if not isinstance(named, Interactions):
        positions = items.find(named)
        known = np.unique(positions[positions >= 0]).astype(np.int32)
        _report_unknown(name, named[positions < 0], len(known) > 0, items)
        return known, None
    if users is None:
        raise InvalidConfig(f"{name} is given for each user, and items=[…] has none. Give a list.")
    pairs = as_histories(named, items, PAIRS_ONLY)
    _report_unknown(name, pairs.unknown, pairs.seen.nnz > 0, items)
    rows = IdIndex(named.user_ids).find(users)
    # One user may well have nothing to exclude.
    if (rows < 0).all() and len(users) > (name == "exclude"):
        warn(
            f"No user of {name}, such as {listed(named.user_ids[:1])}, is among those to recommend "
            f"for, such as {listed(users[:1])}. Check that the ids are spelled alike."
        )
    return None, rows_or_empty(pairs.seen, rows)


def _ids_or_pairs(source: Any, items: IdIndex) -> Ids | Interactions:
    if isinstance(source, Interactions):
        return source
    if isinstance(source, pd.Series) and len(source) and not is_one_id(source.iloc[0]):
        source = source.to_dict()  # lists by user, as groupby gives them
    if is_labelled_by_item(source, items):
        raise InvalidData(
            "This Series has items as its labels. Give its .index, or a part of that."
        )
    frame = _frame_of_lists(source) if isinstance(source, Mapping) else as_frame(source)
    if frame is None:
        return as_ids(source, "It")
    names = names_of(frame)
    item_columns = usual_columns(names, "item") if len(names) > 1 else [0]
    if not len(frame):
        return as_ids([])
    if len(item_columns) == 1 and (len(names) == 1 or not usual_columns(names, "user")):
        if len(names) > 1 and not isinstance(source, Mapping):
            warn(f"The filter has no column for the user among {names[:8]}, so it holds for all.")
        if isinstance(frame, pd.DataFrame):
            return as_ids(
                frame.reset_index()[names[item_columns[0]]] if len(names) > 1 else frame.iloc[:, 0],
                "It",
            )
        return as_ids(pa.table(frame).column(item_columns[0]), "It")
    pairs: Any = with_ids(frame, PAIRS_ONLY, time_column=False)
    return pairs


def _frame_of_lists(lists: Mapping[Any, Any]) -> pd.DataFrame:
    if any(map(is_one_id, lists.values())):
        raise InvalidData(
            "A mapping must give each user a list of items, as {'ann': ['tea']} does."
        )
    keys = [str(key) * (len(str(key)) > 1) for key in lists] if len(lists) < 9 else []
    if usual_columns(keys, "user") and usual_columns(keys, "item"):
        return pd.DataFrame(lists)
    own = [ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids) for ids in lists.values()]
    users = np.repeat(as_ids(list(lists), "Its users"), [len(ids) for ids in own])
    return pd.DataFrame({"user": users, "item": as_ids(chain.from_iterable(own), "Its items")})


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
