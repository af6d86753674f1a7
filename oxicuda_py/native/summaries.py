"""Sums and maxima over sparse rows."""

import numpy as np

from oxicuda_py.native.access import index_at, span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Offsets, Rows


def squared_norms(rows: Rows) -> Doubles:
    return weighted_squares(rows, None)


@entry_point
def sums_at_indices(rows: Rows, counts: Indices) -> Offsets:
    sums = np.empty(len(rows.indptr) - 1, np.int64)
    for row in range(len(sums)):
        total = 0
        for entry in span(rows, row):
            total += counts[index_at(rows.indices, entry)]
        sums[row] = total
    return sums


def largest_values(rows: Rows) -> Floats:
    """Of positive values, and 0 for an empty row."""
    largest, filled = np.zeros(rows.n_rows, np.float32), np.flatnonzero(rows.lengths)
    largest[filled] = np.maximum.reduceat(rows.values, rows.indptr[filled])
    return largest


@entry_point
def weighted_squares(rows: Rows, factors: Doubles | None) -> Doubles:
    """Σ factors[index] × value². None stands for ones."""
    sums = np.empty(len(rows.indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for entry in span(rows, row):
            square = np.float64(rows.values[entry]) ** 2
            total += square if factors is None else factors[index_at(rows.indices, entry)] * square
        sums[row] = total
    return sums
