"""Each user's latest events, found in linear time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Mask
from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.sparse.rows import Indices, Offsets

_MOST_BUCKETS = 1024


@entry_point
def take_latest(
    indptr: Indices, keys: NDArray[np.integer], undecided: Mask, wanted: Offsets, taken: Mask
) -> None:
    """Mark in `taken` each user's `wanted` undecided events with the largest keys.

    Where equal keys leave a choice, those events stay undecided, and `wanted` keeps how many of
    them are still to be taken. A user must have at least as many undecided events as are wanted.
    """
    longest = 0
    for user in range(len(wanted)):
        longest = max(longest, indptr[user + 1] - indptr[user])
    scratch, buckets = np.empty(longest, np.int64), np.empty(_MOST_BUCKETS, np.int64)
    for user in range(len(wanted)):
        if wanted[user] > 0:
            own = slice(indptr[user], indptr[user + 1])
            wanted[user] = _take(
                keys[own], undecided[own], wanted[user], taken[own], scratch, buckets
            )


@routine
def _take(
    keys: Any, undecided: Mask, wanted: int, taken: Mask, scratch: Offsets, buckets: Offsets
) -> int:
    n_undecided = np.uintp(0)
    for event in range(len(keys)):
        scratch[n_undecided] = keys[event]
        n_undecided += np.uintp(undecided[event])
    cut, n_tied, n_tied_wanted = _nth_largest(scratch, np.int64(n_undecided), wanted, buckets)
    takes_ties = n_tied == n_tied_wanted
    for event in range(len(keys)):
        is_tied = undecided[event] & (keys[event] == cut)
        taken[event] |= undecided[event] & (keys[event] > cut) | is_tied & takes_ties
        undecided[event] = is_tied
    return 0 if takes_ties else n_tied_wanted


@routine
def _nth_largest(values: Offsets, length: Any, n: int, buckets: Offsets) -> tuple[int, int, int]:
    """That value, how often it occurs, and how many of those are among the n largest.

    Each round counts the values into buckets, and keeps only the bucket that holds the answer.
    """
    while True:
        low = high = values[0]
        for place in range(length):
            low, high = min(low, values[place]), max(high, values[place])
        if low == high:
            return low, length, n
        shift = np.uint64(0)
        while _bucket(high, low, shift) >= np.uint64(min(length, _MOST_BUCKETS)):
            shift += np.uint64(1)
        chosen = np.int64(_bucket(high, low, shift))
        for bucket in range(chosen + 1):
            buckets[bucket] = 0
        for place in range(length):
            buckets[_bucket(values[place], low, shift)] += 1
        while buckets[chosen] < n:
            n -= buckets[chosen]
            chosen -= 1
        n_kept = np.uintp(0)
        for place in range(length):
            values[n_kept] = value = values[place]
            n_kept += np.uintp(_bucket(value, low, shift) == np.uint64(chosen))
        length = np.int64(n_kept)


@inlined
def _bucket(value: Any, low: Any, shift: Any) -> Any:
    return (np.uint64(value) - np.uint64(low)) >> shift  # unsigned, so that it cannot overflow


@entry_point
def take_what_follows(indptr: Indices, ticks: NDArray[np.integer], taken: Mask) -> None:
    """Also mark all that each user did after their first marked event."""
    never = np.iinfo(np.int64).max
    for user in range(len(indptr) - 1):
        own = slice(indptr[user], indptr[user + 1])
        own_ticks, own_taken, first = ticks[own], taken[own], never
        for event in range(len(own_ticks)):
            first = min(first, own_ticks[event] if own_taken[event] else never)
        for event in range(len(own_ticks)):
            own_taken[event] |= own_ticks[event] > first
