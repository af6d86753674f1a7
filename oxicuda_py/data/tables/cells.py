"""A table, and what the converters of its ids, ratings and times share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oxicuda_py.errors import InvalidData

Column: TypeAlias = pa.ChunkedArray | pd.Series

SAMPLE_ROWS = 1000


class Table(ABC):
    """Columns of cells in a frame or a file. Only those that are asked for are loaded."""

    names: list[str] | None
    separator: str | None = None  # between the fields, if the table is delimited text
    is_lists = False  # whether a line is a user and all their items
    may_be_lists = False  # whether it could be

    @abstractmethod
    def sample(self) -> list[list[str]]:
        """The first cells of each column, as text."""

    @abstractmethod
    def load(self, columns: list[int]) -> list[Column]:
        """The whole columns at these positions."""

    def place_of(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"Row {row} (counting from 0)"


class BadCell(Exception):
    """A fault in one row. The caller knows where in the source that row is."""

    def __init__(self, row: int | np.integer, complaint: str) -> None:
        super().__init__(complaint)
        self.row = int(row)


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def as_arrow(column: Column) -> pa.ChunkedArray:
    """The column with a plain type. Values of mixed types become text."""
    if isinstance(column, pd.Series):
        try:
            column = pa.array(column)
        except (pa.ArrowException, TypeError, OverflowError):
            column = pa.array(column.astype("string"))
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if pa.types.is_dictionary(column.type):
        # Arrow cannot pick from a dictionary of views, as Polars makes them.
        plain = (
            pa.large_string()
            if column.type.value_type == pa.string_view()
            else column.type.value_type
        )
        return pa.chunked_array(
            [c.dictionary.cast(plain).take(c.indices) for c in column.chunks], plain
        )
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def as_flat(column: Column, role: str) -> pa.ChunkedArray:
    if pa.types.is_nested((column := as_arrow(column)).type):
        raise holds_lists(role)
    return column


def holds_lists(role: str) -> InvalidData:
    return InvalidData(
        f"The {role} column holds lists, not numbers or text. Give each {role} a row of its own, "
        "as DataFrame.explode does."
    )


def joined(pieces: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column, of a type that holds every piece exactly. Failing all else, that is text."""
    tables = [pa.table({"cells": piece}) for piece in pieces]
    with suppress(pa.ArrowException):
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    try:
        return joined([piece.cast(pa.large_string()) for piece in pieces])
    except pa.ArrowException:
        kinds = " and ".join(sorted({str(piece.type) for piece in pieces}))
        raise InvalidData(f"A column holds both {kinds}. Give it one type throughout.") from None


def factorize(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    """Each cell's position among the distinct values, and those values. Null is one of them."""
    chunks = pc.dictionary_encode(column, null_encoding="encode").chunks
    if not chunks:
        return np.empty(0, np.int32), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def by_distinct(column: pa.ChunkedArray, convert: Callable[[pa.Array], NDArray[Any]]) -> Any:
    """Convert each distinct cell once."""
    codes, distinct = factorize(column)
    try:
        return convert(distinct)[codes]
    except BadCell as fault:
        raise BadCell((codes == fault.row).argmax(), str(fault)) from None


def matches(text: pa.Array | pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    """Which cells match `pattern` from end to end."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def comment_pattern(separator: str) -> str:
    """The first cell of a comment. A space follows its mark, so that "#1" is still an id."""
    return r"(#+|%+|//)" + ("" if separator == " " else r"\s.*")


def shown(column: pa.Array | pa.ChunkedArray, row: int | np.integer) -> str:
    """A cell, for a message."""
    value = column[int(row)].as_py()
    return "missing" if value is None or value == "" else repr(str(value)[:60])
