"""Files that name items: a list for everyone, or a table of each user's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.data.tables.columns import simplified, usual_columns
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.dialect import SPACES, Dialect
from oxicuda_py.io.files import read_file
from oxicuda_py.io.layout import MAX_TITLE_LINES, SEPARATORS, has_column, split_rows
from oxicuda_py.io.sources import Source


def read_filter(path: Path, catalogue: IdIndex, options: Options) -> Any:
    """A list of ids, or pairs. Of `options`, only the encoding and the columns' names apply."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return pyarrow.parquet.read_table(path)
    names: dict[str, Any] = {
        f"{r}_column": c
        for r, c in options.chosen.items()
        if isinstance(c, str) and r in ("user", "item")
    }
    options = Options(encoding=options.encoding, rating_column=False, time_column=False)
    source = Source.of(path)
    try:
        text = "".join(source.blocks(options.encoding))
        for reading in (replace(options, **names), options):
            if (table := _under_header(source, text, reading)) is not None:
                return table
        return _one_id_a_line(text, catalogue, "item")
    except InvalidData as error:
        raise InvalidData(f"{path}: {error.template.removeprefix(f'{source.name}: ')}") from None


def read_user_list(path: Path, users: IdIndex, encoding: str) -> list[str]:
    try:
        return _one_id_a_line("".join(Source.of(path).blocks(encoding)), users, "user")
    except InvalidData as error:
        raise InvalidData(f"{path}: {error.template}") from None


def _under_header(source: Source, text: str, options: Options) -> Any:
    top = "".join(text[: 1 << 16].splitlines(keepends=True)[:MAX_TITLE_LINES])
    for dialect in (Dialect(separator, quoting=True) for separator in SEPARATORS):
        for line, names in split_rows(0, top, dialect):
            if len(names) < 2 or not has_column(names, "item", options):
                continue
            if has_column(names, "user", options):
                return read_file(source, options).under(PAIRS_ONLY)
            if dialect.separator != SPACES:
                rows = [row.cells for row in split_rows(0, text, dialect) if row.line > line]
                return _item_column(names, rows, options)
    return None


def _item_column(names: list[str], rows: list[list[str]], options: Options) -> list[str]:
    chosen = simplified(str(options.item_column))
    named = [n for n, name in enumerate(names) if simplified(name) == chosen]
    column, *others = named or usual_columns(names, "item")
    if others:
        raise InvalidData(f"Several of its columns could be the item: {names[:12]}. Keep one.")
    return [cells[column] for cells in rows if any(cells[column : column + 1])]


def _one_id_a_line(text: str, catalogue: IdIndex, role: str) -> list[str]:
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
            raise InvalidData(
                f"The line {line[:60]!r} holds more than one id. Put one on each line"
                + (
                    ", or add a header that names its columns item and user."
                    if role == "item"
                    else "."
                )
            )
    has_header = unknown[:1] == lines[:1] and usual_columns(lines[:1], role)
    return list(filter(None, lines[1:] if has_header else lines))
