"""One number for each sparse row."""

import numpy as np

from oxicuda_py.native.access import index_at, span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Offsets, Rows


@entry_point
def squared_norms(rows: Rows) -> Doubles:
    norms = np.empty(len(rows.indptr) - 1)
    for row in range(len(norms)):
        norm = 0.0
        for entry in span(rows, row):
            norm += np.float64(rows.values[entry]) ** 2
        norms[row] = norm
    return norms


@entry_point
def sums_at_indices(rows: Rows, counts: Indices) -> Offsets:
    sums = np.empty(len(rows.indptr) - 1, np.int64)
    for row in range(len(sums)):
        total = 0
        for entry in span(rows, row):
            total += counts[index_at(rows.indices, entry)]
        sums[row] = total
    return sums


@entry_point
def largest_values(rows: Rows) -> Floats:
    """0 for a row with no positive value."""
    largest = np.zeros(len(rows.indptr) - 1, np.float32)
    for row in range(len(largest)):
        for entry in span(rows, row):
            if rows.values[entry] > largest[row]:
                largest[row] = rows.values[entry]
    return largest


@entry_point
def energies(rows: Rows, norms: Doubles, share: float, ridges: Doubles, l2: float) -> Doubles:
    """Σ (share × norms[index] + l2 × ridges[index]) × value²."""
    sums = np.zeros(len(rows.indptr) - 1)
    for row in range(len(sums)):
        for entry in span(rows, row):
            item = index_at(rows.indices, entry)
            curvature = share * norms[item] + l2 * ridges[item]
            sums[row] += curvature * np.float64(rows.values[entry]) ** 2
    return sums
