"""From CuPy's matrices to canonical rows, without leaving the device.

CuPy checks no index, and its own conversions trust them, so only a matrix's arrays are read.
"""

from typing import Any

import numpy as np

from oxicuda_py.backends.cuda.device import Array
from oxicuda_py.sparse.rows import Rows

# The most memory that it takes to sort the entries by 64-bit keys and add up their repeats.
_BYTES_PER_ENTRY = 72
_BYTES_PER_LINE = 48  # a user or an item


def canonical_rows(cupy: Any, matrix: Any, room: int) -> Rows | None:
    """Sorted float32 rows without duplicates or stored zeros. Duplicates add up, as in SciPy.

    None if the matrix is malformed, of a rare kind, or too large to sort in `room` bytes.
    """
    n_users, n_items = matrix.shape
    if matrix.dtype.kind not in "biuf":
        return None
    most_entries = (room - _BYTES_PER_LINE * (n_users + n_items + 2)) // _BYTES_PER_ENTRY
    read = _dense_entries if isinstance(matrix, cupy.ndarray) else _sparse_entries
    if (entries := read(cupy, matrix, min(most_entries, np.iinfo(np.int32).max))) is None:
        return None
    keys, values = entries
    del entries
    if not (keys[1:] > keys[:-1]).all():
        order = cupy.argsort(keys)
        keys, values = keys[order], values[order].astype(np.float64)
        del order
        keys, values = _summed_by_key(cupy, keys, values)
    values = values.astype(np.float32)
    if not cupy.isfinite(values).all():
        return None
    if not values.all():
        kept = cupy.flatnonzero(values)
        keys, values = keys[kept], values[kept]
    indptr = cupy.searchsorted(keys, cupy.arange(n_users + 1, dtype=np.int64) * n_items)
    if (values == 1).all():
        values = cupy.empty(0, np.float32)
    return Rows(indptr, (keys % n_items).astype(np.int32), values)


def _dense_entries(cupy: Any, matrix: Array, most_entries: int) -> tuple[Array, Array] | None:
    """Each entry's key, which is user × n_items + item, and its value."""
    most_entries -= (matrix.nbytes + 2 * matrix.size) // _BYTES_PER_ENTRY  # a copy, and masks
    if most_entries < 0:
        return None
    cells = cupy.asarray(matrix).ravel()  # which also brings it from another device
    is_entry = cells != 0
    if int(is_entry.sum()) > most_entries:
        return None
    keys = cupy.flatnonzero(is_entry)
    return keys, cells[keys]


def _sparse_entries(cupy: Any, matrix: Any, most_entries: int) -> tuple[Array, Array] | None:
    if matrix.format not in ("csr", "csc", "coo") or matrix.data.size > most_entries:
        return None
    values = cupy.asarray(matrix.data)
    names = ("row", "col") if matrix.format == "coo" else ("indptr", "indices")
    first, second = (cupy.asarray(getattr(matrix, name)) for name in names)
    if not (first.ndim == second.ndim == 1 and first.dtype.kind == second.dtype.kind == "i"):
        return None
    if matrix.format != "coo":
        n_lines = matrix.shape[matrix.format == "csc"]
        if len(first) != n_lines + 1 or first[0] != 0 or (first[1:] < first[:-1]).any():
            return None
        if (n_entries := int(first[-1])) > len(second):
            return None
        first = cupy.searchsorted(first[1:], cupy.arange(n_entries), side="right")
        second, values = second[:n_entries], values[:n_entries]
    users, items = (second, first) if matrix.format == "csc" else (first, second)
    if not users.shape == items.shape == values.shape:
        return None
    for positions, size in zip((users, items), matrix.shape, strict=True):
        if len(positions) and not 0 <= int(positions.min()) <= int(positions.max()) < size:
            return None
    return users.astype(np.int64) * matrix.shape[1] + items, values


def _summed_by_key(cupy: Any, keys: Array, values: Array) -> tuple[Array, Array]:
    """Add up runs of equal keys in pairs, then pairs of those, so that the order is fixed."""
    places = cupy.arange(len(keys)) - cupy.searchsorted(keys, keys)  # among those of one key
    step, last_place = 1, int(places.max())
    while step <= last_place:
        givers = cupy.flatnonzero(places % (2 * step) == step)
        values[givers - step] += values[givers]
        step *= 2
    firsts = cupy.flatnonzero(places == 0)
    return keys[firsts], values[firsts]
