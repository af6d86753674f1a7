"""Delimited text: its layout is judged from the first lines, and Arrow parses the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oxicuda_py.data.item_table import named_columns
from oxicuda_py.errors import InvalidData, InvalidNumUsers, argument
from oxicuda_py.io.cells import SAMPLE_ROWS, is_number, kind_of, matches, surely_times
from oxicuda_py.io.files import Source
from oxicuda_py.io.options import Options
from oxicuda_py.io.roles import hint_of_lists, holds_values, matching, names_role

SPACES = " "  # stands for any run of spaces and tabs
_SEPARATORS = ("::", "\t", ";", ",", "|")
_COMMENT_MARKS = ("#", "%", "//")
_QUOTED = '"(?:[^"]++|"")*+"'
_ESCAPED = r'"(?:[^"\\\n]++|\\.)*+"'  # with a backslash before each inner quote
# An empty row, or a rule drawn under a header.
_NO_CONTENT = re.compile(r'[\s,;|:"]*+(\+?[-=]{3}[-=+\s,;|:]*+)?')
_USUAL_DETAILS = "id|handle|name|description|categor(y|ies)|brand|tags|genres?|price|available"
_MAX_QUOTED_CHARACTERS = 1 << 20
_GLANCE_CHARACTERS, _SAMPLE_CHARACTERS = 1 << 12, 1 << 16
_MAX_LINES_SEARCHED = 1 << 21
_MAX_TITLE_LINES = 50
# A table has at most a user, an item, a rating and a time, unless its columns are named or chosen.
_WIDEST_PLAIN_TABLE = 4
# So many cells of one length are no chance.
_MANY_ROWS = 20


class Row(NamedTuple):
    line: int  # how many lines come before it
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(_COMMENT_MARKS)


class Dialect(NamedTuple):
    """From text as it was written to strict CSV."""

    separator: str
    quoting: bool

    @property
    def delimiter(self) -> str:
        """The one ASCII character that separates the fields of strict text."""
        return self.separator if len(self.separator.encode()) == 1 else "\x1f"

    @property
    def comment(self) -> str:
        """The first cell of a comment. A space follows its mark, so that "#1" is still an id."""
        return r"(#+|%+|//)" + ("" if self.separator == SPACES else r"\s.*")

    def rows(self, first_line: int, text: str) -> list[Row]:
        """The rows that hold anything, slowly: for samples. A stray quote is text here."""
        text = self._simplified(text)
        records = self.records(first_line, self._requoted(text, '"[^{0}\n]*+'))
        return [row for row in records if not _NO_CONTENT.fullmatch("".join(row.cells))]

    def records(self, line: int, strict: str) -> Iterator[Row]:
        mark, quoted = re.escape(self.delimiter), _QUOTED if self.quoting else "\0"
        cells, n_lines, marks = [], 1, (self.delimiter, self.separator)
        for in_quotes, plain, end in re.findall(
            f"(?:({quoted})|([^{mark}\n]*))([{mark}\n])", strict
        ):
            cell = in_quotes[1:-1].replace('""', '"') or plain
            cells.append(cell.replace(*marks).strip())
            n_lines += in_quotes.count("\n")
            if end == "\n":
                yield Row(line, cells)
                line, cells, n_lines = line + n_lines, [], 1

    def strict_blocks(self, blocks: Iterable[str], first_line: int) -> Iterator[tuple[int, str]]:
        """The text from `first_line` on, cut between records, and the number of each first line."""
        line, unfinished = 0, ""
        for block in blocks:
            if line < first_line:
                *skipped, block = block.split("\n", first_line - line)
                line += len(skipped)
            text, unfinished = unfinished + self._simplified(block), ""
            if self.quoting and '"' in text and not self.is_strict(text):
                text, unfinished = self._whole_records(text)
            if text:
                yield line, text
            line += text.count("\n")
            if len(unfinished) > _MAX_QUOTED_CHARACTERS:
                break
        if unfinished:
            raise InvalidData(
                f"Line {line + 1} opens a quote that is not closed at the end of a field. Close "
                f"it, or pass {argument('quoting', False)} if quotes are part of the text."
            )

    def is_strict(self, text: str) -> bool:
        """Whether quotes enclose only whole fields. Arrow lets a stray one swallow later lines."""
        mark = f"\\x{ord(self.delimiter):02x}"
        padding = "" if self.delimiter == SPACES else " *"
        plain = f'{padding}(?:[^ "{mark}\\n][^{mark}\\n]*)?'
        pattern = f'(?:(?:"(?:[^"]|"")*"|{plain})[{mark}\\n])*'
        return bool(matches(pa.array([text], pa.large_string()), pattern)[0])

    def _simplified(self, text: str) -> str:
        """The same lines, with exactly one delimiter between fields."""
        if self.separator != SPACES:
            return text.replace(self.separator, self.delimiter)
        if "\t" in text or "  " in text:
            kept = '(?<!\\S)("[^"\n]*")' if self.quoting and '"' in text else "(\0)"
            text = re.sub(f"{kept}|[ \t]{{2,}}|\t", lambda match: match[1] or " ", text)
        return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")

    def _quoted_field(self, literal: str) -> str:
        mark, padding = re.escape(self.delimiter), "" if self.delimiter == SPACES else " *+"
        closing = f"{padding}(?=[{mark}\n])"
        return f"{padding}(?:({_QUOTED}){closing}|({_ESCAPED}){closing}|({literal.format(mark)}))"

    def _requoted(self, text: str, literal: str) -> str:
        """Spaces around a quoted field are dropped. The quotes of a `literal` field are text."""

        def strict(match: re.Match[str]) -> str:
            inner = re.sub(r'\\(["\\])', r"\1", match[2][1:-1]) if match[2] else match[3]
            return match[1] or '"' + inner.replace('"', '""') + '"'

        pattern = f"(?<![^{re.escape(self.delimiter)}\n]){self._quoted_field(literal)}"
        return re.sub(pattern, strict, text) if self.quoting and '"' in text else text

    def _whole_records(self, text: str) -> tuple[str, str]:
        """Those as strict CSV, and the text after them. In `"b" c`, the quotes are text."""
        mark, literal = re.escape(self.delimiter), '"[^"{0}\n]*+"(?!")[^{0}\n]++'
        plain = f'(?!{"" if self.delimiter == SPACES else " *"}")[^{mark}\n]*+'
        cell = f"(?>{self._quoted_field(literal)}|{plain})"
        record, end = re.compile(f"{cell}(?:{mark}{cell})*\n"), 0
        while match := record.match(text, end):
            end = match.end()
        return self._requoted(text[:end], literal), text[end:]


class NoHeader(Exception):
    """A filter is no table, and so has an id on each line."""


@dataclass
class TextFile:
    source: Source
    dialect: Dialect
    names: list[str] | None
    rows: list[Row]  # the first rows of data
    format: str = "table"
    is_certain: bool = True  # If not, users must repeat in a table, and must not in lists.

    @property
    def width(self) -> int:
        return _usual_width(self.rows) if self.names is None else len(self.names)

    @property
    def sample(self) -> list[list[str]]:
        width, pads = self.width, self._may_lack_fields
        whole = [row.cells + [""] * width for row in self.rows if pads or len(row.cells) == width]
        return [[cells[column] for cells in whole] for column in range(width)]

    @property
    def first_items(self) -> list[list[str]]:
        """The columns after the user's, from rows of any length."""
        places = range(1, _WIDEST_PLAIN_TABLE + 2)
        return [[row.cells[n] for row in self.rows if any(row.cells[n : n + 1])] for n in places]

    @property
    def _may_lack_fields(self) -> bool:
        """A list of titles that was made by hand may leave out the last ones."""
        return self.source.options.kind in ("items", "item", "user")

    def followed_by(self, source: Source) -> "TextFile | None":
        """Another file, if it starts with the same header, which a glance shows."""
        rows = self.dialect.rows(*_first_lines(source, 3))
        is_alike = rows[1:] and rows[0].cells == self.names
        return replace(self, source=source, rows=rows[1:]) if is_alike else None

    def _blocks(self) -> Iterator[tuple[int, str]]:
        return self.dialect.strict_blocks(self.source.blocks(), self.rows[0].line)

    def load(self, columns: list[int]) -> list[pa.ChunkedArray]:
        if not self.rows:
            return [pa.chunked_array([], pa.string()) for _ in columns]
        width, wanted = self.width, list(map(str, columns))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            parts = pool.map(lambda block: self._parse(block, width, wanted), self._blocks())
            table = pa.concat_tables(parts)
        if not self.source.ends_its_line and width - 1 in columns and len(table) > 1:
            _refuse_cut_cell(table[str(width - 1)])
        return table.columns

    def _parse(self, block: tuple[int, str], width: int, wanted: list[str]) -> pa.Table:
        line, text = block
        content, dialect, misfits = pa.py_buffer(text.encode()), self.dialect, []

        def pass_over(row: pa.csv.InvalidRow) -> str:
            misfits.append(row.text)
            return "skip"

        table = pa.csv.read_csv(
            content,
            pa.csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=len(content) + 1,
                use_threads=False,
            ),
            pa.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoting else False,
                newlines_in_values=dialect.quoting,
                invalid_row_handler=pass_over,
            ),
            pa.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
            ),
        )
        if any(map(self._holds_data, dialect.records(0, "\n".join([*misfits, ""])))):
            rows = [self._fitted(row, width) for row in self._rows_kept(line, text, width)]
            if not self.source.ends_its_line and text.endswith(f"\n{misfits[0]}\n"):
                raise _cut_short(f"which alone has fewer than {width} fields")
            return pa.table([[cells[int(column)] for cells in rows] for column in wanted], wanted)
        if dialect.delimiter == dialect.separator or '"' not in text:
            return table
        restored = [pc.replace_substring(c, dialect.delimiter, dialect.separator) for c in table]
        return pa.table(restored, wanted)

    def _holds_data(self, row: Row) -> bool:
        is_comment = re.fullmatch(f"#+|{self.dialect.comment}", row.cells[0])
        return not is_comment and bool("".join(row.cells).strip('"\x1a'))

    def _rows_kept(self, line: int, text: str, width: int) -> Iterator[Row]:
        rows = self.dialect.records(line, text)
        return (row for row in rows if len(row.cells) == width or self._holds_data(row))

    def _fitted(self, row: Row, width: int) -> list[str]:
        line, cells = row
        if len(cells) == width or (self._may_lack_fields and not any(cells[width:])):
            return cells + [""] * width
        remedy = "Mend or remove it, and quote fields that hold the separator."
        if self.names is None:
            if line == self.rows[0].line:
                remedy = f"If it is a title, pass {argument('skip_rows', line + 1)}."
            remedy += hint_of_lists(self.first_items)
        raise InvalidData(
            f"Line {line + 1} has {len(cells)} field{'s' * (len(cells) != 1)}, not {width}: "
            f"{self.dialect.separator.join(cells)[:80]!r}. {remedy}"
        )

    def place_of(self, row: int) -> str:
        """This reads the file again, which costs less than keeping every row's line number."""
        width = self.width
        for block in self._blocks():
            if row < (n_rows := len(self._parse(block, width, ["0"]))):
                break
            row -= n_rows
        return f"Line {next(islice(self._rows_kept(*block, width), row, None)).line + 1}"

    def lists(self) -> Iterator[tuple[pa.Array, pa.Array, np.ndarray]]:
        """For each block, the first field of each line, all the items, and how many a line has."""
        dialect = self.dialect
        if dialect.separator == "\t" and not self.source.options.separator:
            is_spaced = self.format == "lists" and all(len(r.filled) <= 2 for r in self.rows)
            dialect = dialect._replace(separator=SPACES) if is_spaced else dialect
        for line, text in dialect.strict_blocks(self.source.blocks(), self.rows[0].line):
            if dialect.quoting and '"' in text:
                lines = pa.array([row.cells for row in dialect.records(line, text)])
            else:
                lines = pc.split_pattern(pa.array(text.split("\n")), dialect.delimiter)
            cells = pc.utf8_trim_whitespace(lines.flatten())
            line_of = pc.list_parent_indices(lines).to_numpy()
            is_first = np.diff(line_of, prepend=-1) > 0
            is_item = pc.binary_length(cells).to_numpy() > 0
            is_item &= ~matches(cells.filter(is_first), dialect.comment)[line_of]
            has_first = is_item[is_first]
            if self.format == "lists":
                is_item &= ~is_first
            counts = np.bincount(line_of[is_item], minlength=len(lines))
            if self.format == "lists" and (nameless := ~has_first & (counts > 0)).any():
                raise InvalidData(
                    f"Line {line + nameless.argmax() + 1} has items but no user. Fill it in, or "
                    "remove the line."
                )
            kept = has_first | (counts > 0)
            yield cells.filter(is_first).filter(kept), cells.filter(is_item), counts[kept]


def _refuse_cut_cell(cells: pa.ChunkedArray) -> None:
    """The last line has no end. It was cut if its last cell is shorter than all those above."""
    lengths, above, last = pc.binary_length(cells).to_numpy(), cells[-2].as_py(), cells[-1].as_py()
    is_regular = len(cells) > _MANY_ROWS or surely_times([above])
    if is_regular and 0 < lengths[-1] < lengths[:-1].min() == lengths[:-1].max():
        raise _cut_short(f"which ends with {last!r} below {above!r}")


def _cut_short(sign: str) -> InvalidData:
    return InvalidData(
        f"It seems to be cut inside its last line, {sign}. Fetch it again or, if it is whole, end "
        "it with a line break."
    )


def open_text(source: Source) -> TextFile:
    options, (first_line, text) = source.options, _first_lines(source)
    usual = [options.saved.get("separator") or _SEPARATORS[0], *_SEPARATORS]
    separators = [*(separator for separator in usual if separator in text), SPACES]
    files = []  # the file as each possible separator splits it
    for separator in dict.fromkeys([options.separator] if options.separator else separators):
        dialect = Dialect(separator, options.quoting is not False)
        if options.quoting is None and options.saved.get("quoting") is False:
            dialect = Dialect(separator, '"' in text and dialect.is_strict(text))
        files.append(TextFile(source, dialect, None, dialect.rows(first_line, text)))
    if options.kind == "items":
        return _as_catalogue(files, options)
    is_table = options.header is not False and options.format in ("auto", "table")
    file = _below_usual_header(files, options) if is_table else None
    if file is None and options.kind in ("item", "user"):
        marked = [file for file in files if file.dialect.separator != SPACES]
        if not (file := next((below for below, _ in _headers(marked, options.kind)), None)):
            raise NoHeader
    file = file or _without_usual_header(_best_split(files, options), options)
    if not file.rows:
        raise InvalidNumUsers("The data has no users: there are no rows below the header.")
    return file


def _first_lines(source: Source, n_lines: int = SAMPLE_ROWS) -> tuple[int, str]:
    """The number of the first line that holds anything, and the text from there."""
    lines: list[str] = []
    first = size = 0
    with closing(source.blocks(size=_GLANCE_CHARACTERS)) as blocks:
        every_line = (match[0] for block in blocks for match in re.finditer(".*\n", block))
        searched = islice(enumerate(every_line), source.options.skip_rows, _MAX_LINES_SEARCHED)
        for number, line in dropwhile(lambda each: _NO_CONTENT.fullmatch(each[1]), searched):
            first, size = first if lines else number, size + len(line)
            lines.append(line)
            if len(lines) == n_lines or (size > _SAMPLE_CHARACTERS and len(lines) > _MANY_ROWS):
                break
    if not (start := "".join(lines[:3])[:100]):
        raise InvalidNumUsers("The data has no users: the file has no rows.")
    if re.match(r'\s*(\[\s*)?\{\s*"|%%MatrixMarket|<[?!]', start):
        raise InvalidData(
            "It holds JSON, markup or Matrix Market data. Convert it to CSV or JSON Lines."
        )
    if re.match(r"\s*\d+:\s*\n(?!\s*\d+:)\s*\d", start):
        raise InvalidData(
            f"Line {first + 1}, {lines[0].strip()[:40]!r}, seems to name the item of the lines "
            "below it. Convert the file, so that each line has its user and its item."
        )
    return first, "".join(lines)


def _usual_width(rows: list[Row]) -> int:
    """The most common number of cells; on a tie, that of the earlier row."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


def _as_catalogue(files: list[TextFile], options: Options) -> TextFile:
    """A table of items and their details. Without a header, the id and the title come first."""

    def is_header(names: list[str], rows: list[Row]) -> bool:
        if names_role(names, "item", options) or matching(names, _USUAL_DETAILS):
            return not names[0].isdigit()
        ids = (_has_digit(row.cells[0]) for row in rows)
        return not any(map(_has_digit, names)) and 2 * sum(ids) > len(rows) > 0

    files = files[:-1] or files[: bool(options.separator)]  # Titles have spaces in them.
    headed: list[tuple[tuple[int, ...], TextFile]] = []
    for file in files:
        # Only the first row with two cells can be the header, since an item may be called "Book".
        rows = list(dropwhile(lambda row: not any(row.cells[1:]), file.rows))
        if rows[1:] and "" in rows[0].cells[1:-1] and is_header(rows[1].cells, []):
            rows = rows[1:]  # The first only groups the columns.
        if rows and is_header(rows[0].cells, rows[1:]):
            place = rows[0].line, -len(rows[0].cells), len(headed)
            headed.append((place, replace(file, names=rows[0].cells, rows=rows[1:])))
    if headed:
        return min(headed)[1]
    for file in files:
        if file.rows and all(
            row.cells[1:] for row in file.rows[:_MAX_TITLE_LINES][:-1] or file.rows
        ):
            more = [f"column_{n}" for n in range(2, len(file.rows[0].cells))]
            return replace(file, names=["item", "title", *more])
    raise InvalidData(
        "Each line needs an item's id and then its details, with commas, semicolons or tabs "
        "between them."
    )


def _headers(files: list[TextFile], *roles: str) -> Iterator[tuple[TextFile, list[Row]]]:
    """For each row that names a column for all these roles, the table below and the rows above."""
    for file in files:
        for index, (_, names) in enumerate(file.rows[:_MAX_TITLE_LINES]):
            if file.dialect.separator == SPACES and names[0] in _COMMENT_MARKS:
                names = names[1:]
            if names[1:] and all(names_role(names, role, file.source.options) for role in roles):
                yield replace(file, names=names, rows=file.rows[index + 1 :]), file.rows[:index]


def _below_usual_header(files: list[TextFile], options: Options) -> TextFile | None:
    """The table under a row that names both the users and the items."""

    def form(row: Row) -> list[tuple[bool, ...]]:
        return [(bool(cell), _has_digit(cell), is_number(cell)) for cell in row.cells]

    unfit = []
    for file, above in _headers(files, "user", "item"):
        if fitted := _fit_header(file):
            for last in above[-1:] if file.rows and not options.saved.get("skip_rows") else ():
                is_data = last.filled[1:] and _has_digit("".join(last.cells))
                if is_data and form(last) == form(file.rows[0]) and not last.is_comment:
                    raise InvalidData(
                        f"Line {last.line + 1} looks like data, but a header follows it. Move the "
                        f"header to the top, or pass {argument('skip_rows', last.line + 1)} or "
                        f"{argument('header', False)}."
                    )
            return fitted
        # A title may well have the words user and item in it, but hardly between separators.
        if file.dialect.separator != SPACES or names_role(file.names or [], "rating"):
            unfit.append(file)
    if unfit:
        raise _header_mismatch(unfit[0])
    return None


def _fit_header(file: TextFile) -> TextFile | None:
    """The file with one name for each column, if the header suits the rows."""
    names, rows, width = file.names or [], file.rows, _usual_width(file.rows)
    if not rows or len(names) == width:
        return file
    if len(names) > width:
        if any(len(row.cells) == len(names) for row in rows):
            return file
        return None if any(names[width:]) else replace(file, names=names[:width])
    if not any(any(row.cells[len(names) :]) for row in rows if len(row.cells) == width):
        return replace(file, names=names + [""] * (width - len(names)))
    return file if len(rows[0].cells) == len(names) and len(rows) < 4 else None


def _header_mismatch(file: TextFile) -> InvalidData:
    width, names = _usual_width(file.rows), file.names or []
    line = next(row.line for row in file.rows if len(row.cells) == width)
    hint = "" if _names_values(names) else hint_of_lists(file.first_items)
    return InvalidData(
        f"The header has {len(names)} fields, but line {line + 1} has {width}. Name every column, "
        f"and quote fields that hold the separator.{hint}"
    )


def _names_values(names: list[str]) -> bool:
    return any(names_role(names, role) for role in ("rating", "quantity", "time"))


def _best_split(files: list[TextFile], options: Options) -> TextFile:
    """Of the separators that split most lines, the one that leaves no other inside the ids."""
    bodies = {}
    for file in files:
        rows = [row for row in file.rows if not row.is_comment] or file.rows
        n_split = sum(len(row.cells) > 1 for row in rows)
        is_marked = options.format == "baskets" and file.dialect.separator != SPACES
        if rows and (2 * n_split >= len(rows) or is_marked):
            bodies[file.dialect.separator] = rows
    if not bodies:
        raise InvalidData(
            "Its lines do not split into a user and an item. Name what stands between them, as in "
            f"{argument('separator', ';')}. A line that is wholly in quotes is one field."
        )

    def leaves_ids_clean(separator: str) -> bool:
        ids = ["".join(row.cells[:2]) for row in bodies[separator]]
        others = bodies.keys() - {separator}
        return 2 * sum(any(other in text for other in others) for text in ids) < len(ids)

    sure = [mark for mark in bodies if mark in ("::", "\t")]
    sure = sure or list(filter(leaves_ids_clean, bodies))
    sure = sure or [mark for mark in bodies if mark == options.saved.get("separator")]
    if len(best := sure[:1] or [mark for mark in bodies if mark != SPACES]) > 1:
        choices = " or ".join(argument("separator", separator) for separator in best)
        raise InvalidData(f"Its lines can be split in more than one way. Pass {choices}.")
    return next(file for file in files if file.dialect.separator == best[0])


def _without_usual_header(file: TextFile, options: Options) -> TextFile:
    rows, width, format = file.rows, _usual_width(file.rows), options.format
    title = [row for row in rows if row.line < options.saved.get("skip_rows", 0)]
    if options.skip_rows is None and any(len(row.cells) != width for row in title):
        rows = rows[len(title) :] or rows
    saved = options.saved.get("format", "auto") if format == "auto" else format
    may_be_lists = format == "auto" and not options.names_columns and file.dialect.separator != "::"
    rows = _below_title(rows, file.dialect, options, saved)
    has_header = names_role(rows[0].cells[:1], "user") if options.header is None else options.header
    body = replace(file, rows=rows[has_header:])
    if may_be_lists and saved != "table" and _looks_like_lists(body.rows):
        format = "lists" if saved == "auto" else saved
    elif may_be_lists and saved != "auto" and _could_be_lists(body, saved):
        format = saved
    if format in ("lists", "baskets"):
        columns = [column for column in body.first_items if column]
        times = [column for column in columns if surely_times(column)]
        are_long_ids = len(times) == len(columns) and all(is_number(cells[0]) for cells in times)
        if (has_header and _names_values(rows[0].cells)) or (
            times and not are_long_ids and (len(times[0]) > 2 or not is_number(times[0][0]))
        ):
            raise InvalidData(
                "Its lines hold ratings or times, so they are not lists of items. Pass "
                f"{argument('format', 'table')} to find the lines that differ from the rest."
            )
        return replace(body, format=format, is_certain=saved != "auto")
    file = replace(file, rows=rows)
    if options.header or (options.header is None and _starts_with_header(file, options)):
        file = replace(file, names=rows[0].cells, rows=rows[1:])
        if fitted := _fit_header(file):
            return fitted
        raise _header_mismatch(file)
    return replace(file, is_certain=not (may_be_lists and _could_be_lists(file, saved)))


def _below_title(rows: list[Row], dialect: Dialect, options: Options, format: str) -> list[Row]:
    """The rows from the first that could be a header or data."""
    width, later = _usual_width(rows), rows[len(rows) // 2 :]
    ids_have_digits = all(_has_digit(cell) for row in later for cell in row.cells[:2])
    is_ragged = len({len(row.filled) for row in later}) > 2
    for index, row in enumerate(rows[:_MAX_TITLE_LINES]):
        is_words = ids_have_digits and not any(map(_has_digit, row.cells[:2]))
        is_lone = len(row.filled) == 1 and not is_ragged and format in ("auto", "table")
        is_comment = row.is_comment and (
            len(row.cells) != width or re.fullmatch(dialect.comment, row.cells[0])
        )
        is_title = is_words and (is_ragged or len(row.filled) != len(later[-1].filled))
        if not (is_comment or is_lone or (is_title and not options.header)):
            return rows[index:]
    return rows


def _looks_like_lists(rows: list[Row]) -> bool:
    """Whether the rows vary in length too much to be a table with some faulty lines."""
    widths = Counter(len(row.filled) for row in rows)
    if len(widths) < 2 or max(widths.values()) > 0.9 * len(rows):
        return False
    items = [row.cells[1] for row in rows if len(row.filled) > 1]
    further = [cell for row in rows for cell in row.filled[2:20]][:SAMPLE_ROWS]
    if not further or any("" in row.cells[: len(row.filled)] for row in rows):
        return False
    if max(widths) > _WIDEST_PLAIN_TABLE:
        return kind_of(further) == kind_of(items) and not holds_values(items, further)
    if any(map(is_number, further)) and len(widths) < 3:
        return False
    columns = ([r.cells[n] for r in rows if r.filled[n:]] for n in range(2, max(widths)))
    return not any(holds_values(items, column) for column in columns)


def _could_be_lists(file: TextFile, saved_format: str) -> bool:
    """Whether a table without a header could as well be lists of equal length."""
    if file.width < 2 or saved_format == "table":
        return False
    users, items, *rest = file.sample
    if saved_format == "lists" and len(set(users)) < len(users):
        return False
    if further := [column for column in rest if any(column)]:
        return not any(holds_values(items, column) for column in further)
    packed = re.compile(r"\W*[\w-]*\d[\w-]*(\W*[\s,;|]\W*[\w-]*\d[\w-]*)+\W*")
    n_packed = sum(bool(packed.fullmatch(cell[:200])) for cell in items)
    return 2 * n_packed > len(items) or saved_format == "baskets"


def _starts_with_header(file: TextFile, options: Options) -> bool:
    roles, first = ("user", "item", "rating", "time", "event"), file.rows[0].cells
    is_named = any(named_columns(first, options.name_of(role)) for role in roles)
    if is_named or str in map(type, options.columns.values()):
        return True
    saved = options.saved.get("header")
    if file.dialect.separator == "," and first[2:] and first == list(map(str, range(len(first)))):
        if saved is not None:
            return bool(saved)
        raise InvalidData(
            f"The first row, {','.join(first[:5])}, could be data or the column numbers that "
            f"pandas writes. Pass {argument('header', True)} or {argument('header', False)}."
        )
    columns = list(zip(first, replace(file, names=first, rows=file.rows[1:]).sample, strict=True))
    lacks_digits = [
        len(file.rows) > 5 and bool(cells) and not _has_digit(name) and all(map(_has_digit, cells))
        for name, cells in columns
    ]
    if any(kind_of([cell]) in ("number", "time") for cell in first):
        return lacks_digits[:2] == [True, True] and file.dialect.separator == SPACES
    return saved is not False and (
        any(names_role(first, role) for role in roles[:4])
        or any(name and kind_of(cells) in ("number", "time") for name, cells in columns)
        or any(lacks_digits)
        or {cell.lower() for _, cells in columns for cell in cells} == {"true", "false"}
    )
