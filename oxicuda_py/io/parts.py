"""The tables of several files as one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, islice

import numpy as np
import pyarrow as pa

from oxicuda_py.data.tables.cells import SAMPLE_ROWS, Column, Table, as_arrow, joined
from oxicuda_py.data.tables.columns import named_columns
from oxicuda_py.errors import InvalidData, RecsysError, argument
from oxicuda_py.io.sources import Source


@contextmanager
def naming(*sources: Source) -> Iterator[None]:
    """An error that names none of these files yet is about them all."""
    try:
        yield
    except RecsysError as error:
        if error.template.startswith(tuple(f"{source.name}: " for source in sources)):
            raise
        more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        raise type(error)(f"{sources[0].name}{more}: {error.template}") from None


class Parts(Table):
    """Columns are matched by name, or by position if no file has a header.

    The cells are converted together, so that every file has one order of day and month.
    """

    def __init__(self, parts: Sequence[tuple[Source, Table]]) -> None:
        self.parts = parts
        separators = {table.separator for _, table in parts if table.separator}
        self.separator = ";" if ";" in separators else min(separators, default=None)
        self.may_be_lists = all(table.may_be_lists for _, table in parts)
        first_source, first = parts[0]
        self.names = None if first.names is None else list(first.names)
        for source, table in parts:
            if self.names is not None and table.names is not None:
                own = [*(table.names if table.names != first.names else ()), *source.keys]
                self.names += [name for name in own if not named_columns(self.names, name)]
            elif (
                table is not first
                and not (table.is_lists or first.is_lists)
                and (table.names != first.names or len(table.sample()) != len(first.sample()))
            ):
                raise InvalidData(
                    f"{source.name}: Its columns cannot be matched with those of "
                    f"{first_source.name}. Give every file a header, or none of them and the same "
                    f"columns. If the first row was mistaken, pass {argument('header')}."
                )

    def sample(self) -> list[list[str]]:
        if self.names is None:
            samples = zip(*(table.sample() for _, table in self.parts[:SAMPLE_ROWS]), strict=True)
            return [list(islice(chain(*cells), SAMPLE_ROWS)) for cells in samples]
        if self.parts[0][1].names == self.names:
            return self.parts[0][1].sample()
        cells: dict[str, list[str]] = {}
        for source, table in self.parts:
            own = {name: [str(key)] for name, key in source.keys.items()}
            if not cells.keys() >= {*own, *(table.names or ())}:
                cells = own | dict(zip(table.names or (), table.sample(), strict=False)) | cells
        return [cells.get(name, []) for name in self.names]

    def load(self, columns: list[int]) -> list[Column]:
        pieces = [self._load_part(source, table, columns) for source, table in self.parts]
        self.ends = list(accumulate(len(piece[0]) for piece in pieces))
        return [joined(column) for column in zip(*pieces, strict=True)]

    def _load_part(self, source: Source, table: Table, columns: list[int]) -> list[pa.ChunkedArray]:
        with naming(source):
            if self.names is None or table.names == self.names:
                return list(map(as_arrow, table.load(columns)))
            names = [self.names[column] for column in columns]
            found = {name: named_columns(table.names or (), name) for name in names}
            for name, places in found.items():
                if len(places) != 1 and name not in source.keys:
                    raise InvalidData(
                        f"It has {len(places) or 'no'} columns named {name!r}, and the other files "
                        "have one. Name the columns alike, or leave this file out."
                    )
            places = [places[0] for places in found.values() if places]
            loaded = list(map(as_arrow, table.load(places or [0])))
            cells = dict(zip(filter(found.get, names), loaded, strict=False))
            return [
                cells[name]
                if found[name]
                else as_arrow(pa.repeat(source.keys[name], len(loaded[0])))
                for name in names
            ]

    def place_of(self, row: int) -> str:
        index = int(np.searchsorted(self.ends, row, side="right"))
        source, table = self.parts[index]
        return f"{source.name}: {table.place_of(row - [0, *self.ends][index])}"
