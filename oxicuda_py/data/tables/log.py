"""From columns of cells to events and ids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.choices import Choice, Choices
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.interactions import Interactions, Reading, from_events
from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.tables import id_columns
from oxicuda_py.data.tables.cells import (
    BadCell,
    Table,
    as_flat,
    comment_pattern,
    is_text,
    matches,
    shown,
)
from oxicuda_py.data.tables.columns import choose_columns, is_quantity
from oxicuda_py.data.tables.id_columns import MISSING, Encoded, encode_ids
from oxicuda_py.data.tables.options import ROLES, Options
from oxicuda_py.data.tables.ratings import parse_ratings, ratings_of_kinds
from oxicuda_py.data.tables.samples import may_be_days
from oxicuda_py.data.tables.times import parse_times
from oxicuda_py.errors import InvalidData, argument, warn
from oxicuda_py.host.threads import as_finished


def read_log(table: Table, options: Options, dtype: Any = np.float32) -> Interactions:
    """The events of a table, with ratings of this type. Cells are freed once they are converted."""
    sample = table.sample()
    columns = choose_columns(table.names, sample, options)
    header = {role: table.names[column] for role, column in columns.items()} if table.names else {}
    places = list(dict.fromkeys(columns.values()))
    cells: Any = dict(zip(places, table.load(places), strict=True))
    cells = {role: cells[column] for role, column in columns.items()}
    check_entry_count(len(cells["user"]))

    def encode(role: str) -> tuple[str, Encoded]:
        return role, encode_ids(cells.pop(role), role, trim=table.separator is not None)

    encoded = dict(as_finished(encode, ("user", "item"), n_threads=2))
    users, items = encoded.pop("user"), encoded.pop("item")
    values = {role: as_flat(cells.pop(role), role) for role in list(cells)}
    is_data = ~_empty_rows(users, items, values)
    if table.separator and columns["user"] == 0:
        is_data &= ~users.rows_matching(comment_pattern(table.separator))
    # A header of numbers, as pandas writes, cannot be told from data where it repeats.
    if table.separator and header and not header["user"].isdigit():
        is_data &= ~(
            users.rows_of(users.ids == header["user"]) & items.rows_of(items.ids == header["item"])
        )
    n_rows = np.count_nonzero(is_data)
    for each in (users, items) if options.skip_missing else ():
        is_data &= (each.codes >= 0) & ~each.rows_matching(MISSING)
    n_skipped = int(n_rows - np.count_nonzero(is_data))

    if not is_data.all():
        users, items = users.select(is_data), items.select(is_data)
        values = {role: column.filter(is_data) for role, column in values.items()}
    check_shape(min(len(users.codes), 1), 1)
    samples = {role: shown(values[role], 0) for role in ROLES if role in values}
    are_days = "time" in values and may_be_days([str(values["time"][0])] * 2)
    try:
        for role, codes in (("user", users.codes), ("item", items.codes)):
            if codes.min() < 0:
                remedy = f"Fill it in, or pass {argument('skip_missing', True)}."
                raise BadCell(codes.argmin(), f"the {role} is missing. {remedy}")
        ratings, times, quantities = _convert(values, table.separator, options, dtype)
    except BadCell as fault:
        place = table.place_of(int(np.flatnonzero(is_data)[fault.row]))
        raise InvalidData(f"{place}: {fault}") from None
    pa.default_memory_pool().release_unused()
    if times is not None:
        samples["time"] += f", which is {times[0].astype('datetime64[s]')} UTC"
    if quantities is not None and not (kept := ~(quantities <= 0)).all():
        users, items = users.select(kept), items.select(kept)
        ratings, times = (None if each is None else each[kept] for each in (ratings, times))
    elif options.skip_returns is None and is_quantity(header.get("rating", "")):
        _warn_of_returns(ratings, header["rating"])
    shape = len(users.ids), len(items.ids)
    check_shape(*shape)
    for role, each in (("item", items), ("user", users)):
        samples = {role: repr(str(each.ids[each.codes[0]])[:60])} | samples
        id_columns.warn_of_missing_id(each, role)
        if table.separator:
            id_columns.warn_of_respelled_ids(each.ids, role)
    if table.may_be_lists and len(users.ids) == len(users.codes):
        raise InvalidData(
            "No user has two lines, so a line could be one interaction, or a user and then all "
            f"their items. Pass {argument('format', 'table')} or {argument('format', 'lists')}."
        )
    labels = {r: repr(header[r][:40]) if header else f"column {n}" for r, n in columns.items()}
    taken = [Choice(r, f"{labels[r]} ({cell})", f"{r}_column") for r, cell in samples.items()]
    taken += [Choice("guests", f"{n_skipped:,} rows left out", "skip_missing")] * bool(n_skipped)
    recipe = _resolved(table.names, len(sample), columns, options)
    events = Events.collect(users.codes, items.codes, shape, ratings, times)
    reading = Reading(Choices(taken), n_skipped, recipe, are_days, roles=header or columns)
    return from_events(events, users.ids, items.ids, options.rule, reading)


def _empty_rows(users: Encoded, items: Encoded, values: dict[str, pa.ChunkedArray]) -> Mask:
    is_empty = (users.codes < 0) & (items.codes < 0)
    for column in values.values() if is_empty.any() else ():
        if is_text(column):
            column = pc.if_else(matches(column, r"\s*"), None, column)
        is_empty &= column.is_null(nan_is_null=True).to_numpy()
    return is_empty


def _convert(
    values: dict[str, pa.ChunkedArray], separator: str | None, options: Options, dtype: Any
) -> tuple[Any, Any, Any]:
    """The ratings, the times and the quantities. Each is None where the table lacks it."""

    def parsed(role: str, option: str, parse: Callable[..., Any], *details: Any) -> Any:
        if role not in values:
            return None
        column, faults = values.pop(role), []
        # This table may spell its cells otherwise than the recipe says.
        for spelling in dict.fromkeys(
            [options.unused.get(option, own := getattr(options, option)), own]
        ):
            try:
                return parse(column, spelling, *details)
            except BadCell as fault:
                faults.append(fault)
        raise max(faults, key=lambda fault: fault.row)

    may_be_empty = not options.rule.needs_ratings
    ratings = parsed("rating", "decimal", parse_ratings, separator, may_be_empty, dtype)
    if "event" in values:
        ratings = ratings_of_kinds(values.pop("event"), options.rule.event_values or {})
    quantities = parsed("quantity", "decimal", parse_ratings, separator, True, dtype)
    return ratings, parsed("time", "time_format", parse_times), quantities


def _warn_of_returns(quantities: Any, name: str) -> None:
    if n_returns := np.count_nonzero(quantities < 0):
        warn(
            f"{name!r} is negative in {n_returns:,} of {len(quantities):,} rows, as it is for "
            f"returns. To count purchases alone, pass {argument('skip_returns', True)} and "
            f"{argument('binary', True)}. To keep these rows, pass "
            f"{argument('skip_returns', False)}."
        )


def _resolved(
    names: list[str] | None, width: int, columns: dict[str, int], options: Options
) -> dict[str, Any]:
    """What the options came to in this table. A name outlasts a position, so it is preferred."""
    recipe: dict[str, Any] = {"skip_returns": True} if "quantity" in columns else {}
    for role in columns.keys() & options.chosen.keys() - {"event"}:
        name = names[columns[role]] if names else ""
        if names and names.count(name) == 1 and name and not name.isdigit():
            recipe[f"{role}_column"] = name
        else:
            recipe |= {f"{role}_column": columns[role], "n_columns": width}
    return dict(sorted(recipe.items()))
