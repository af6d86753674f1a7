"""Files that name items or users: a list for everyone, or a table of each user's items."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oxicuda_py.data.ids import IdIndex, as_ids, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.data.tables.cells import Table
from oxicuda_py.data.tables.columns import has_column, named_columns
from oxicuda_py.data.tables.frames import Frame, as_frame
from oxicuda_py.data.tables.id_columns import unprotected, unprotected_pairs
from oxicuda_py.data.tables.log import read_log
from oxicuda_py.data.tables.options import Options, Recipe
from oxicuda_py.errors import InvalidData, InvalidNumUsers
from oxicuda_py.io.files import open_table, read_files
from oxicuda_py.io.layout import NoHeader, find_filter_layout
from oxicuda_py.io.paths import are_files
from oxicuda_py.io.requests import as_pairs, filter_of, ids_or_pairs
from oxicuda_py.io.sources import Source


def read_pairs(source: Any, recipe: Recipe, users: IdIndex, items: IdIndex) -> Interactions | None:
    """A user and an item in each row. None if there are no rows."""
    pairs = _from_files(source, recipe, read_log) if are_files(source) else as_pairs(source, recipe)
    return None if pairs is None else unprotected_pairs(pairs, users, items)


def read_lists(source: Any, recipe: Recipe) -> tuple[Interactions, str]:
    """Anyone's recommendations, and whether their ratings are the "rank" or the "score"."""
    if are_files(source):
        return _from_files(source, recipe, _lists_of)
    return _lists_of(Frame(as_frame(source)), Options.for_pairs(recipe))


def _from_files(source: Any, recipe: Recipe, read: Any) -> Any:
    options = Options.for_pairs(recipe)
    return read_files(source, options, lambda files, held: read(open_table(files, held), held))


def _lists_of(table: Table, options: Options) -> tuple[Interactions, str]:
    orders = [name for name in ("rank", "score") if named_columns(table.names or (), name)]
    if not orders:
        raise InvalidData("Recommendations need the columns user, item, and rank or score.")
    rows = read_log(table, replace(options, rule=ValueRule(), rating_column=orders[0]), np.float64)
    if len(repeats := np.flatnonzero(~events_of(rows).opens_pair)[:1]):
        user = listed(rows.user_ids[events_of(rows).users[repeats]])
        item = listed(rows.item_ids[events_of(rows).items[repeats]])
        raise InvalidData(
            f"The recommendations list {item} twice for {user}. Give one list for each user."
        )
    return rows, orders[0]


def read_filter(path: Any, recipe: Recipe, items: IdIndex, users: IdIndex) -> Any:
    """Ids, or pairs."""
    if not are_files(path):
        return ids_or_pairs(path, items, users.ids, recipe)

    def read(sources: list[Source], options: Options) -> Any:
        try:
            table = open_table(sources, options, find_filter_layout)
        except NoHeader:
            return _one_id_a_line(sources, options, items, "item")
        return filter_of(table, options, items, users)

    with suppress(InvalidNumUsers):  # It has no rows.
        return read_files(path, Options.for_pairs(recipe), read)
    return []


def read_user_list(path: Any, recipe: Recipe, users: IdIndex) -> list[str]:
    options = Options.for_pairs(recipe)
    return read_files(path, options, partial(_one_id_a_line, known=users, role="user"))


def _one_id_a_line(sources: list[Source], options: Options, known: IdIndex, role: str) -> list[str]:
    """A line that is a known id is taken as it is, even with a comma or a quote in it."""
    text = "".join(block for source in sources for block in source.blocks(options.encoding))
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    for number in (known.find(lines) < 0).nonzero()[0].tolist():
        line = lines[number].rstrip(",;\t")
        if re.fullmatch(r'"([^"]|"")*"', line):
            lines[number] = line[1:-1].replace('""', '"')
        else:
            lines[number] = line.strip("'") if re.fullmatch("'[^']*'", line) else line
    unknown = [lines[number] for number in (known.find(lines) < 0).nonzero()[0].tolist()]
    for line in unknown[:1000]:
        cells = [cell.strip("\"' ") for cell in re.split(r"::|[,;|\t]", line)]
        if (len(cells) > 1 and (known.find(cells) >= 0).any()) or (
            " " in line and (known.find(line.split()) >= 0).all()
        ):
            remedy = ", or add a header that names its columns item and user" * (role == "item")
            raise InvalidData(
                f"The line {line[:60]!r} holds more than one id. Put one on each line{remedy}."
            )
    has_header = unknown[:1] == lines[:1] and has_column(lines[:1], role, options)
    return unprotected(as_ids(list(filter(None, lines[has_header:]))), known).tolist()
