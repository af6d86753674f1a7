"""The signs that today's export is broken, judged beside what yesterday's model keeps of its own.

Each sign is the start of a sentence.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of, matrix_of, reading_of
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.errors import InvalidData
from oxicuda_py.parameters import MachineParameters, declarations
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.popularity import item_popularity
from oxicuda_py.serving.trend import Activity

SMALLEST_SHARE = 0.75  # of a size that the model had
COLLAPSE = 0.1  # What falls below this share of itself is as good as gone.
_FEWEST_EVENTS = 20  # Fewer may go with one cancelled order.
_LONGEST_PAUSE = 14  # days
_WHAT_ROLES_HOLD = {
    "rating": "ratings",
    "quantity": "quantities",
    "event": "kinds of event",
    "time": "times",
}


def signs_of_damage(old: Contents, data: Interactions) -> Iterator[str]:
    yield from _of_columns(old, data)
    yield from _of_size(old, data)
    if np.diff(matrix_of(data).indptr).max() < 2:
        yield "No user of the log has two items"
    yield from _of_kinds(old, data)
    yield from _of_times(old, data)
    if old.table is not None and (table := reading_of(data).item_table) is not None:
        yield from _of_table(old.table, table)


def _of_size(old: Contents, data: Interactions) -> Iterator[str]:
    popularity, n_entries = item_popularity(matrix_of(data)), old.popularity.sum()
    sizes = {
        "events": (len(events_of(data)), old.n_events or 0),
        "entries": (popularity.sum(), n_entries),
    }
    for noun, (size, size_before) in sizes.items():
        if size < SMALLEST_SHARE * size_before:
            yield f"The log has {size:,} {noun} where the model's had {size_before:,}"
    is_gone = np.append(popularity, 0)[IdIndex(data.item_ids).find(old.items.ids)] == 0
    if old.popularity[~is_gone].sum() < SMALLEST_SHARE * n_entries:
        gone = old.items.ids[is_gone & (old.popularity > 0)]
        yield f"The log lacks {len(gone):,} of the model's items, such as {listed(gone[:2])}"


def _of_columns(old: Contents, data: Interactions) -> Iterator[str]:
    roles, before = reading_of(data).roles, old.roles
    if before is None:  # An older file tells only by its recipe.
        before = {"quantity": "quantity"} if (old.reading or {}).get("skip_returns") else {}
        roles = {**roles, "quantity": ""} if "rating" in roles else roles
    for role, content in _WHAT_ROLES_HOLD.items():
        is_needed = role != "rating" or data.rule.needs_ratings
        if roles and is_needed and role in before and role not in roles:
            yield f"The log has no {content} where the model's had them in {before[role]!r}"


def _of_kinds(old: Contents, data: Interactions) -> Iterator[str]:
    if old.kinds is None:
        return
    kinds = np.asarray(events_of(data).with_kinds(old.kinds.names, data.rule).kinds)
    counts = np.bincount(kinds + 1, minlength=len(old.kinds.names) + 1)[1:]
    for name, size, size_before in zip(old.kinds.names, counts, old.kinds.n_events, strict=True):
        if size < min(size_before / 2, size_before - _FEWEST_EVENTS):
            yield f"The log has {size:,} {name!r} events where the model's had {size_before:,}"


def _of_times(old: Contents, data: Interactions) -> Iterator[str]:
    """Older files have a time only if they have a trend."""
    if (before := old.activity or old.trend) is None:
        return
    if events_of(data).times is None:
        yield "The log has no times where the model's had"
        return
    now = Activity.of_log(events_of(data), data.rule)
    end, end_before = (each.as_of.astype("datetime64[s]") for each in (now, before))
    if now.as_of < before.as_of:
        yield f"The log ends at {end}, before the model's did at {end_before}"
    if now.n_stray > getattr(before, "n_stray", 0):
        yield f"The log jumps far beyond {end} for its last {now.n_stray:,} events"
    if old.activity is not None and len(old.activity.days) and len(now.days):
        yield from _of_days(old.activity, now)


def _of_days(before: Activity, now: Activity) -> Iterator[str]:
    """A few of the oldest days may go, as they do from an export of the last year."""
    is_lost, is_oldest = (
        now.events_on(before.days) < COLLAPSE * before.day_events,
        before.days <= now.days[0],
    )
    if before.day_events[~(is_oldest & is_lost)].sum() >= SMALLEST_SHARE * before.day_events.sum():
        is_lost &= ~is_oldest
    lost, n_lost = before.days[is_lost].astype("datetime64[D]"), before.day_events[is_lost].sum()
    if n_lost >= max(_FEWEST_EVENTS, COLLAPSE * np.median(before.day_events)):
        yield (
            f"The log lacks {len(lost):,} of the model's days, from {lost[0]} to {lost[-1]}, which "
            f"had {n_lost:,} events"
        )
    # A pause that begins where the model's log ends is a holiday through which the nights ran.
    days = now.days[now.days > before.days[-1]]
    longest = max(_LONGEST_PAUSE, 2 * np.diff(before.days).max(initial=0))
    if (pauses := np.diff(days)).max(initial=0) > longest:
        start, end = days[pauses.argmax() :][:2].astype("datetime64[D]")
        yield f"The log has no event between {start} and {end}"


def _of_table(before: ItemTable, now: ItemTable) -> Iterator[str]:
    n_before, n_now = before.is_described.sum(), now.is_described.sum()
    if n_now < SMALLEST_SHARE * n_before:
        yield f"The table describes {n_now:,} items where the model's had {n_before:,}"
    for column in before.columns:
        if not (sizes := _sizes(before, column))["a value"]:
            continue
        if (found := now.column_named(column)) is None:
            yield f"The table of items has lost its column {column!r}"
            continue
        for what, size in (dict.fromkeys(sizes, 0) | _sizes(now, found)).items():
            if size < COLLAPSE * sizes.get(what, 0):
                yield (
                    f"The table's column {column!r} has {what} for {size:,} items where the "
                    f"model's had it for {sizes[what]:,}"
                )


def _sizes(table: ItemTable, column: str) -> dict[str, int]:
    sizes = {"a value": sum(map(bool, table.cells(column)))}
    with suppress(InvalidData):  # Only some columns can say whether an item is available.
        sizes["a yes or a number above 0"] = int(table.flags(column).sum())
    return sizes


def require_older(other: Contents, opened: dict[str, Any], new: Contents, path: Any) -> None:
    """Another run has saved `other` since the file was opened. The newer model must stay."""

    def progress(model: Contents) -> tuple[int, int]:
        return int(model.activity.latest.max()) if model.activity else 0, model.n_events or 0

    settings = (other.parameters.keys() | opened.keys()) - declarations(MachineParameters).keys()
    is_same = all(other.parameters.get(name) == opened.get(name) for name in settings)
    is_same = is_same and (other.rule, other.reading) == (new.rule, new.reading)
    if not is_same or progress(other) >= progress(new):
        raise InvalidData(
            f"Another run has replaced {path} since this one opened it, with a model that is no "
            "older, so that one stays. Run again to renew it, or save under another name."
        )
