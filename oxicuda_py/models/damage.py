"""The signs that today's export is broken, judged beside the model of yesterday's."""

from collections.abc import Iterator

import numpy as np

from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, events_of, matrix_of, reading_of
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.popularity import item_popularity
from oxicuda_py.serving.trend import StrayDates, timed_events

SMALLEST_SHARE = 0.75  # of what the model had
_LONGEST_HOLIDAY = 30  # days


def signs_of_damage(old: Contents, data: Interactions) -> Iterator[str]:
    """Each is the start of a sentence."""
    yield from _of_size(old, data)
    yield from _of_times(old, data)


def _of_size(old: Contents, data: Interactions) -> Iterator[str]:
    matrix, table = matrix_of(data), reading_of(data).item_table
    popularity, n_entries = item_popularity(matrix), old.popularity.sum()
    sizes = {
        "The log has {:,} events": (len(events_of(data)), old.n_events or 0),
        "The log has {:,} entries": (popularity.sum(), n_entries),
    }
    if old.table is not None and table is not None:
        sizes["The table describes {:,} items"] = (
            table.is_described.sum(),
            old.table.is_described.sum(),
        )
    for words, (size, size_before) in sizes.items():
        if size < SMALLEST_SHARE * size_before:
            yield f"{words.format(size)} where the model's had {size_before:,}"
    is_gone = np.append(popularity, 0)[IdIndex(data.item_ids).find(old.items.ids)] == 0
    if old.popularity[~is_gone].sum() < SMALLEST_SHARE * n_entries:
        gone = old.items.ids[is_gone & (old.popularity > 0)]
        yield f"The log lacks {len(gone):,} of the model's items, such as {listed(gone[:2])}"
    if np.diff(matrix.indptr).max() < 2:
        yield "No user of the log has two items"


def _of_times(old: Contents, data: Interactions) -> Iterator[str]:
    """Older files have a time only if they have a trend."""
    if (before := old.activity or old.trend) is None:
        return
    if events_of(data).times is None:
        yield "The log has no times where the model's had"
    elif len(times := timed_events(events_of(data), data.rule)[1]):
        if times.max() < before.as_of:
            end, end_before = (at.astype("datetime64[s]") for at in (times.max(), before.as_of))
            yield f"The log ends at {end}, before the model's did at {end_before}"
        stray = StrayDates.among(times, _LONGEST_HOLIDAY, len(times))
        if stray and stray.after > before.as_of:
            yield (
                f"The log jumps from {stray.before} to {stray.after} for its last "
                f"{stray.n_events:,} of {len(times):,} events"
            )
