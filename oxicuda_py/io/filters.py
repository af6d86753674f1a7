"""Files that name items or users: a list for everyone, or a table of each user's items."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from oxicuda_py.data.ids import IdIndex, as_ids
from oxicuda_py.data.tables.columns import has_column
from oxicuda_py.data.tables.id_columns import unprotected
from oxicuda_py.data.tables.options import Options, Recipe
from oxicuda_py.errors import InvalidData, InvalidNumUsers
from oxicuda_py.io.files import open_table, read_files
from oxicuda_py.io.layout import NoHeader, find_filter_layout
from oxicuda_py.io.requests import filter_of
from oxicuda_py.io.sources import Source


def read_filter(path: Path, recipe: Recipe, items: IdIndex, users: IdIndex) -> Any:
    """Ids, or pairs."""

    def read(sources: list[Source], options: Options) -> Any:
        try:
            table = open_table(sources, options, find_filter_layout)
        except NoHeader:
            return _one_id_a_line(sources, options, items, "item")
        return filter_of(table, options, items, users)

    with suppress(InvalidNumUsers):  # It has no rows.
        return read_files(path, Options.for_pairs(recipe), read)
    return []


def read_user_list(path: Path, recipe: Recipe, users: IdIndex) -> list[str]:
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
