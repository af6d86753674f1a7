"""Keeping the largest entries of each row.

A value's key is the bits of its magnitude, since those are in the same order as integers. The cut
is found by bisection: each step only counts keys, which compiles to vector code with no branch.
"""

from typing import Any

import numpy as np

from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.native.rearrange import allocate_rows
from oxicuda_py.sparse.rows import Floats, Indices, Rows

LARGEST_KEY = 0x7FFFFFFF


def keep_largest(rows: Rows, k: int, tie_order: Indices | None = None) -> Rows:
    """Each row's k values of the largest magnitude, in their old order.

    Among equals the lowest index stays, or the lowest `tie_order[index]` if that is given.
    """
    lengths = rows.lengths
    longest = int(lengths.max(initial=0))
    if longest <= k:
        return rows
    result = allocate_rows(np.minimum(lengths, k))
    ties = rows.indices if tie_order is None else tie_order[rows.indices]
    _keep_largest(rows, ties, k, result, np.empty(longest, np.int32))
    return result


@entry_point
def _keep_largest(rows: Rows, ties: Indices, k: int, result: Rows, keys: Indices) -> None:
    for row in range(len(rows.indptr) - 1):
        part = slice(rows.indptr[row], rows.indptr[row + 1])
        append_largest(rows.indices[part], rows.values[part], ties[part], k, 0, keys, result, row)


@routine
def append_largest(
    indices: Indices,
    values: Floats,
    ties: Indices,
    k: int,
    least_key: int,
    scratch: Indices,
    result: Rows,
    row: int,
) -> None:
    """Make the k largest entries, of those with at least this key, the next row of `result`."""
    keys, cut = scratch[: len(values)], np.int64(least_key)
    for p in range(len(keys)):
        keys[p] = np.float32(values[p]).view(np.int32) & LARGEST_KEY
    if _count_from(keys, cut) > k:
        cut = _bisect(keys, k, cut)
        if _count_from(keys, cut) > k:  # Ties at the cut get new keys, from their order.
            level, last_tie = np.int32(cut), np.int32(0)
            for p in range(len(keys)):
                last_tie = max(last_tie, ties[p])
                tied = np.int32(LARGEST_KEY - 1 - ties[p]) * (keys[p] == level)
                keys[p] = LARGEST_KEY if keys[p] > level else tied
            cut = _bisect(keys, k, LARGEST_KEY - 1 - last_tie)
    end = result.indptr[row]
    for p in range(len(keys)):
        if keys[p] >= cut:
            result.indices[np.uintp(end)], result.values[np.uintp(end)] = indices[p], values[p]
            end += 1
    result.indptr[row + 1] = end


@routine
def _bisect(keys: Indices, k: int, low: int) -> int:
    """A level that exactly k keys reach or, if ties allow none, the k-th largest key."""
    largest = np.int32(0)
    for p in range(len(keys)):
        largest = max(largest, keys[p])
    high: Any = np.int64(largest)
    while low < high:
        middle = (low + high + 1) // 2
        count = _count_from(keys, middle)
        low, high = middle if count >= k else low, high if count > k else middle - (count < k)
    return low


@inlined
def _count_from(keys: Indices, level: int) -> Any:
    count = np.int32(0)  # With 32 bits throughout, a vector holds twice as many.
    for p in range(len(keys)):
        count = np.int32(count + (keys[p] >= np.int32(level)))
    return count
