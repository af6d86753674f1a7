"""How compiled loops read sparse rows."""

from typing import Any

import numpy as np

from oxicuda_py.native.jit import inlined
from oxicuda_py.sparse.rows import Rows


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
