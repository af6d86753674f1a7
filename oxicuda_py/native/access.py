"""How compiled loops lay out their arrays, and read them and sparse rows."""

from typing import Any

import numpy as np

from oxicuda_py.native.jit import inlined
from oxicuda_py.native.simd import LANES, lowest_bit, prefetch
from oxicuda_py.sparse.rows import Indices, Rows

CACHE_LINE = 64
HUGE_PAGE = 2**21
LINES_PREFETCHED = 16


def padded(length: int) -> int:
    """The length rounded up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    # Random access is faster in huge pages, which NumPy asks for once an array is as large as two.
    alignment = HUGE_PAGE if size > HUGE_PAGE // 2 else CACHE_LINE
    raw = np.zeros(size + 2 * alignment, np.uint8)
    first = -raw.ctypes.data % alignment
    return raw[first : first + size].view(dtype).reshape(shape)


# Numba tests every signed index for being negative, so these two give unsigned ones.
@inlined
def span(rows: Rows, row: Any) -> Any:
    """The positions of a row's entries."""
    at = np.uintp(row)
    return range(np.uintp(rows.indptr[at]), np.uintp(rows.indptr[at + np.uintp(1)]))


@inlined
def index_at(indices: Any, position: Any) -> Any:
    return np.uint32(indices[np.uintp(position)])


@inlined
def row_length(rows: Rows, row: Any) -> Any:
    at = np.uintp(row)
    return rows.indptr[at + np.uintp(1)] - rows.indptr[at]


@inlined
def find_entry(rows: Rows, row: Any, index: Any) -> Any:
    """The position of an index in a row whose indices ascend, or −1."""
    low, length = rows.indptr[np.uintp(row)], row_length(rows, row)
    if length == 0:
        return -1
    while length > 1:
        half = length >> 1
        low += half * (rows.indices[np.uintp(low + half)] <= index)
        length -= half
    return low if rows.indices[np.uintp(low)] == index else -1


@inlined
def prefetch_range(array: Any, begin: int, end: int) -> None:
    """Start fetching these 4-byte elements. The processor follows a longer range by itself."""
    for index in range(begin, min(end + LANES - 1, begin + LINES_PREFETCHED * LANES), LANES):
        prefetch(array, index)


@inlined
def append_if(wanted: bool, value: Any, array: Any, count: int) -> int:
    """Always write the value, but count it only if wanted, which avoids an unpredictable branch."""
    array[np.uintp(count)] = value
    return count + wanted


@inlined
def append_bits(bits: int, first: int, array: Indices, count: int) -> int:
    """Append `first` plus the place of each bit that is set, and return the new count."""
    while bits:
        array[np.uintp(count)] = first + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count
