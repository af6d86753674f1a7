"""How a text file is arranged, judged from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import NamedTuple

from oxicuda_py.data.tables.cells import SAMPLE_ROWS, comment_pattern
from oxicuda_py.data.tables.columns import has_column, named_columns, names_role, usual_columns
from oxicuda_py.data.tables.options import ROLES, Options
from oxicuda_py.data.tables.samples import (
    hint_of_lists,
    holds_values,
    is_number,
    kind_of,
    surely_times,
)
from oxicuda_py.errors import InvalidData, InvalidNumUsers, argument
from oxicuda_py.io.dialect import SPACES, Dialect
from oxicuda_py.io.sources import Source

SEPARATORS = ("::", "\t", ";", ",", "|")
SAMPLE_CHARACTERS = 1 << 18
MAX_TITLE_LINES = 50
COMMENT_MARKS = ("#", "%", "//")
# A table has at most a user, an item, a rating and a time, unless its columns are named or chosen.
_WIDEST_PLAIN_TABLE = 4
_ROWS_OF_A_GLANCE = 20
_MAX_LINES_SEARCHED = 1 << 21
_USUAL_DETAILS = re.compile(
    "(?i)id|name|description|categor(y|ies)|brand|tags|genres?|price|available"
)
# An empty row, or a rule drawn under a header.
_NO_CONTENT = re.compile(r'[\s,;|:"]*+(\+?[-=]{3}[-=+\s,;|:]*+)?')


class Row(NamedTuple):
    line: int  # how many lines come before it
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


Readings = dict[Dialect, list[Row]]  # the first rows, as each possible separator splits them


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    names: list[str] | None
    rows: list[Row]  # the first rows of data
    is_lists: bool = False
    is_certain: bool = True  # if not, users must repeat in a table, and must not in lists
    is_ragged: bool = False  # A line may lack its last fields, as in a hand-made list of titles.

    def of_next(self, source: Source, options: Options) -> "TextLayout | None":
        """The layout of another file if it starts with the same header, which a glance shows."""
        rows = split_rows(*_first_lines(source, options, _ROWS_OF_A_GLANCE), self.dialect)
        return replace(self, rows=rows[1:]) if rows[1:] and rows[0].cells == self.names else None

    @property
    def width(self) -> int:
        return _usual_width(self.rows)

    def sample(self, width: int) -> list[list[str]]:
        """The first cells of each column, from the rows of this width."""
        whole = (row.cells for row in self.rows if len(row.cells) == width)
        return [list(column) for column in zip(*whole, strict=True)]

    @property
    def first_items(self) -> list[list[str]]:
        """The columns after the user's, from rows of any length."""
        places = range(1, _WIDEST_PLAIN_TABLE + 2)
        return [[row.cells[n] for row in self.rows if any(row.cells[n : n + 1])] for n in places]

    @property
    def hint_of_lists(self) -> str:
        names_values = any(usual_columns(self.names or [], role) for role in ("rating", "time"))
        return "" if names_values else hint_of_lists(self.first_items)


class NoHeader(Exception):
    """A filter is no table, and so has an id on each line."""


def find_layout(source: Source, options: Options) -> TextLayout:
    """The layout of a log."""
    readings, layout = _readings(source, options), None
    if options.header is not False and options.format != "lists":
        layout = _below_usual_header(readings, options)
    if layout is None:
        dialect = _choose_dialect(readings)
        layout = _without_usual_header(dialect, readings[dialect], options)
    if not layout.rows:
        raise InvalidNumUsers("The data has no users: there are no rows below the header.")
    if layout.is_lists:
        _refuse_times_among_items(layout)
    return layout


def find_filter_layout(source: Source, options: Options) -> TextLayout:
    """The table under a header that names the items, and perhaps the users."""
    readings = _readings(source, options)
    if layout := _below_usual_header(readings, options):
        return layout
    for layout, _ in _headers(readings, options, "item"):
        if layout.dialect.separator != SPACES:
            return replace(layout, is_ragged=True)
    raise NoHeader


def find_catalogue_layout(source: Source, options: Options) -> TextLayout:
    """A table of items and their details. Without a header, the id and the title come first."""
    readings = _readings(source, options)
    if options.separator is None:
        del readings[Dialect(SPACES, options.quoting)]  # titles have spaces in them
    for dialect, rows in readings.items():
        # Only the first row with two cells can be the header, since an item may be called "Book".
        rows = list(dropwhile(lambda row: len(row.filled) < 2, rows))
        if rows[1:] and "" in rows[0].cells[1:-1] and _heads_items(rows[1], [], options):
            rows = rows[1:]  # The first only groups the columns.
        if rows and _heads_items(rows[0], rows[1:], options):
            return TextLayout(dialect, rows[0].cells, rows[1:], is_ragged=True)
    for dialect, rows in readings.items():
        if rows and all(len(row.cells) > 1 for row in rows[:MAX_TITLE_LINES][:-1] or rows):
            more = [f"column_{n}" for n in range(2, len(rows[0].cells))]
            return TextLayout(dialect, ["item", "title", *more], rows, is_ragged=True)
    raise InvalidData(
        "Each line needs an item's id and then its details. Name what stands between them, as in "
        f"{argument('separator', ';')}."
    )


def _heads_items(top: Row, rows: list[Row], options: Options) -> bool:
    if (names := top.cells)[0].isdigit():
        return False
    if has_column(names, "item", options) or any(map(_USUAL_DETAILS.fullmatch, names)):
        return True
    ids = (_has_digit(row.cells[0]) for row in rows)
    return not any(map(_has_digit, names)) and 2 * sum(ids) > len(rows) > 0


def _readings(source: Source, options: Options) -> Readings:
    first_line, text = _first_lines(source, options)
    usual = [*SEPARATORS, options.recipe.get("separator") or SPACES, SPACES]
    present = [separator for separator in usual if separator in text or separator == SPACES]
    separators = present if options.separator is None else [options.separator]
    dialects = dict.fromkeys(Dialect(separator, options.quoting) for separator in separators)
    return {dialect: split_rows(first_line, text, dialect) for dialect in dialects}


def _refuse_times_among_items(layout: TextLayout) -> None:
    columns = [column for column in layout.first_items if column]
    times = [column for column in columns if surely_times(column)]
    are_long_ids = len(times) == len(columns) and all(is_number(column[0]) for column in times)
    if times and not are_long_ids and (len(times[0]) > 2 or not is_number(times[0][0])):
        raise InvalidData(
            f"Its lines hold times such as {times[0][0][:40]!r}, so they are not lists of items. "
            f"Pass {argument('format', 'table')} to find the lines that differ from the rest."
        )


def _first_lines(source: Source, options: Options, n_lines: int = SAMPLE_ROWS) -> tuple[int, str]:
    """The number of the first line that holds anything, and the text from there."""
    lines: list[str] = []
    first = size = 0
    with closing(source.blocks(options.encoding)) as blocks:
        every_line = (match[0] for block in blocks for match in re.finditer(".*\n", block))
        for number, line in islice(enumerate(every_line), options.skip_rows, _MAX_LINES_SEARCHED):
            if lines or not _NO_CONTENT.fullmatch(line):
                first = first if lines else number
                lines.append(line)
                size += len(line)
            if len(lines) == n_lines or (size > SAMPLE_CHARACTERS and len(lines) > 20):
                break
    if not lines:
        raise InvalidNumUsers("The data has no users: the file has no rows.")
    if re.match(r'\s*(\[\s*)?\{\s*"|%%MatrixMarket|<[?!]', "".join(lines[:3])[:100]):
        raise InvalidData(
            "It holds JSON, markup or Matrix Market data. Convert it to CSV or JSON Lines."
        )
    if re.match(r"\s*\d+:\s*\n(?!\s*\d+:)\s*\d", "".join(lines[:3])[:100]):
        raise InvalidData(
            f"Line {first + 1}, {lines[0].strip()[:40]!r}, seems to name the item of the lines "
            "below it. Convert the file, so that each line has its user and its item."
        )
    return first, "".join(lines)


def split_rows(first_line: int, text: str, dialect: Dialect) -> list[Row]:
    rows = (
        Row(first_line + line, [dialect.restore(cell).strip() for cell in cells])
        for line, cells in dialect.records(dialect.simplify(text))
    )
    return [row for row in rows if not _NO_CONTENT.fullmatch("".join(row.cells))]


def _usual_width(rows: list[Row]) -> int:
    """The most common number of cells; on a tie, that of the earlier row."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _headers(
    readings: Readings, options: Options, *roles: str
) -> Iterator[tuple[TextLayout, list[Row]]]:
    """For each row that names a column for all these roles, the table below and the rows above."""
    for dialect, rows in readings.items():
        for index, row in enumerate(rows[:MAX_TITLE_LINES]):
            names = row.cells
            if dialect.separator == SPACES and names[0] in COMMENT_MARKS:
                names = names[1:]
            if len(names) > 1 and all(has_column(names, role, options) for role in roles):
                yield TextLayout(dialect, names, rows[index + 1 :]), rows[:index]


def _below_usual_header(readings: Readings, options: Options) -> TextLayout | None:
    """The table under a row that names both the users and the items."""
    unfit = []
    for layout, above in _headers(readings, options, "user", "item"):
        if fitted := _fit_header(layout):
            _refuse_data_above(above, fitted)
            return fitted
        # A title may well have the words user and item in it, but hardly between separators.
        if layout.dialect.separator != SPACES or usual_columns(layout.names or [], "rating"):
            unfit.append(layout)
    if unfit:
        raise _header_mismatch(unfit[0])
    return None


def _fit_header(layout: TextLayout) -> TextLayout | None:
    """The layout with one name for each column, if the header suits the rows."""
    names, width = layout.names or [], layout.width
    if not layout.rows or len(names) == width:
        return layout
    if len(names) > width:
        if any(len(row.cells) == len(names) for row in layout.rows):
            return layout
        return None if any(names[width:]) else replace(layout, names=names[:width])
    if not any(any(column) for column in layout.sample(width)[len(names) :]):
        return replace(layout, names=names + [""] * (width - len(names)))
    return layout if len(layout.rows[0].cells) == len(names) and len(layout.rows) < 4 else None


def _header_mismatch(layout: TextLayout) -> InvalidData:
    row = next(row for row in layout.rows if len(row.cells) == layout.width)
    return InvalidData(
        f"The header has {len(layout.names or ())} fields, but line {row.line + 1} has "
        f"{layout.width}. Name every column, and quote fields that hold the separator."
        + layout.hint_of_lists
    )


def _refuse_data_above(above: list[Row], layout: TextLayout) -> None:
    if above and layout.rows and _kinds_of_cells(above[-1]) == _kinds_of_cells(layout.rows[0]):
        last = above[-1]
        if len(last.filled) > 1 and any(map(_has_digit, last.cells)) and not _is_comment(last):
            raise InvalidData(
                f"Line {last.line + 1} looks like data, but a header follows it. Move the header "
                f"to the top, or pass {argument('skip_rows', last.line + 1)} or "
                f"{argument('header', False)}."
            )


def _kinds_of_cells(row: Row) -> list[tuple[bool, bool, bool]]:
    return [(bool(cell), _has_digit(cell), is_number(cell)) for cell in row.cells]


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith(COMMENT_MARKS)


def _choose_dialect(readings: Readings) -> Dialect:
    """Of the separators that split most lines, the one that leaves no other inside the ids."""
    bodies = {
        dialect: [row for row in rows if not _is_comment(row)] or rows
        for dialect, rows in readings.items()
    }
    splitting = [
        dialect
        for dialect, rows in bodies.items()
        if rows and 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows)
    ]
    if not splitting:
        raise InvalidData(
            "Its lines do not split into a user and an item. Name what stands between them, as in "
            f"{argument('separator', ';')}. A line that is wholly in quotes is one field."
        )

    def leaves_ids_clean(dialect: Dialect) -> bool:
        others = [other.separator for other in splitting if other != dialect]
        ids = ["".join(row.cells[:2]) for row in bodies[dialect]]
        return 2 * sum(any(other in text for other in others) for text in ids) < len(ids)

    if splitting[0].separator in ("::", "\t"):
        return splitting[0]
    marks = [dialect for dialect in splitting if dialect.separator != SPACES]
    best = list(filter(leaves_ids_clean, splitting))[:1] or marks
    if len(best) > 1:
        choices = " or ".join(argument("separator", dialect.separator) for dialect in best)
        raise InvalidData(f"Its lines can be split in more than one way. Pass {choices}.")
    return best[0]


def _without_usual_header(dialect: Dialect, rows: list[Row], options: Options) -> TextLayout:
    rows = _below_title(rows, dialect, options)
    if options.format == "lists":
        has_header = _names_lists(rows[0]) if options.header is None else options.header
        if has_header and any(names_role(rows[0].cells, role) for role in ("rating", "time")):
            raise InvalidData(
                "Its header names a rating or a time, so its lines are not lists of items. Pass "
                f"{argument('format', 'table')}."
            )
        return TextLayout(dialect, None, rows[1:] if has_header else rows, is_lists=True)
    may_be_lists = options.format == "auto" and not options.names_columns
    if may_be_lists and dialect.separator != "::":
        body = rows[1:] if options.header or _names_lists(rows[0]) else rows
        if _looks_like_lists(body):
            return TextLayout(dialect, None, body, is_lists=True, is_certain=False)
    if options.header or (options.header is None and _starts_with_header(rows, dialect, options)):
        layout = TextLayout(dialect, rows[0].cells, rows[1:])
        if fitted := _fit_header(layout):
            return fitted
        raise _header_mismatch(layout)
    layout = TextLayout(dialect, None, rows)
    doubtful = may_be_lists and dialect.separator != "::" and _could_be_lists(layout)
    return replace(layout, is_certain=not doubtful)


def _below_title(rows: list[Row], dialect: Dialect, options: Options) -> list[Row]:
    """The rows from the first that could be a header or data."""
    width = _usual_width(rows)
    later = rows[len(rows) // 2 :]
    ids_have_digits = all(_has_digit(cell) for row in later for cell in row.cells[:2])
    is_ragged = len({len(row.filled) for row in later}) > 2
    for index, row in enumerate(rows[:MAX_TITLE_LINES]):
        is_words = ids_have_digits and not any(map(_has_digit, row.cells[:2]))
        is_lone = len(row.filled) == 1 and not is_ragged and options.format != "lists"
        is_comment = _is_comment(row) and (
            len(row.cells) != width
            or re.fullmatch(comment_pattern(dialect.separator), row.cells[0])
        )
        is_title = is_words and (is_ragged or len(row.filled) != len(later[-1].filled))
        if not (is_comment or is_lone or (is_title and not options.header)):
            return rows[index:]
    return rows


def _names_lists(row: Row) -> bool:
    return names_role(row.cells[:1], "user")


def _looks_like_lists(rows: list[Row]) -> bool:
    """Whether the rows vary in length too much to be a table with some faulty lines."""
    widths = Counter(len(row.filled) for row in rows)
    if len(widths) < 2 or max(widths.values()) > 0.9 * len(rows):
        return False
    if any("" in row.cells[: len(row.filled)] for row in rows):
        return False
    items = [row.cells[1] for row in rows if len(row.filled) > 1]
    further = [cell for row in rows for cell in row.filled[2:20]]
    if not further:
        return False
    if max(widths) > _WIDEST_PLAIN_TABLE:
        return kind_of(further) == kind_of(items) and not holds_values(items, further)
    if any(map(is_number, further)) and len(widths) < 3:
        return False
    columns = (
        [row.filled[n] for row in rows if len(row.filled) > n] for n in range(2, max(widths))
    )
    return not any(holds_values(items, column) for column in columns)


def _could_be_lists(layout: TextLayout) -> bool:
    """Whether a table without a header could as well be lists of equal length."""
    if layout.width < 2:
        return False
    _, items, *rest = layout.sample(layout.width)
    further = [column for column in rest if any(column)]
    if not further:
        packed = (
            re.fullmatch(r"\W*[\w-]*\d[\w-]*(\W*[\s,;|]\W*[\w-]*\d[\w-]*)+\W*", cell[:200])
            for cell in items
        )
        return 2 * sum(map(bool, packed)) > len(items)
    return not any(holds_values(items, column) for column in further)


def _starts_with_header(rows: list[Row], dialect: Dialect, options: Options) -> bool:
    first, rest = rows[0].cells, [row.cells for row in rows[1:]]
    is_named = any(named_columns(first, options.name_of(role)) for role in ROLES)
    if is_named or str in map(type, options.chosen.values()):
        return True
    numbering = [str(column) for column in range(len(first))]
    if dialect.separator == "," and first == numbering and len(first) > 2:
        raise InvalidData(
            f"The first row, {','.join(first[:5])}, could be data or the column numbers that "
            f"pandas writes. Pass {argument('header', True)} or {argument('header', False)}."
        )
    columns = list(zip(*(cells for cells in rest if len(cells) == len(first)), strict=True))
    lacks_digits = [
        not _has_digit(name) and all(map(_has_digit, column))
        for name, column in zip(first, columns, strict=False)
    ]
    if any(kind_of([cell]) in ("number", "time") for cell in first):
        return len(rest) >= 5 and lacks_digits[:2] == [True, True] and dialect.separator == SPACES
    return (
        any(names_role(first, role) for role in ROLES[:4])
        or any(
            kind_of(column) in ("number", "time") and name
            for name, column in zip(first, columns, strict=False)
        )
        or (len(rest) >= 5 and any(lacks_digits))
    )
