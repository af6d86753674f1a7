"""How functions are compiled, and the accessors that compiled loops share.

Nothing uses fast-math: every sum has the order that its source shows, so results repeat exactly.
"""

from typing import Any

import numpy as np
from numba import njit

from oxicuda_py.host.rows import Rows

# Called from Python. Releases the GIL, and is cached on disk together with all that it calls.
entry_point = njit(cache=True, nogil=True, error_model="numpy")

# Called from compiled code only. It cannot allocate, so it pays for no reference counts.
ROUTINE_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
routine = njit(no_cpython_wrapper=True, **ROUTINE_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **ROUTINE_OPTIONS)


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
