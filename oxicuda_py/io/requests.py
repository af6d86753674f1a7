"""What a request may bring as a file, a table or a Series: filters, users, pairs and lists."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from oxicuda_py.data.ids import IdIndex, Ids, as_ids, is_one_id, listed
from oxicuda_py.data.interactions import Interactions, events_of, with_events
from oxicuda_py.data.item_table import named_columns
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidData, InvalidNumUsers, warn
from oxicuda_py.io.cells import encode_ids, unprotected
from oxicuda_py.io.files import are_files, naming, sources_of
from oxicuda_py.io.log import read_log
from oxicuda_py.io.options import Options, Recipe
from oxicuda_py.io.roles import columns_of, is_measure, names_role, usual_columns
from oxicuda_py.io.tables import Table, as_frame, is_frame, opened
from oxicuda_py.io.text import NoHeader


def read_filter(source: Any, recipe: Recipe, items: IdIndex, users: IdIndex) -> Ids | Interactions:
    """The items that a filter names for everyone, or those that it names for each user."""
    if are_files(source):
        return _read_ids(source, Options.beside_log("item", recipe), items, users)
    return ids_or_pairs(source, items, users.ids, recipe)


def read_user_list(source: Any, recipe: Recipe, users: IdIndex) -> Any:
    """The ids of users, in their order."""
    if are_files(source) or is_frame(source):
        return _read_ids(source, Options.beside_log("user", recipe), users, users)
    return as_ids(source, "The users")


def read_pairs(source: Any, recipe: Recipe, users: IdIndex, items: IdIndex) -> Interactions | None:
    """A user and an item in each row. None if there are no rows."""
    pairs = as_pairs(source, recipe)
    return None if pairs is None else unprotected_pairs(pairs, users, items)


def read_lists(source: Any, recipe: Recipe) -> tuple[Interactions, str]:
    """Anyone's recommendations, and whether their ratings are the "rank" or the "score"."""
    options = Options.beside_log("pairs", recipe)
    with opened(source if are_files(source) else as_frame(source), options) as table:
        orders = [name for name in ("rank", "score") if named_columns(table.names or (), name)]
        if not orders:
            raise InvalidData("Recommendations need the columns user, item, and rank or score.")
        columns = {"rating": orders[0], "time": False}
        rows = read_log(table, replace(options, rule=ValueRule(), columns=columns), np.float64)
        events = events_of(rows)
        if len(repeats := np.flatnonzero(~events.opens_pair)[:1]):
            user, item = rows.user_ids[events.users[repeats]], rows.item_ids[events.items[repeats]]
            raise InvalidData(
                f"The recommendations list {listed(item)} twice for {listed(user)}. Give one list "
                "for each user."
            )
    return rows, orders[0]


def unprotected_pairs(pairs: Interactions, users: IdIndex, items: IdIndex) -> Interactions:
    user_ids, item_ids = unprotected(pairs.user_ids, users), unprotected(pairs.item_ids, items)
    return with_events(pairs, events_of(pairs), user_ids, item_ids)


def _read_ids(source: Any, options: Options, known: IdIndex, users: IdIndex) -> Any:
    """From a table whose header names them, or else from a line for each."""
    given = source if is_frame(source) else sources_of(source, options)
    try:
        with opened(given, options) as table:
            return _ids_in_table(table, options, known, users)
    except InvalidNumUsers:  # It has no rows.
        return as_ids([])
    except NoHeader:
        with naming(*(file.name for file in given)):
            text = "".join(block for file in given for block in file.blocks())
            return _id_on_each_line(text, options, known)


def _ids_in_table(table: Table, options: Options, known: IdIndex, users: IdIndex) -> Any:
    names, role = table.names or [], options.kind
    columns = columns_of(names, role, options) if len(names) > 1 else [0]
    if role == "item" and len(names) > 1:
        if len(columns) != 1 or columns_of(names, "user", options):
            return unprotected_pairs(read_log(table, options), users, known)
        for name, cells in zip(names, table.sample, strict=True):
            if name != names[columns[0]] and not is_measure(name) and users.count(cells):
                raise InvalidData(
                    f"{name!r} holds ids of users. For each user's own items, name it user. For "
                    "one list for all, give the items alone, without a table or labels."
                )
        warn(f"The filter has no column for the user among {names[:8]}, so it holds for all.")
    if len(columns) != 1:
        raise InvalidData(f"No one column of {names[:8]} holds the users. Name it user.")
    codes, ids = encode_ids(table.load(columns)[0], role, trim=bool(table.separator))
    return unprotected(ids, known)[pd.unique(codes[codes >= 0])]


def _id_on_each_line(text: str, options: Options, known: IdIndex) -> Ids:
    """A line that is a known id is taken as it is, even with a comma or a quote in it."""
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    for number in np.flatnonzero(known.find(lines) < 0).tolist():
        if re.fullmatch(r'"([^"]|"")*"', line := lines[number].rstrip(",;\t")):
            lines[number] = line[1:-1].replace('""', '"')
        else:
            lines[number] = line.strip("'") if re.fullmatch("'[^']*'", line) else line
    unknown = [lines[number] for number in np.flatnonzero(known.find(lines) < 0).tolist()]
    for line in unknown[:1000]:
        cells, words = [cell.strip("\"' ") for cell in re.split(r"::|[,;|\t]", line)], line.split()
        if (cells[1:] and known.count(cells)) or (words[1:] and known.count(words) == len(words)):
            raise InvalidData(
                f"The line {line[:60]!r} holds more than one id. Put one on each line, or add a "
                "header that names its columns item and user."
            )
    has_header = unknown[:1] == lines[:1] and names_role(lines[:1], options.kind, options)
    return unprotected(as_ids(list(filter(None, lines[has_header:]))), known)


def is_labelled_by_item(source: Any, catalogue: IdIndex) -> bool:
    """Whether this Series holds numbers for the items in its index, rather than ids."""
    if (
        not isinstance(source, pd.Series)
        or not is_numeric_dtype(source)
        or source.index.nlevels > 1
    ):
        return False
    own_name, index_name = ([str(name)] for name in (source.name, source.index.name))
    if usual_columns(own_name, "item"):
        return False
    if is_numeric_dtype(source.index):
        return bool(usual_columns(index_name, "item"))
    return bool(catalogue.count(source.index.astype(str)))


def is_labelled_vector(source: Any) -> bool:
    if not isinstance(source, pd.Series) or source.index.nlevels > 1:
        return False
    return source.index.name is not None or not source.index.equals(pd.RangeIndex(len(source)))


def by_label(series: pd.Series) -> dict[Any, Any]:
    """As in a vector, an item without a value is not in the history."""
    if not series.index.is_unique:
        raise InvalidData(
            "The labels of a history must be distinct items. Merge the repeats first."
        )
    return series[series.notna() & (series != 0)].to_dict()


def ids_or_pairs(
    source: Any, items: IdIndex, users: Ids | None, recipe: Recipe
) -> Ids | Interactions:
    """A filter: the items that it names for everyone, or those for each of the `users`."""
    if isinstance(source, Interactions):
        return source
    if is_labelled_by_item(source, items):
        raise InvalidData(
            "This Series has items as its labels. Give its .index, or a part of that."
        )
    if isinstance(source, pd.Series) and len(source):
        source = _of_series(source) if is_one_id(source.iloc[0]) else source.to_dict()
    frame = _frame_of_lists(source) if isinstance(source, Mapping) else as_frame(source)
    if frame is None or not len(frame):
        return as_ids(source if frame is None else [], "It")
    asking = IdIndex([] if users is None else users)
    return _read_ids(frame, Options.beside_log("item", recipe), items, asking)


def _of_series(series: pd.Series) -> Any:
    """The index of a Series of items may hold their users."""
    labels = [str(name) for name in series.index.names if name is not None]
    is_plain = series.index.nlevels > 1 or is_numeric_dtype(series.index)
    if usual_columns(labels, "item") or (is_plain and not labels):
        return series
    return (series if labels else series.rename_axis("index")).to_frame("item")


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


def as_pairs(source: Any, recipe: Recipe) -> Interactions | None:
    """From files, a table or rows, even of numbers alone. None if there are no rows."""
    if isinstance(source, Interactions):
        return source
    if (is_frame(source) or isinstance(source, list | tuple | np.ndarray)) and not len(source):
        return None
    # Among pairs, a list of texts is a slip, and no list of paths.
    is_text = isinstance(source, list | tuple) and isinstance(source[0], str)
    options, is_filed = Options.beside_log("pairs", recipe), are_files(source) and not is_text
    with naming("" if is_filed else "pairs"):
        given = source if is_filed else as_frame(source)
        if given is None and np.asarray(source, object).shape[1:] == (2,):
            given = pd.DataFrame(source)
        if given is not None:
            with suppress(InvalidNumUsers), opened(given, options) as table:
                return read_log(table, options)
            return None
    raise InvalidData("pairs must be a table with the columns user and item, or rows of the two.")


def given_order(pairs: Interactions) -> Any:
    lines = events_of(pairs).lines
    return slice(None) if lines is None else np.argsort(lines)
