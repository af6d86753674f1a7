"""Reading interactions from files and frames.

`sources` yields a file's text, `layout` works out how it is arranged, and `delimited` or `lists`
parses it. They and `parquet` hand columns of cells to `data.tables`.
"""

from typing import Any

import numpy as np

from oxicuda_py.checks import whole_number
from oxicuda_py.data.events import ValueRule
from oxicuda_py.data.interactions import Interactions, events_of, from_events, from_matrix
from oxicuda_py.data.pruning import drop_rare
from oxicuda_py.data.reading.files import read_file
from oxicuda_py.data.tables.frames import is_frame, read_frame
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed
from oxicuda_py.errors import InvalidConfig, InvalidData

__all__ = ["read_interactions"]


def read_interactions(
    source: Any,
    *,
    binary: bool = False,
    threshold: float | None = None,
    duplicates: str = "last",
    min_user_count: int = 0,
    min_item_count: int = 0,
    user_column: str | int | None = None,
    item_column: str | int | None = None,
    rating_column: str | int | bool | None = None,
    time_column: str | int | bool | None = None,
    format: str = "auto",
    separator: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    quoting: bool = True,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str = "utf-8",
) -> Interactions:
    """Read what users did with items from a file or a frame.

    Whatever is left at None is worked out from the data. Where the data allows two readings, the
    error names the option that decides.

    Parameters
    ----------
    source : path, open file, DataFrame, Arrow table, matrix or Interactions
        A file is delimited text, one line per user, Parquet or SciPy's ``.npz``. Text may be
        compressed: ``.gz``, ``.bz2``, ``.xz``, ``.zst``, ``.lz4`` or ``.zip``.
    binary : bool, default False
        Give every pair the value 1, even one rated 0.
    threshold : float, optional
        Keep only ratings of at least this. The other pairs still count as seen.
    duplicates : {"last", "first", "max", "sum", "mean"}, default "last"
        The rating of a pair that repeats. Last and first go by time, and then by line.
    min_user_count, min_item_count : int, default 0
        Drop users and items with fewer entries, again and again until all have enough.
    user_column, item_column, rating_column, time_column : str or int, optional
        A column's name, or its position from 0. False means no ratings, or no times.
    format : {"auto", "table", "lists"}, default "auto"
        Whether a line of text is one interaction, or a user followed by all their items.
    separator : str, optional
        The text between fields. " " stands for any run of spaces and tabs.
    header : bool, optional
        Whether the first row names the columns.
    skip_rows : int, default 0
        Lines to pass over at the top. A title above a usual header needs none.
    quoting : bool, default True
        False makes the double quote an ordinary character.
    decimal : {".", ","}, optional
        The decimal mark of the ratings.
    time_format : str, optional
        "dmy", "mdy" or "ymd" for dates such as 01/02/03, or a `strptime` pattern.
    encoding : str, default "utf-8"

    Returns
    -------
    Interactions
        Users and items are sorted by id. Ids read from text are text.

    Raises
    ------
    InvalidData
        If the data is malformed or ambiguous.
    """
    rule = ValueRule(binary, threshold, duplicates)
    min_user_count = whole_number("min_user_count", min_user_count, 0)
    min_item_count = whole_number("min_item_count", min_item_count, 0)
    options = Options(
        user_column=user_column,
        item_column=item_column,
        rating_column=rating_column,
        time_column=time_column,
        format=format,
        separator=separator,
        header=header,
        skip_rows=skip_rows,
        quoting=quoting,
        decimal=decimal,
        time_format=time_format,
        encoding=encoding,
        needs_ratings=rule.needs_ratings,
    )
    data = from_events(*_parse(source, options), rule)
    if rule.threshold is not None:
        _check_threshold(data, rule)
    return drop_rare(data, min_user_count, min_item_count)


def _parse(source: Any, options: Options) -> Parsed:
    """The events and ids of any source, before a rule is applied."""
    if is_frame(source):
        return read_frame(source, options)
    if isinstance(source, str) or hasattr(source, "__fspath__") or hasattr(source, "read"):
        return read_file(source, options)
    data = source if isinstance(source, Interactions) else from_matrix(source)
    return Parsed(events_of(data), data.user_ids, data.item_ids)


def _check_threshold(data: Interactions, rule: ValueRule) -> None:
    ratings = events_of(data).merged(rule.duplicates).ratings
    if ratings is None:
        raise InvalidConfig(
            f"threshold={rule.threshold:g} needs ratings, and the data has none. "
            "Name them with rating_column, or count repeats with duplicates='sum'."
        )
    if not data.matrix.nnz:
        highest = np.max(ratings, initial=0)
        raise InvalidData(
            f"threshold={rule.threshold:g} leaves nothing, since no rating is above {highest:g}. "
            "Lower it."
        )
