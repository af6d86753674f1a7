"""Text with one interaction on each line."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from oxicuda_py.data.tables.columns import choose_columns, labels
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed, Table, convert
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.io.dialect import Block
from oxicuda_py.io.layout import TextLayout
from oxicuda_py.io.sources import Source

_BYTES_PER_TASK = 1 << 21


def read_table(source: Source, layout: TextLayout, options: Options) -> Parsed:
    parser = _Parser(source, layout, options)
    parsed = convert(parser.read(), options)
    if not layout.is_certain and len(parsed.user_ids) == len(parsed.events):
        raise InvalidData(
            "No user has two lines, so a line could be one interaction, or a user and then all "
            f"their items. Pass {argument('format', 'table')} or {argument('format', 'lists')}."
        )
    return parsed


class _Parser:
    def __init__(self, source: Source, layout: TextLayout, options: Options) -> None:
        self.source, self.layout, self.options = source, layout, options
        self.dialect = layout.dialect
        self.width = layout.width if layout.names is None else len(layout.names)
        whole = (row.cells for row in layout.rows if len(row.cells) == self.width)
        sample = list(zip(*whole, strict=True))
        self.columns = choose_columns(layout.names, sample, options)
        self.block_ends: list[int] = []  # in rows

    def read(self) -> Table:
        parts: list[pa.Table] = []
        for block in self._blocks():
            parts.append(self._parse(block))
            self.block_ends.append(len(parts[-1]) + sum(self.block_ends[-1:]))
        cells = pa.concat_tables(parts)
        names = self.layout.names
        return Table(
            {role: cells[str(column)] for role, column in self.columns.items()},
            self._place_of,
            labels(self.columns, names),
            dialect=self.dialect,
            starts_with_user=self.columns["user"] == 0,
            header={role: names[column] for role, column in self.columns.items()} if names else {},
        )

    def _blocks(self) -> Iterator[Block]:
        text = self.source.blocks(self.options.encoding)
        return self.dialect.strict_blocks(text, self.layout.rows[0].line)

    def _parse(self, block: Block) -> pa.Table:
        content = pa.py_buffer(block.text.encode())
        try:
            return self._parse_csv(content, _BYTES_PER_TASK)
        except pa.ArrowInvalid:  # a line of another width, or one longer than a task
            pass
        faulty = []

        def judge(row: pa.csv.InvalidRow) -> str:
            if self._holds_data(row.text):
                faulty.append(row)
            return "error" if faulty else "skip"

        try:
            return self._parse_csv(content, len(content) + 1, judge)
        except pa.ArrowInvalid as error:
            if not faulty:
                raise InvalidData(f"It cannot be parsed ({error}). Save it as plain CSV.") from None
        raise self._wrong_width(block, faulty[0].text, faulty[0].actual_columns)

    def _parse_csv(self, content: pa.Buffer, task_bytes: int, judge: object = None) -> pa.Table:
        wanted = [str(column) for column in self.columns.values()]
        return pa.csv.read_csv(
            content,
            pa.csv.ReadOptions(
                column_names=[str(column) for column in range(self.width)],
                block_size=task_bytes,
                use_threads=judge is None,
            ),
            pa.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if self.dialect.quoting else False,
                newlines_in_values=self.dialect.quoting,
                invalid_row_handler=judge,
            ),
            pa.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
            ),
        )

    def _holds_data(self, line: str) -> bool:
        first_cell = line.strip().partition(self.dialect.delimiter)[0]
        if re.fullmatch(f"#+|{self.dialect.comment_pattern}", first_cell):
            return False
        return bool(line.replace(self.dialect.delimiter, "").strip().strip('"\x1a').strip())

    def _wrong_width(self, block: Block, record: str, width: int) -> InvalidData:
        line = block.line + block.text.count("\n", 0, f"\n{block.text}".find(f"\n{record}\n")) + 1
        remedy = "Mend or remove it, and quote fields that hold the separator."
        if self.layout.names is None and line == self.layout.rows[0].line + 1:
            remedy = f"If it is a title, pass {argument('skip_rows', line)}."
        if self.layout.names is None:
            remedy += self.layout.hint_of_lists
        return InvalidData(
            f"Line {line} has {width} field{'s' * (width != 1)}, not {self.width}: "
            f"{self.dialect.restore(record[:80])!r}. {remedy}"
        )

    def _place_of(self, row: int) -> str:
        """Reads the file again, so that no line numbers are kept for the errors that never come."""
        index = int(np.searchsorted(self.block_ends, row, side="right"))
        block = next(islice(self._blocks(), index, None))
        records = self.dialect.records(block.text)
        lines = (line for line, cells in records if len(cells) == self.width)
        line = next(islice(lines, row - [0, *self.block_ends][index], None))
        return f"Line {block.line + line + 1}"
