"""Chosen entries of histories @ W, with the bits of the whole product, and work on its lists."""

import numpy as np

from oxicuda_py.native.access import find_entry, index_at, row_length, span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows

# Finding one weight in a row by bisection costs as much as reading this many in order.
LOOKUP_COST = 24


@entry_point
def add_sparse_scores(histories: Rows, weights: Rows, wanted: Rows, sums: Floats) -> None:
    """Set each value of `wanted`, which has a row for each history. `sums` is scratch, by item."""
    for user in range(len(histories.indptr) - 1):
        # Only the wanted sums are read, so the others may hold anything.
        for place in span(wanted, user):
            sums[index_at(wanted.indices, place)] = 0
        for entry in span(histories, user):
            item, value = histories.indices[entry], histories.values[entry]
            if row_length(wanted, user) * LOOKUP_COST < row_length(weights, item):
                for place in span(wanted, user):
                    weight = find_entry(weights, item, wanted.indices[place])
                    if weight >= 0:
                        sums[index_at(wanted.indices, place)] += value * weights.values[weight]
            else:
                for at in span(weights, item):
                    sums[index_at(weights.indices, at)] += value * weights.values[at]
        for place in span(wanted, user):
            wanted.values[place] = sums[index_at(wanted.indices, place)]


@entry_point
def add_dense_scores(histories: Rows, weights: Floats, wanted: Rows) -> None:
    for user in range(len(histories.indptr) - 1):
        for entry in span(histories, user):
            row, value = weights[histories.indices[entry]], histories.values[entry]
            for place in span(wanted, user):
                wanted.values[place] += value * row[index_at(wanted.indices, place)]


@entry_point
def merge_into_lists(scored: Rows, items: Indices, scores: Floats) -> None:
    """Put each row's entries into its list, which goes by falling score and then rising index."""
    k = items.shape[1]
    for user in range(len(items)):
        for entry in span(scored, user):
            item, score, place = scored.indices[entry], scored.values[entry], k
            while place and (
                scores[user, place - 1] < score
                or (scores[user, place - 1] == score and items[user, place - 1] > item)
            ):
                place -= 1
                if place + 1 < k:
                    items[user, place + 1] = items[user, place]
                    scores[user, place + 1] = scores[user, place]
            if place < k:
                items[user, place], scores[user, place] = item, score


@entry_point
def find_listed(lists: Indices, wanted: Rows, first: int) -> Offsets:
    """For each item of the lists, its entry in their rows of `wanted` from `first` on, or −1."""
    entries = np.empty(lists.shape, np.int64)
    for row in range(len(lists)):
        for place in range(lists.shape[1]):
            entries[row, place] = find_entry(wanted, first + row, lists[row, place])
    return entries


@entry_point
def scaled_values(rows: Rows, by_row: Floats, by_column: Floats) -> Floats:
    values = np.empty(len(rows.values), np.float32)
    for row in range(len(by_row)):
        for entry in span(rows, row):
            values[entry] = (
                rows.values[entry] * by_row[row] * by_column[index_at(rows.indices, entry)]
            )
    return values
