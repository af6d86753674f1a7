"""Keeping the largest entries of each row."""

from typing import Any

import numpy as np

from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.native.rearrange import allocate_rows
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

LOWEST_KEY = np.iinfo(np.int64).min
MAGNITUDE_BITS = 0x7FFFFFFF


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
    _keep_largest(rows, rows.values.view(np.int32), ties, result, np.empty((2, longest), np.int64))
    return result


@entry_point
def _keep_largest(rows: Rows, bits: Indices, ties: Indices, result: Rows, scratch: Offsets) -> None:
    keys, shuffled = scratch[0], scratch[1]
    for row in range(len(rows.indptr) - 1):
        first, length = rows.indptr[row], rows.indptr[row + 1] - rows.indptr[row]
        place, n_kept = result.indptr[row], result.indptr[row + 1] - result.indptr[row]
        for k in range(length):
            keys[k] = shuffled[k] = ranking_key(bits[first + k] & MAGNITUDE_BITS, ties[first + k])
        cut = nth_largest(shuffled[:length], n_kept) if n_kept < length else LOWEST_KEY
        for k in range(length):
            if keys[k] >= cut:
                result.indices[place] = rows.indices[first + k]
                result.values[place] = rows.values[first + k]
                place += 1


@inlined
def ranking_key(float_bits: int, index: int) -> Any:
    """An integer that is larger for a larger float32 and, among equals, for a lower index."""
    magnitude = np.int64(float_bits) & MAGNITUDE_BITS
    return (magnitude if float_bits >= 0 else -magnitude) * 2**32 + (0x7FFFFFFF - index)


@routine
def nth_largest(keys: Offsets, n: int) -> int:
    """Quickselect among distinct keys, which it reorders. The largest has n = 1."""
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high]
        split = low
        for k in range(low, high):
            key = keys[k]
            keys[k] = keys[split]
            keys[split] = key
            split += key > pivot
        keys[high] = keys[split]
        keys[split] = pivot
        if split == n - 1:
            break
        low, high = (split + 1, high) if split < n - 1 else (low, split - 1)
    return keys[n - 1]
