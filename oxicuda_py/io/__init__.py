"""Reading interactions from files and frames.

`paths` lists the files, and `sources` yields each one's text. `layout` works out how that is
arranged, and `delimited` or `lists` parses it. `files` tells those from the `typed` ones, and hands
them to `data.tables` as one table of `parts`. `filters` and `items` go the same way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from oxicuda_py.checks import DefaultText, whole_number
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import (
    Interactions,
    events_of,
    from_events,
    from_matrix,
    reading_of,
)
from oxicuda_py.data.pruning import drop_rare
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.data.tables.frames import as_frame, read_frame
from oxicuda_py.data.tables.options import DEFAULTS, IF_QUANTITIES, Options, Recipe
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.io.files import read_files, read_log_files
from oxicuda_py.io.filters import read_filter, read_lists, read_pairs, read_user_list
from oxicuda_py.io.items import read_features, read_item_table
from oxicuda_py.io.paths import are_files

__all__ = [
    "read_features",
    "read_filter",
    "read_for_model",
    "read_interactions",
    "read_item_table",
    "read_lists",
    "read_pairs",
    "read_user_list",
]

_COUNTS = ("min_user_count", "min_item_count")
_LAST_OR_MAX = DefaultText("last")


def read_interactions(
    source: Any,
    *,
    like: Any = None,
    binary: bool = False,
    threshold: float | None = None,
    duplicates: str = _LAST_OR_MAX,
    min_user_count: int = 0,
    min_item_count: int = 0,
    user_column: str | int | None = None,
    item_column: str | int | None = None,
    rating_column: str | int | bool | None = None,
    time_column: str | int | bool | None = None,
    event_values: Mapping[Any, float] | None = None,
    event_column: str | int | None = None,
    feature_columns: str | Sequence[str] | None = None,
    skip_missing: bool = False,
    skip_returns: bool | None = None,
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
    source : paths, open file, table of pandas, Arrow or Polars, rows, matrix or Interactions
        A file is delimited text, one line per user, JSON Lines, Parquet or SciPy's ``.npz``. Text
        may be compressed: ``.gz``, ``.bz2``, ``.xz``, ``.zst``, ``.lz4`` or ``.zip``. A folder, a
        shell pattern or a list of paths is one log, whose columns are matched by name.
    like : fitted model, optional
        Read as that model's log was read, except for the options that are given.
    binary : bool, default False
        Give every pair the value 1, even one rated 0.
    threshold : float, optional
        Keep only ratings of at least this. The other pairs still count as seen.
    duplicates : {"last", "first", "max", "sum", "mean"}, default "last"
        The rating of a pair that repeats. Last and first go by time, and then by line. With
        `event_values` the default is "max", so that a view does not undo a purchase.
    min_user_count, min_item_count : int, default 0
        Drop users and items with fewer entries, again and again until all have enough.
    user_column, item_column, rating_column, time_column : str or int, optional
        A column's name, or its position from 0. False means no ratings, or no times.
    event_values : mapping, optional
        The rating of each kind of event, such as ``{"view": 1, "purchase": 5}``, in any case.
    event_column : str or int, optional
        The column that holds those kinds.
    feature_columns : str or list of str, optional
        Columns that describe the item, such as its name. They become the model's table of items.
    skip_missing : bool, default False
        Leave out the rows whose user or item is empty, NA, NULL or the like, and count them.
    skip_returns : bool, optional
        Leave out the rows whose quantity or rating is 0 or less. False keeps them, in silence.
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
    given = dict(locals())
    if given.pop("like") is None:
        return _read(**given, recipe={}, for_fit=True)
    model, defaults = getattr(like, "item_model_", like), read_interactions.__kwdefaults__ or {}
    given = {name: value for name, value in given.items() if value is not defaults.get(name)}
    given.setdefault("feature_columns", model.contents.table and model.contents.table.of_log)
    return read_for_model(rule=model.rule, recipe=model.reading, for_fit=True, **given)


def read_for_model(
    source: Any, rule: ValueRule, recipe: Recipe, *, for_fit: bool = False, **given: Any
) -> Interactions:
    """Read a log as a model's own was read, but for the arguments that are `given`.

    Only data for a fit has minimum counts, and must have something left under the rule.
    """
    arguments = asdict(rule) | {name: recipe.get(name, 0) for name in _COUNTS if for_fit}
    if arguments.pop("ignore_ratings"):
        arguments["rating_column"] = False
    return _read(source, recipe, for_fit, **arguments | given)


def _read(source: Any, recipe: Recipe, for_fit: bool, **given: Any) -> Interactions:
    described_by = given.pop("feature_columns", None)
    values = {each.name: given.pop(each.name) for each in fields(ValueRule) if each.name in given}
    kinds, is_default = values["event_values"], values["duplicates"] is _LAST_OR_MAX
    if is_default and kinds is not None:
        values["duplicates"] = "max"
    rule = ValueRule(**values, ignore_ratings=given.get("rating_column") is False and kinds is None)
    counts = [whole_number(name, given.get(name, 0), 0) for name in _COUNTS]
    layout = {name: value for name, value in given.items() if name not in _COUNTS}
    if rule.threshold is not None and {**recipe, **given}.get("skip_returns") is None:
        # A return would be its pair's last rating, and erase the purchases before it.
        layout["skip_returns"] = IF_QUANTITIES if is_default else False
    data = _parse(source, Options.for_log(rule, recipe, **layout))
    reading = reading_of(data)
    if given.get("skip_returns") and not reading.options.get("skip_returns"):
        raise InvalidConfig(
            f"{argument('skip_returns', True)} needs a table with one column of quantities. Name "
            f"it with {argument('rating_column')}."
        )
    has_kinds = "event" in reading.roles
    if kinds is not None and not (has_kinds and data.rule.event_values == rule.event_values):
        raise InvalidConfig(
            f"{argument('event_values')} needs a table with a column for the kind of event."
        )
    # An argument at its default is recorded only where it overrules a recipe.
    options = {**recipe, **reading.options}
    for name, value in given.items():
        is_resolved = name.endswith("_column") and name in reading.options
        if not is_resolved and (name in recipe or value != DEFAULTS.get(name, 0)):
            options[name] = np.asarray(value).item()
    reading = reading._replace(options=options)
    if described_by is not None and len(described_by):
        table = read_features(source, options, IdIndex(data.item_ids), described_by)
        reading = reading._replace(item_table=table)
    data = from_events(events_of(data), data.user_ids, data.item_ids, rule, reading)
    if for_fit:
        _check_values(data, rule)
    return drop_rare(data, *counts)


def _parse(source: Any, options: Options) -> Interactions:
    if (frame := as_frame(source)) is not None:
        return read_frame(frame, options)
    if are_files(source):
        return read_files(source, options, read_log_files)
    return source if isinstance(source, Interactions) else from_matrix(source)


def _check_values(data: Interactions, rule: ValueRule) -> None:
    n_entries = data.matrix.nnz
    if rule.threshold is None:
        return
    if (ratings := events_of(data).read_by(rule).merged(rule.duplicates).ratings) is None:
        raise InvalidConfig(
            f"{argument('threshold', rule.threshold)} needs ratings, and the data has none. Name "
            f"them with {argument('rating_column')}, or count repeats with "
            f"{argument('duplicates', 'sum')}."
        )
    if not n_entries:
        highest = np.max(ratings, initial=0)
        raise InvalidData(
            f"{argument('threshold', rule.threshold)} leaves nothing, since no rating is above "
            f"{highest:g}. Lower it."
        )
