"""Bringing what is trending up to date from more events, with no new fit."""

from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.events import Times
from oxicuda_py.data.interactions import events_of
from oxicuda_py.errors import InvalidConfig, InvalidData, argument, warn
from oxicuda_py.io.convert import as_interactions, require_same_kinds, with_ids
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.trend import (
    LONGEST_HOLIDAY,
    Activity,
    Trend,
    day_numbers,
    is_stray,
    timed_events,
)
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
    own_items, times = timed_events(events_of(data), model.rule, with_stray=True)
    items = model.items.find(data.item_ids).astype(np.int32)[own_items]
    known = items >= 0
    n_skipped, n_new_items = int((~known).sum()), len(distinct(own_items[~known]))
    if not known.any():
        raise InvalidData("The log has no event of an item that the model knows. Refit it.")
    if n_skipped > _MANY_UNKNOWN * len(items):
        warn(
            f"{n_skipped:,} of {len(items):,} events are of items that the model does not know, "
            "and cannot recommend. Refit it to learn them."
        )
    kept = known & ~is_stray(times)
    items, times = items[kept], times[kept]
    n_before = int((model.popularity if old is None else old.total).sum())
    if checks.one_of("rows", rows, ROWS) == "auto":
        rows = _kind_of_rows(model, items, times)
    if rows == "whole":
        trend = Trend.of(items, times, len(model.items), half_life)
        n_stray = int(np.count_nonzero(known & ~kept))
        activity: Activity | None = Activity.of(items, times, len(model.items), n_stray)
    elif old is None or old.half_life != half_life:
        raise InvalidData(
            f"For a new {argument('half_life')} the events must be counted afresh, and these are "
            f"fewer than the model has seen. Give the whole log, with {argument('rows', 'whole')}."
        )
    else:
        items, times = (items, times) if rows == "new" else _not_yet_counted(old, items, times)
        trend, activity = _added(old, items, times), model.activity
        activity = activity and activity.plus(items, times)
    report = {
        "rows": rows,
        "events": int(trend.total.sum()) - n_before,
        "skipped_events": n_skipped,
        "skipped_items": n_new_items,
        "as_of": trend.as_of,
    }
    return model._replace(trend=trend, activity=activity), report


def _kind_of_rows(model: Contents, items: Indices, times: Times) -> str:
    """What the rows must be, given the events that the model has counted."""
    if (trend := model.trend) is None:
        return "whole" if len(items) >= model.popularity.sum() else "new"
    if times.min() > trend.as_of:
        return "new"
    is_earlier = times <= trend.as_of
    if is_earlier.sum() >= trend.total.sum():
        return "whole"
    # Rows that overlap hold the model's last events, and on no earlier day more than it has seen.
    at_latest = np.bincount(items[times == trend.as_of], minlength=len(trend.total))
    overlaps = trend.latest is not None and (at_latest >= trend.latest).all()
    overlaps = overlaps and times.min() < trend.as_of
    if overlaps and model.activity is not None and len(model.activity.days):
        days, counts = np.unique(day_numbers(times[times < trend.as_of]), return_counts=True)
        overlaps = (counts <= model.activity.events_on(days)).all()
    if overlaps:
        return "latest"
    raise InvalidData(
        f"{is_earlier.sum():,} of these rows are no later than the model's last event, at "
        f"{trend.as_of.astype('datetime64[s]')}, so it may have counted them or not. Pass "
        f"{argument('rows', 'new')} if it has counted none, {argument('rows', 'latest')} if they "
        "overlap what it has counted, or give the whole log."
    )


def _added(trend: Trend, items: Indices, times: Times) -> Trend:
    if not len(items):
        return trend
    gaps = np.diff(np.sort(np.append(times[times > trend.as_of], trend.as_of)))
    if len(gaps) and gaps.max() > LONGEST_HOLIDAY and 100 * len(gaps) < trend.total.sum():
        raise InvalidData(
            f"A few rows reach {times.max().astype('datetime64[s]')}, long after the model's last "
            f"event at {trend.as_of.astype('datetime64[s]')}, and would alone decide what is "
            "trending. Mend their dates, or refit."
        )
    return trend.plus(Trend.of(items, times, len(trend.total), trend.half_life))


def _not_yet_counted(trend: Trend, items: Indices, times: Times) -> tuple[Indices, Times]:
    """The later events, and those of the latest moment beyond the number that the trend has.

    In a log of dates that moment is a whole day, of which the trend may have seen only a part.
    """
    is_later = times > trend.as_of
    at_latest = np.bincount(items[times == trend.as_of], minlength=len(trend.total))
    surplus = items[:0] if trend.latest is None else owners(np.maximum(at_latest - trend.latest, 0))
    times = np.append(times[is_later], np.full(len(surplus), trend.as_of))
    return np.append(items[is_later], surplus).astype(np.int32), times
