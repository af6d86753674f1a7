"""Reading tables from files and frames.

Every kind of table goes one way. `files` lists the files and decodes them, `text` finds the header
and parses what is below it, and `tables` makes one table of any source. `roles` says which column
holds what, and `cells` and `times` convert those columns. `log`, `items` and `requests` then make
events, tables of items and filters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from oxicuda_py.checks import whole_number
from oxicuda_py.data.interactions import (
    Interactions,
    drop_rare,
    events_of,
    from_events,
    from_matrix,
    reading_of,
)
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.io.items import read_features
from oxicuda_py.io.log import read_source
from oxicuda_py.io.options import Options, Recipe
from oxicuda_py.io.requests import read_filter, read_lists, read_pairs, read_user_list

__all__ = [
    "read_features",
    "read_filter",
    "read_for_model",
    "read_interactions",
    "read_lists",
    "read_pairs",
    "read_user_list",
]

_COUNTS = ("min_user_count", "min_item_count")


def read_interactions(
    source: Any,
    *,
    like: Any = None,
    query: str | None = None,
    items_query: str | None = None,
    binary: bool | None = None,
    threshold: float | None = None,
    duplicates: str | None = None,
    min_user_count: int | None = None,
    min_item_count: int | None = None,
    user_column: str | int | None = None,
    item_column: str | int | None = None,
    rating_column: str | int | bool | None = None,
    time_column: str | int | bool | None = None,
    event_values: Mapping[Any, float] | None = None,
    event_column: str | int | None = None,
    target_event: str | bool | None = None,
    basket_column: str | int | bool | None = None,
    feature_columns: str | Sequence[str] | None = None,
    skip_missing: bool | None = None,
    skip_returns: bool | None = None,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    quoting: bool | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
) -> Interactions:
    """Read what users did with items from a file, a database or a frame.

    Whatever is left at None is worked out from the data. Where the data allows two readings, the
    error names the option that decides.

    Parameters
    ----------
    source : paths, URL, open file, table of pandas, Arrow or Polars, rows, matrix or Interactions
        A file is delimited text, one line per user, JSON Lines, Parquet or SciPy's ``.npz``. Text
        may be compressed: ``.gz``, ``.bz2``, ``.xz``, ``.zst``, ``.lz4`` or ``.zip``. A folder, a
        shell pattern or a list of paths is one log, whose columns are matched by name.
    like : fitted model, optional
        Read as that model's log was read, except for the options that are given.
    query : str, optional
        The SELECT that gives the log, where `source` is ``postgresql://…`` or ``sqlite:///PATH``.
        A model keeps it, and never the URL.
    items_query : str, optional
        Likewise for the table of items, where a fit is given a URL as its `item_features`.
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
        A column's name, or its position from 0. False means no ratings, or no times. A quantity
        is no rating unless it is named here, or `threshold` or `duplicates` needs its numbers.
    event_values : mapping, optional
        The rating of each kind of event, such as ``{"view": 1, "purchase": 5}``, in any case.
    event_column : str or int, optional
        The column that holds those kinds.
    target_event : str or False, optional
        The kind of event to predict. Only its events are hits, and only they make an item seen. By
        default it is the one kind that is named like a purchase. With False, all kinds are alike.
    basket_column : str, int or False, optional
        The column of orders or baskets. The lines of one are one step of a history.
    feature_columns : str or list of str, optional
        Columns that describe the item, such as its name. They become the model's table of items.
    skip_missing : bool, optional
        Rows whose user or item is empty, NULL or the like are left out and counted. False refuses
        them, and True takes NA and None for missing even among names.
    skip_returns : bool, optional
        Rows whose quantity is 0 or less are left out and counted. False keeps them, and True goes
        by the ratings in a log without quantities.
    format : {"auto", "table", "lists", "baskets"}, default "auto"
        Whether a line of text is one interaction, a user followed by all their items, or the
        items of one basket.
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
        Users and items are sorted by id. Ids read from text are text. Its `choices` say which
        columns were taken and which rows were left out.

    Raises
    ------
    InvalidData
        If the data is malformed or ambiguous.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    del given["source"]
    if given.pop("like", None) is None:
        return read_for_model(source, ValueRule(), {}, for_fit=True, **given)
    model = getattr(like, "item_model_", like)
    if model.contents.table and not isinstance(source, Interactions):
        given.setdefault("feature_columns", model.contents.table.of_log)
    return read_for_model(source, model.rule, model.reading, for_fit=True, **given)


def read_for_model(
    source: Any, rule: ValueRule, recipe: Recipe, *, for_fit: bool = False, **given: Any
) -> Interactions:
    """Read a log as a model's own was read, but for the arguments that are `given`.

    Only data for a fit has minimum counts, and must have something left under the rule.
    """
    target = given.get("target_event")
    if target is True:
        raise InvalidConfig(f"{argument('target_event')} must name a kind of event, or be False.")
    values = {each.name: given.pop(each.name) for each in fields(rule) if each.name in given}
    if target is False:
        values["target_event"], given["target_event"] = None, False
    if rule.event_values is None and values.get("event_values") is not None:
        values.setdefault("duplicates", "max")
    rule = replace(rule, **values)
    given = {name: value for name, value in given.items() if value is not None}
    if "rating_column" in given or rule.event_values is not None:
        ignores = given.get("rating_column") is False and rule.event_values is None
        rule = replace(rule, ignore_ratings=ignores)
    settled = (dict(recipe) if for_fit else {}) | given
    counts = [whole_number(name, settled.get(name, 0), 0) for name in _COUNTS]
    layout = {name: value for name, value in given.items() if name not in _COUNTS}
    if (data := read_source(source, Options.for_log(rule, recipe, **layout))) is None:
        data = source if isinstance(source, Interactions) else from_matrix(source)
    elif "quantity" in reading_of(data).roles:
        rule = data.rule
    if {**recipe, **given}.get("target_event") is not False and (for_fit or rule.target_event):
        rule = replace(rule, target_event=rule.target_event or data.rule.target_event)
    reading, features = reading_of(data), given.pop("feature_columns", ())
    has_kinds = "event" in reading.roles and data.rule.event_values == rule.event_values
    for name, is_met, need in (
        (
            "skip_returns",
            not given.get("skip_returns") or "quantity" in reading.roles,
            "quantities",
        ),
        ("event_values", rule.event_values is None or has_kinds, "kinds of event"),
        ("feature_columns", not len(features) or reading.item_table, "names or tags"),
    ):
        if not is_met:
            raise InvalidConfig(
                f"{argument(name)} needs a table with a column of {need}. Give the log as such a "
                "table, or leave this out."
            )
    options = {name: np.asarray(value).item() for name, value in given.items()}
    resolved = {n: v for n, v in reading.options.items() if n not in given or "_column" in n}
    reading = reading._replace(options={**recipe, **options, **resolved})
    data = from_events(events_of(data), data.user_ids, data.item_ids, rule, reading)
    if for_fit:
        _check_values(data, rule)
        kinds = events_of(data).kind_names
        if rule.target_event and (target or kinds) and rule.target_event not in kinds:
            raise InvalidData(
                f"The log has no event of the kind {rule.target_event!r}, but only "
                f"{', '.join(map(repr, kinds[:12])) or 'rows of no kind'}. Export it again, or "
                f"choose another {argument('target_event')}."
            )
    return drop_rare(data, *counts)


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
