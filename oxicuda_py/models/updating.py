"""Bringing what is trending up to date from more events, with no new fit."""

from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.events import Times
from oxicuda_py.data.interactions import events_of
from oxicuda_py.errors import InvalidConfig, InvalidData, argument, warn
from oxicuda_py.io.convert import as_interactions, require_same_kinds, with_ids
from oxicuda_py.serving.activity import Activity
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.trend import Trend, timed_events, warn_of_stray_dates
from oxicuda_py.sparse.keys import distinct, owners
from oxicuda_py.sparse.rows import Indices

ROWS = ("auto", "whole", "latest", "new")
_MANY_UNKNOWN = 0.25  # as a share of the events


def updated(model: Contents, X: Any, rows: str) -> tuple[Contents, dict[str, Any]]:
    """The model after `Recommender.update`, and the report of it."""
    half_life, old = checks.days("half_life", model.parameters["half_life"]), model.trend
    if half_life is None:
        raise InvalidConfig(
            f"update needs a {argument('half_life')}. Set one, or let tune find it by time."
        )
    data = with_ids(X, model.rule, model.reading) or as_interactions(X)
    require_same_kinds(data, model.rule)
    own_items, times = timed_events(events_of(data), model.rule)
    items = model.items.find(data.item_ids).astype(np.int32)[own_items]
    known = items >= 0
    n_skipped, n_new_items = int((~known).sum()), len(distinct(own_items[~known]))
    if n_skipped > _MANY_UNKNOWN * len(items):
        warn(
            f"{n_skipped:,} of {len(items):,} events are of items that the model does not know, "
            "and cannot recommend. Refit it to learn them."
        )
    items, times = items[known], times[known]
    n_before = int((model.popularity if old is None else old.total).sum())
    if checks.one_of("rows", rows, ROWS) == "auto":
        n_earlier = len(items) if old is None else np.count_nonzero(times <= old.as_of)
        rows = "whole" if len(items) and n_earlier >= n_before else "auto"
    if rows == "whole":
        if not len(items):
            raise InvalidData("The log has no event of an item that the model knows. Refit it.")
        trend = Trend.of(items, times, len(model.items), half_life)
        warn_of_stray_dates(times, half_life, len(times))
    elif old is None or old.half_life != half_life:
        raise InvalidData(
            f"For a new {argument('half_life')} the events must be counted afresh, and these are "
            f"fewer than the model has seen. Give the whole log, with {argument('rows', 'whole')}."
        )
    else:
        trend = _added(old, items, times, rows)
    activity = model.activity and model.activity.plus(items, times)
    if rows == "whole":
        activity = Activity.of(items, times, len(model.items))
    report = {
        "rows": "latest" if rows == "auto" else rows,
        "events": int(trend.total.sum()) - n_before,
        "skipped_events": n_skipped,
        "skipped_items": n_new_items,
        "as_of": trend.as_of,
    }
    return model._replace(trend=trend, activity=activity), report


def _added(trend: Trend, items: Indices, times: Times, rows: str) -> Trend:
    if rows == "auto" and len(times) and times.min() == trend.as_of:
        warn(
            f"These rows begin at the model's latest moment, {trend.as_of.astype('datetime64[s]')}"
            ", so they may repeat its events of that moment or follow them. They were taken to "
            f"repeat them. Say which with {argument('rows', 'latest')} or "
            f"{argument('rows', 'new')}."
        )
    if rows != "new":
        items, times = _not_yet_counted(trend, items, times)
    if not len(items):
        warn(
            f"Nothing was updated: no event of a known item is later than "
            f"{trend.as_of.astype('datetime64[s]')}. To count late arrivals, pass "
            f"{argument('rows', 'new')}, or the whole log with {argument('rows', 'whole')}."
        )
        return trend
    new = trend.plus(Trend.of(items, times, len(trend.total), trend.half_life))
    warn_of_stray_dates(np.append(times, trend.as_of), trend.half_life, int(new.total.sum()))
    return new


def _not_yet_counted(trend: Trend, items: Indices, times: Times) -> tuple[Indices, Times]:
    """The later events, and those of the latest moment beyond the number that the trend has.

    In a log of dates that moment is a whole day, of which the trend may have seen only a part.
    """
    is_later = times > trend.as_of
    at_latest = np.bincount(items[times == trend.as_of], minlength=len(trend.total))
    surplus = items[:0] if trend.latest is None else owners(np.maximum(at_latest - trend.latest, 0))
    times = np.append(times[is_later], np.full(len(surplus), trend.as_of))
    return np.append(items[is_later], surplus).astype(np.int32), times
