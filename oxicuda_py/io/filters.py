"""Files that name items: a list for everyone, or a table of each user's."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.data.tables.columns import named_columns, usual_columns
from oxicuda_py.data.tables.log import encode_ids, read_log
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, InvalidNumUsers
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.files import read_second_file, typed_table
from oxicuda_py.io.layout import find_filter_layout
from oxicuda_py.io.sources import Source


def read_filter(path: Path, catalogue: IdIndex, options: Options) -> Any:
    """A list of ids, or pairs."""

    def read(source: Source, options: Options) -> Any:
        if (table := typed_table(source, options)) is None:
            if (layout := find_filter_layout(source, options)) is None:
                return _one_id_a_line(source, options, catalogue, "item")
            table = TextTable(source, layout, options)
        names = table.names or []
        if _columns_of("user", names, options):
            return read_log(table, options).under(PAIRS_ONLY)
        columns = _columns_of("item", names, options) if len(names) > 1 else [0]
        if len(columns) != 1:
            raise InvalidData(f"It is unclear which column is the item: {names[:12]}. Keep one.")
        if isinstance(table, TextTable):
            table.is_ragged = True
        return encode_ids(table.load(columns)[0], "item", trim=bool(table.separator)).ids.tolist()

    try:
        return read_second_file(path, options, read)
    except InvalidNumUsers:  # it has no rows
        return []


def read_user_list(path: Path, users: IdIndex, options: Options) -> list[str]:
    return read_second_file(path, options, partial(_one_id_a_line, catalogue=users, role="user"))


def _columns_of(role: str, names: list[str], options: Options) -> list[int]:
    chosen = options.chosen.get(role)
    named = named_columns(names, chosen) if isinstance(chosen, str) else []
    return named or usual_columns(names, role)


def _one_id_a_line(source: Source, options: Options, catalogue: IdIndex, role: str) -> list[str]:
    """A line that is a known id is taken as it is, even with a comma or a quote in it."""
    text = "".join(source.blocks(options.encoding))
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    for number in (catalogue.find(lines) < 0).nonzero()[0].tolist():
        line = lines[number].rstrip(",;\t")
        if re.fullmatch(r'"([^"]|"")*"', line):
            lines[number] = line[1:-1].replace('""', '"')
        else:
            lines[number] = line.strip("'") if re.fullmatch("'[^']*'", line) else line
    unknown = [lines[number] for number in (catalogue.find(lines) < 0).nonzero()[0].tolist()]
    for line in unknown[:1000]:
        cells = [cell.strip("\"' ") for cell in re.split(r"::|[,;|\t]", line)]
        if (len(cells) > 1 and (catalogue.find(cells) >= 0).any()) or (
            " " in line and (catalogue.find(line.split()) >= 0).all()
        ):
            remedy = ", or add a header that names its columns item and user" * (role == "item")
            raise InvalidData(
                f"The line {line[:60]!r} holds more than one id. Put one on each line{remedy}."
            )
    has_header = unknown[:1] == lines[:1] and _columns_of(role, lines[:1], options)
    return list(filter(None, lines[1:] if has_header else lines))
