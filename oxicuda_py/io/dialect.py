"""Separators and quotes: from text as it was written to strict CSV, which Arrow parses."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.errors import InvalidData, argument

SPACES = " "
MAX_QUOTED_CHARACTERS = 1 << 20
_UNIT_SEPARATOR = "\x1f"  # stands in for a separator that is not one ASCII character
_QUOTED = '"(?:[^"]++|"")*+"'


class Block(NamedTuple):
    """Whole records of strict CSV."""

    line: int  # how many lines come before it
    text: str


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool

    @property
    def delimiter(self) -> str:
        """The one character that separates fields in simplified text."""
        is_plain = len(self.separator) == 1 and self.separator.isascii()
        return self.separator if is_plain else _UNIT_SEPARATOR

    def simplify(self, text: str) -> str:
        """The same lines, with exactly one delimiter between fields."""
        if self.separator != SPACES:
            return text.replace(self.separator, self.delimiter)
        if "\t" in text or "  " in text:
            kept = '(?<!\\S)("[^"\n]*")' if self.quoting and '"' in text else "(\0)"
            text = re.sub(f"{kept}|[ \t]{{2,}}|\t", lambda match: match[1] or " ", text)
        return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")

    def restore(self, cell: str) -> str:
        return cell.replace(self.delimiter, self.separator)

    def records(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Each record's first line and its cells, slowly: for samples and for messages.

        A quote that encloses no whole field is an ordinary character here.
        """
        mark = re.escape(self.delimiter)
        quoted = f"{self._padding}({_QUOTED}){self._padding}" if self.quoting else "(\0)"
        field = re.compile(f"(?:{quoted}|([^{mark}\n]*))([{mark}\n])")
        line, n_lines, cells = 0, 1, []
        for in_quotes, plain, end in map(re.Match.groups, field.finditer(text)):
            cells.append(in_quotes[1:-1].replace('""', '"') if in_quotes else plain)
            n_lines += in_quotes.count("\n") if in_quotes else 0
            if end == "\n":
                yield line, cells
                line, n_lines, cells = line + n_lines, 1, []

    @property
    def _padding(self) -> str:
        return "" if self.delimiter == SPACES else " *+"

    def strict_blocks(self, blocks: Iterable[str], first_line: int) -> Iterator[Block]:
        """The text from `first_line` on, cut between records and never inside quotes."""
        line, unfinished = 0, ""
        for block in blocks:
            if line < first_line:
                *skipped, block = block.split("\n", first_line - line)
                line += len(skipped)
            text, unfinished = unfinished + self.simplify(block), ""
            if self.quoting and '"' in text and not self._is_strict(text):
                text, unfinished = self._make_strict(text)
            if text:
                yield Block(line, text)
            line += text.count("\n")
            if len(unfinished) > MAX_QUOTED_CHARACTERS:
                break
        if unfinished:
            raise InvalidData(
                f"Line {line + 1} opens a quote that is not closed at the end of a field. Close "
                f"it, or pass {argument('quoting', False)} if quotes are part of the text."
            )

    def _is_strict(self, text: str) -> bool:
        """Whether quotes enclose only whole fields. Arrow lets a stray one swallow later lines."""
        mark = f"\\x{ord(self.delimiter):02x}"
        plain = f'(?: *[^ "{mark}\\n][^{mark}\\n]*| *)'
        if self.delimiter == SPACES:
            plain = '(?:[^ "\\n][^ \\n]*)?'
        pattern = f'^(?:(?:"(?:[^"]|"")*"|{plain})[{mark}\\n])*$'
        return pc.match_substring_regex(pa.array([text], pa.large_string()), pattern)[0].as_py()

    def _make_strict(self, text: str) -> tuple[str, str]:
        """The whole records as strict CSV, and the text after them.

        Spaces around a quoted field are dropped. In a field such as `"b" c`, the quotes are text.
        """
        mark = re.escape(self.delimiter)
        padding = self._padding
        closing = f"{padding}(?=[{mark}\n])"
        literal = f'"[^"{mark}\n]*+"(?!")[^{mark}\n]++'
        field = f'(?>{padding}(?:{_QUOTED}{closing}|{literal}|(?!")[^{mark}\n]*+))'
        end = 0
        record = re.compile(f"{field}(?:{mark}{field})*+\n")
        while match := record.match(text, end):
            end = match.end()
        strict = re.sub(
            f"(?<![^{mark}\n]){padding}(?:({_QUOTED}){closing}|({literal}))",
            lambda match: match[1] or '"' + match[2].replace('"', '""') + '"',
            text[:end],
        )
        return strict, text[end:]
