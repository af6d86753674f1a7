"""Chosen entries of histories @ W, with the bits that the whole product has, and rescaling."""

import numpy as np

from oxicuda_py.native.access import find_entry, index_at, row_length, span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Floats, Rows

# Finding one weight in a row by bisection costs as much as reading this many in order.
LOOKUP_COST = 24


@entry_point
def add_sparse_scores(histories: Rows, weights: Rows, wanted: Rows) -> None:
    """Add to each value of `wanted`, which has a row for each history and ascending indices."""
    for user in range(len(histories.indptr) - 1):
        first, last = wanted.indptr[user], wanted.indptr[user + 1]
        for entry in span(histories, user):
            item, value = histories.indices[entry], histories.values[entry]
            if (last - first) * LOOKUP_COST < row_length(weights, item):
                for place in span(wanted, user):
                    weight = find_entry(weights, item, wanted.indices[place])
                    if weight >= 0:
                        wanted.values[place] += value * weights.values[weight]
                continue
            cursor = first
            for at in span(weights, item):
                while cursor < last and wanted.indices[cursor] < weights.indices[at]:
                    cursor += 1
                if cursor < last and wanted.indices[cursor] == weights.indices[at]:
                    wanted.values[cursor] += value * weights.values[at]


@entry_point
def add_dense_scores(histories: Rows, weights: Floats, wanted: Rows) -> None:
    for user in range(len(histories.indptr) - 1):
        for entry in span(histories, user):
            row, value = weights[histories.indices[entry]], histories.values[entry]
            for place in span(wanted, user):
                wanted.values[place] += value * row[index_at(wanted.indices, place)]


@entry_point
def scaled_values(rows: Rows, by_row: Floats, by_column: Floats) -> Floats:
    values = np.empty(len(rows.values), np.float32)
    for row in range(len(by_row)):
        for entry in span(rows, row):
            values[entry] = (
                rows.values[entry] * by_row[row] * by_column[index_at(rows.indices, entry)]
            )
    return values
