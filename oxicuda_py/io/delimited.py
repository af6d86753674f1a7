"""Text with one interaction on each line."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oxicuda_py.data.tables.cells import Column, Table, comment_pattern
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.io.dialect import Block
from oxicuda_py.io.layout import TextLayout, split_rows
from oxicuda_py.io.sources import Source

_BYTES_PER_TASK = 1 << 21


class TextTable(Table):
    def __init__(self, source: Source, layout: TextLayout, encoding: str) -> None:
        self.source, self.layout, self.dialect = source, layout, layout.dialect
        self.names, self.separator = layout.names, layout.dialect.separator
        self.is_lists, self.may_be_lists = layout.is_lists, not layout.is_certain
        self.encoding = encoding
        self.width = layout.width if layout.names is None else len(layout.names)
        self.block_ends: list[int] = []  # in rows

    def sample(self) -> list[list[str]]:
        return self.layout.sample(self.width) or [[]] * self.width

    def load(self, columns: list[int]) -> list[Column]:
        if not self.layout.rows:
            return [pa.chunked_array([], pa.string()) for _ in columns]
        try:
            parts = [self._parse(block, list(map(str, columns))) for block in self._blocks()]
        except InvalidData:
            if not self.layout.is_ragged:
                raise
            return self._load_padded(columns)
        self.block_ends = list(accumulate(map(len, parts)))
        return pa.concat_tables(parts).columns

    def _load_padded(self, columns: list[int]) -> list[Column]:
        rows = split_rows(0, "".join(self.source.blocks(self.encoding)), self.dialect)
        padded = []
        for line, cells in (row for row in rows if row.line >= self.layout.rows[0].line):
            if any(cells[self.width :]):
                raise InvalidData(
                    f"Line {line + 1} has {len(cells)} fields, not {self.width}. Quote fields "
                    "that hold the separator."
                )
            padded.append(cells + [""] * self.width)
        return [pa.chunked_array([[cells[column] for cells in padded]]) for column in columns]

    def _blocks(self) -> Iterator[Block]:
        text = self.source.blocks(self.encoding)
        return self.dialect.strict_blocks(text, self.layout.rows[0].line)

    def _parse(self, block: Block, wanted: list[str]) -> pa.Table:
        content, faulty = pa.py_buffer(block.text.encode()), []

        def judge(row: pa.csv.InvalidRow) -> str:
            if self._holds_data(row.text):
                faulty.append(row)
            return "error" if faulty else "skip"

        try:
            cells = self._parse_csv(content, wanted)
        except pa.ArrowInvalid:  # a line of another width, or one that is longer than a task
            try:
                cells = self._parse_csv(content, wanted, judge)
            except pa.ArrowInvalid as error:
                if faulty:
                    raise self._wrong_width(
                        block, faulty[0].text, faulty[0].actual_columns
                    ) from None
                raise InvalidData(f"It cannot be parsed ({error}). Save it as plain CSV.") from None
        delimiter, separator = self.dialect.delimiter, self.dialect.separator
        if delimiter == separator or '"' not in block.text:
            return cells
        restored = [pc.replace_substring(column, delimiter, separator) for column in cells.columns]
        return pa.table(restored, wanted)

    def _parse_csv(self, content: pa.Buffer, wanted: list[str], judge: object = None) -> pa.Table:
        return pa.csv.read_csv(
            content,
            pa.csv.ReadOptions(
                column_names=[str(column) for column in range(self.width)],
                block_size=_BYTES_PER_TASK if judge is None else len(content) + 1,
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
        if re.fullmatch(f"#+|{comment_pattern(self.dialect.separator)}", first_cell):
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

    def place_of(self, row: int) -> str:
        """This reads the file again, which costs less than keeping every row's line number."""
        if not self.block_ends:  # Its rows were padded.
            return super().place_of(row)
        index = int(np.searchsorted(self.block_ends, row, side="right"))
        block = next(islice(self._blocks(), index, None))
        records = self.dialect.records(block.text)
        lines = (line for line, cells in records if len(cells) == self.width)
        line = next(islice(lines, row - [0, *self.block_ends][index], None))
        return f"Line {block.line + line + 1}"
