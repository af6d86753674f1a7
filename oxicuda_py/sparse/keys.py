"""Entries of sparse rows as flat arrays, for NumPy to work on."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.sparse.rows import Offsets, Rows, offsets_of


def owners(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the row of each entry."""
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)


def places_in_rows(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the place of each entry in its row."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def among(keys: Offsets, ascending: Offsets) -> NDArray[np.bool_]:
    """Like np.isin for keys of at least 0, without sorting anything again."""
    return np.append(ascending, -1)[np.searchsorted(ascending, keys)] == keys


def rows_or_empty(matrix: sp.csr_array, rows: Offsets) -> sp.csr_array:
    """These rows, and an empty one for each −1."""
    if len(rows) == matrix.shape[0] and np.array_equal(rows, np.arange(len(rows))):
        return matrix
    present = matrix[rows[rows >= 0]]
    lengths = np.zeros(len(rows), np.int64)
    lengths[rows >= 0] = np.diff(present.indptr)
    indptr = offsets_of(lengths).astype(present.indptr.dtype)
    return sp.csr_array((present.data, present.indices, indptr), (len(rows), matrix.shape[1]))


def pair_keys(rows: Rows | sp.csr_array, width: int) -> Offsets:
    """row × width + index, for each entry."""
    return owners(np.diff(rows.indptr)) * width + rows.indices
