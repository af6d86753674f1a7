"""Counting, spreading and copying marked events, with no branch to mispredict."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events, Mask
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Indices, Offsets, offsets_of


@entry_point
def count_by_user(indptr: Indices, marked: Mask) -> Offsets:
    counts = np.empty(len(indptr) - 1, np.int64)
    for user in range(len(counts)):
        own, count = marked[indptr[user] : indptr[user + 1]], 0
        for event in range(len(own)):
            count += own[event]
        counts[user] = count
    return counts


@entry_point
def as_first_of_pair(opens_pair: Mask, marked: Mask) -> Mask:
    """Each event with the mark of its pair's first."""
    result, mark = np.empty(len(marked), np.bool_), False
    for event in range(len(marked)):
        mark = opens_pair[event] & marked[event] | ~opens_pair[event] & mark
        result[event] = mark
    return result


def marked_events(events: Events, marked: Mask) -> Events:
    """`events.select(marked)`, where there are enough of them to be worth a compiled loop."""
    indptr = offsets_of(count_by_user(events.indptr, marked)).astype(np.int32)

    def copied(values: NDArray[Any] | None) -> Any:
        if values is None:
            return None
        kept, bits = np.empty(indptr[-1], values.dtype), f"i{values.itemsize}"
        _copy_marked(values.view(bits), marked, kept.view(bits))
        return kept

    details = map(copied, (events.ratings, events.times, events.lines))
    return Events(indptr, copied(events.items), events.n_items, *details)


@entry_point
def _copy_marked(values: NDArray[np.integer], marked: Mask, kept: NDArray[np.integer]) -> None:
    n_kept = np.uintp(0)
    for event in range(len(values)):
        if n_kept == len(kept):
            break
        kept[n_kept] = values[event]
        n_kept += np.uintp(marked[event])
