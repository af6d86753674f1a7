"""From columns of cells to events and ids."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.ids import Ids, as_ids, listed
from oxicuda_py.data.interactions import Interactions, Reading, from_events
from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.data.tables.cells import (
    BadCell,
    Column,
    Table,
    as_arrow,
    comment_pattern,
    factorize,
    is_text,
    matches,
    shown,
)
from oxicuda_py.data.tables.columns import choose_columns
from oxicuda_py.data.tables.options import ROLES, Options
from oxicuda_py.data.tables.ratings import parse_ratings, ratings_of_kinds
from oxicuda_py.data.tables.times import parse_times
from oxicuda_py.errors import InvalidData, argument, warn
from oxicuda_py.host.threads import as_finished
from oxicuda_py.sparse.rows import Indices

# A file that was joined from several has a byte-order mark at the start of each part.
_PADDING = " \t\n\r\u00a0\u3000\ufeff"
_MISSING = r"(?i)na|n/a|#n/a|<na>|nan|null|\(null\)|nil|none|undefined|\\n"
_MANY_ROWS = 3


class Parsed(NamedTuple):
    events: Events
    user_ids: Ids
    item_ids: Ids
    reading: Reading | None = None

    def under(self, rule: ValueRule) -> Interactions:
        return from_events(self.events, self.user_ids, self.item_ids, rule, self.reading)


class Encoded(NamedTuple):
    codes: Indices  # −1 where the id is missing
    ids: Ids


def read_log(table: Table, options: Options) -> Parsed:
    """The events of a table. Each column's cells are freed as soon as they are converted."""
    columns = choose_columns(table.names, table.sample(), options)
    cells = dict(zip(columns, table.load(list(columns.values())), strict=True))
    header = {role: table.names[column] for role, column in columns.items()} if table.names else {}
    check_entry_count(len(cells["user"]))

    def encode(role: str) -> tuple[str, Encoded]:
        return role, encode_ids(cells.pop(role), role, trim=table.separator is not None)

    encoded = dict(as_finished(encode, ("user", "item"), n_threads=2))
    users, items = encoded.pop("user"), encoded.pop("item")
    values = {role: as_arrow(cells.pop(role)) for role in list(cells)}
    is_data = ~_empty_rows(users, items, values)
    if table.separator and columns["user"] == 0:
        is_data &= ~_rows_matching(users, comment_pattern(table.separator))
    if table.separator and header:
        is_data &= ~(_rows_with(users, header["user"]) & _rows_with(items, header["item"]))
    n_skipped = 0
    if options.skip_missing:
        lacks_id = is_data & (_rows_missing(users) | _rows_missing(items))
        is_data, n_skipped = is_data & ~lacks_id, int(lacks_id.sum())
    if not is_data.all():
        users, items = _select(users, is_data), _select(items, is_data)
        values = {role: column.filter(is_data) for role, column in values.items()}
    check_shape(min(len(users.codes), 1), 1)
    samples = {role: shown(column, 0) for role in ROLES if (column := values.get(role)) is not None}
    ratings = times = None
    try:
        _require_ids(users, "user")
        _require_ids(items, "item")
        if "rating" in values:
            ratings = parse_ratings(
                values.pop("rating"), options.decimal, table.separator, not options.needs_ratings
            )
        if "event" in values:
            ratings = ratings_of_kinds(values.pop("event"), options.event_values or {})
        if "time" in values:
            times = parse_times(values.pop("time"), options.time_format)
            samples["time"] += f", which is {times[0].astype('datetime64[s]')} UTC"
    except BadCell as fault:
        place = table.place_of(int(np.flatnonzero(is_data)[fault.row]))
        raise InvalidData(f"{place}: {fault}") from None
    if options.skip_returns and ratings is not None:
        kept = ~(ratings <= 0)
        users, items, ratings = _select(users, kept), _select(items, kept), ratings[kept]
        times = None if times is None else times[kept]
    pa.default_memory_pool().release_unused()
    shape = len(users.ids), len(items.ids)
    check_shape(*shape)
    for role, (codes, ids) in (("item", items), ("user", users)):
        samples = {role: repr(str(ids[codes[0]])[:60])} | samples
        _warn_of_missing_id(Encoded(codes, ids), role)
        if table.separator:
            _warn_of_respelled_ids(ids, role)
    if table.may_be_lists and len(users.ids) == len(users.codes):
        raise InvalidData(
            "No user has two lines, so a line could be one interaction, or a user and then all "
            f"their items. Pass {argument('format', 'table')} or {argument('format', 'lists')}."
        )
    labels = {r: repr(header[r][:40]) if header else f"column {n}" for r, n in columns.items()}
    taken = tuple(f"{role}: {labels[role]} ({sample})" for role, sample in samples.items())
    events = Events.collect(users.codes, items.codes, shape, ratings, times)
    return Parsed(events, users.ids, items.ids, Reading(taken, n_skipped))


def encode_ids(column: Column, role: str, *, trim: bool = False) -> Encoded:
    """The sorted distinct ids, and each cell's position among them."""
    codes, distinct = _factorize_ids(column, f"The {role} ids")
    if pa.types.is_integer(distinct.type):
        order = pc.sort_indices(distinct)
    else:
        if trim:
            distinct = pc.utf8_trim(distinct, _PADDING)
        distinct = pc.if_else(pc.equal(distinct, ""), None, distinct)
        order = _natural_order(distinct)
    ids = distinct.take(order).drop_null().unique()
    positions = pc.index_in(distinct, value_set=ids).fill_null(-1).to_numpy()
    return Encoded(np.append(positions, np.int32(-1))[codes], ids.to_numpy(zero_copy_only=False))


def _factorize_ids(column: Column, what: str) -> tuple[Any, pa.Array]:
    """Codes into an array of int64 or of text. A missing id is a null there, or the code −1."""
    if isinstance(column, pa.ChunkedArray):
        column = as_arrow(column)
        if is_text(column):
            return factorize(column)
        is_integer = pa.types.is_integer(column.type)  # with a null, pandas would round to floats
        column = column.to_pandas(types_mapper=pd.ArrowDtype if is_integer else None)
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        raise InvalidData(
            f"{what} must be whole numbers or text, not lists. Give each item a row of its own, "
            "as DataFrame.explode does."
        ) from None
    ids = as_ids(distinct, what)
    return codes, pa.array(ids, pa.large_string() if ids.dtype == object else pa.int64())


def _natural_order(text: pa.Array) -> pa.Array:
    """Numbers sort by value, so that ids have one order whether they are integers or text."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return pc.sort_indices(text)
    digits = pc.utf8_ltrim(text, "0")
    keys = pa.table({"length": pc.binary_length(digits), "digits": digits, "text": text})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])


def _empty_rows(users: Encoded, items: Encoded, values: dict[str, pa.ChunkedArray]) -> Mask:
    is_empty = (users.codes < 0) & (items.codes < 0)
    for column in values.values() if is_empty.any() else ():
        if is_text(column):
            column = pc.if_else(matches(column, r"\s*"), None, column)
        is_empty &= column.is_null(nan_is_null=True).to_numpy()
    return is_empty


def _ids_matching(ids: Ids, pattern: str) -> Mask:
    if ids.dtype != object:
        return np.zeros(len(ids), bool)
    return matches(pa.array(ids, pa.large_string()), pattern)


def _rows_matching(encoded: Encoded, pattern: str) -> Mask:
    found = np.append(_ids_matching(encoded.ids, pattern), False)
    return found[encoded.codes] if found.any() else np.zeros(len(encoded.codes), bool)


def _rows_with(encoded: Encoded, name: str) -> Mask:
    # A header of numbers, as pandas writes, cannot be told from data where it repeats.
    found = np.flatnonzero(encoded.ids == name)
    if name.isdigit() or not len(found):
        return np.zeros(len(encoded.codes), bool)
    return encoded.codes == found[0]


def _select(encoded: Encoded, rows: Mask) -> Encoded:
    codes = encoded.codes[rows]
    in_use = np.bincount(codes + 1, minlength=len(encoded.ids) + 1)[1:] > 0
    if in_use.all():
        return Encoded(codes, encoded.ids)
    order = np.arange(in_use.sum())
    if encoded.ids.dtype == object:  # with a dropped word among them, numbers were sorted as text
        order = _natural_order(pa.array(encoded.ids[in_use], pa.large_string())).to_numpy()
    positions = np.full(len(in_use) + 1, -1, np.int32)
    positions[np.flatnonzero(in_use)[order]] = np.arange(len(order))
    return Encoded(positions[codes], encoded.ids[in_use][order])


def _rows_missing(encoded: Encoded) -> Mask:
    return (encoded.codes < 0) | _rows_matching(encoded, _MISSING)


def _warn_of_missing_id(encoded: Encoded, role: str) -> None:
    """NA may be someone's name, so it is reported only where the other ids have digits."""
    is_missing = _ids_matching(encoded.ids, _MISSING)
    if not is_missing.any() or (n_rows := int(is_missing[encoded.codes].sum())) < _MANY_ROWS:
        return
    others = encoded.ids[~is_missing]
    if len(others) and _ids_matching(others, r".*\d.*").mean() > 0.9:
        warn(
            f"The {role} of {n_rows:,} rows is {listed(encoded.ids[is_missing])}. If that means "
            f"unknown, they are wrongly joined into one {role}: pass "
            f"{argument('skip_missing', True)}."
        )


def _require_ids(encoded: Encoded, role: str) -> None:
    if encoded.codes.min() < 0:
        complaint = f"the {role} is missing. Fill it in, or pass {argument('skip_missing', True)}."
        raise BadCell(encoded.codes.argmin(), complaint)


def _warn_of_respelled_ids(ids: Ids, role: str) -> None:
    text = pa.array(ids, pa.large_string())
    rounded, pointed = (ids[matches(text, form)] for form in (r"\d([.,]\d+)?E\+\d\d", r"\d+\.0+"))
    if len(rounded):
        doubt = (
            f"{rounded[0]!r} looks like a long number that a spreadsheet rounded, so different "
            f"{role}s may now share it"
        )
    elif len(pointed) and matches(text, r"\d+(\.0+)?").all():
        doubt = (
            f"{pointed[0]!r} looks like a whole number that was saved as a float. Ids are kept as "
            f"typed, so it will not match {pointed[0].partition('.')[0]!r}"
        )
    else:
        return
    warn(f"The {role} id {doubt}. Export that column as text.")
