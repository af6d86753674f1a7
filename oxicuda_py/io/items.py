"""A table that describes items: their titles, categories, tags or stock."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import reading_of
from oxicuda_py.data.item_table import Cells, ItemTable, named_columns
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import InvalidData, InvalidNumUsers, argument
from oxicuda_py.io.cells import (
    TOTAL,
    Column,
    Encoded,
    as_text,
    by_item,
    encode_ids,
    factorize,
    is_number,
    matches,
    unprotected,
)
from oxicuda_py.io.files import are_files
from oxicuda_py.io.log import read_source
from oxicuda_py.io.options import Options, Recipe
from oxicuda_py.io.roles import NAMES, ROW_NUMBERS, is_key, is_measure, matching, usual_columns
from oxicuda_py.io.tables import Table, is_frame, opened

_MAX_FEATURES = 100


def read_features(
    source: Any, recipe: Recipe, known: IdIndex, of_log: Sequence[str] = ()
) -> ItemTable:
    """A table of items as a model holds it, with each item's rows gathered.

    The `known` items show which column holds the ids. A log gives only the columns `of_log`.
    """
    if not is_frame(source) and not are_files(source):
        raise InvalidData(
            f"A table of items must be a DataFrame or a file, not a {type(source).__name__}."
        )
    if len(of_log):
        log = read_source(source, Options.for_log(PAIRS_ONLY, recipe, feature_columns=of_log))
        if log and (described := reading_of(log).item_table):
            return described
    options = Options.beside_log("items", recipe)
    try:
        with opened(source, options) as table:
            return _item_table(table, options, known)
    except InvalidNumUsers:
        raise InvalidData(f"{source}: The table of items is empty. Export it again.") from None


def _item_table(table: Table, options: Options, known: IdIndex) -> ItemTable:
    names = table.names or []
    # A separator at the end of each line leaves a column with no name and no cells.
    places = [n for n, name in enumerate(names) if name or any(table.sample[n])]
    columns = dict(zip(places, table.load(places) if places else (), strict=True))
    if not columns or not table.ends[-1]:
        raise InvalidData("The table of items has no rows. Export it again.")
    first = _id_column(table, columns, options, known)
    codes, ids = encode_ids(columns.pop(first), "item", trim=bool(table.separator))
    items = Encoded(codes, unprotected(ids, known))
    is_total = items.rows_of(matches(items.ids, TOTAL) & (known.find(items.ids) < 0))
    if not len(rows := np.flatnonzero((codes >= 0) & ~is_total)):
        raise InvalidData(f"The table of items has no ids in {names[first]!r}. Fill them in.")
    details = {names[n]: as_text(cells) for n, cells in columns.items()}
    for number in matching(names, ROW_NUMBERS):
        details.pop(names[number], None)
    if not details:
        raise InvalidData(
            "The table of items has no column beside its ids. Give each item a name, a category "
            "or tags."
        )
    details = {name: cells.take(rows) for name, cells in _with_variants_filled(details).items()}
    items = items.take(rows)
    _refuse_log(items, details)
    # New items join the catalogue in the order of the table.
    codes, order = pd.factorize(items.codes)
    items = Encoded(codes, items.ids[order])
    cells = _by_feature(items, details)
    return ItemTable.of(items.ids, {n: by_item(items, c) for n, c in details.items()} | cells)


def _id_column(table: Table, columns: dict[int, Column], options: Options, known: IdIndex) -> int:
    """The column with the most of the known items. One that is not named for ids needs many."""
    names = table.names or []
    named = named_columns(names, options.name_of("item"))
    named += [n for pattern in NAMES["catalogue id"] for n in matching(names, pattern)]
    # Row numbers would match the numbers of the items in part, and put every name one off.
    counting = [n for n in matching(names, ROW_NUMBERS) if all(map(is_number, table.sample[n]))]
    others = [n for n in columns if n not in named + counting and not is_measure(names[n])]

    def n_known(column: int) -> int:
        distinct = factorize(as_text(columns[column]))[1].drop_null().to_pylist()
        count = known.count([text.strip().removeprefix("'") for text in distinct])
        return count if column in named or 2 * count >= min(len(known), table.ends[-1]) else 0

    counts = {column: n_known(column) for column in named + others}
    if not (any(counts.values()) or named or any(is_key(names[n]) for n in others)):
        counts |= {column: n_known(column) for column in counting if column in columns}
    return max(counts, key=counts.__getitem__, default=min(columns))


def _with_variants_filled(details: dict[str, Any]) -> dict[str, Any]:
    """Shopify describes a product only in the first of the rows that share its handle."""
    names = list(details)
    if not (handles := matching(names, "handle")):
        return details
    products = factorize(details[names[handles[0]]])[0]
    firsts, rows = np.unique(products, return_index=True)[1][products], np.arange(len(products))
    shared = matching(names, "title|body.*|vendor|(product)?(category|type)|tags|published|status")
    for name in (names[column] for column in shared):
        is_filled = matches(details[name], r"(?s).*\S.*")
        details[name] = details[name].take(np.where(is_filled, rows, firsts))
    return details


def _refuse_log(items: Encoded, details: dict[str, Any]) -> None:
    """A marketplace's products have a user and a time too, but each has one seller."""
    names = list(details)
    users = usual_columns(names, "user") if usual_columns(names, "time") else []
    if users and any(len(own) > 1 for own in by_item(items, details[names[users[0]]])):
        raise InvalidData(
            "The table of items has users and times, so it is a log. Read the log with "
            f"{argument('feature_columns')} instead, to name the columns that describe its items."
        )


def _by_feature(items: Encoded, details: dict[str, Any]) -> dict[str, Cells]:
    """Rows of a feature and its value leave `details`, and give a column for each feature."""
    names = list(details)
    found = [usual_columns(names, role) for role in ("feature", "feature value")]
    if not all(found):
        return {}
    keys, values = (details.pop(names[columns[0]]) for columns in found)
    codes, features = factorize(keys)
    if len(features) > _MAX_FEATURES:
        raise InvalidData(
            f"Its rows give the values of {len(features):,} features, and the limit is "
            f"{_MAX_FEATURES}. Keep the rows of those that describe the items best."
        )
    rows = {name: codes == code for code, name in enumerate(features.to_pylist()) if name}
    return {
        name: by_item(Encoded(items.codes[own], items.ids), values.filter(own))
        for name, own in rows.items()
    }
