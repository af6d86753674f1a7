"""One row of G = XᵀX, found by walking the item's users and summed in float64."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.native.access import append_if, index_at, span
from oxicuda_py.native.jit import entry_point, routine
from oxicuda_py.sparse.rows import Doubles, Indices, Rows

# Terms that cancel give +0.0, so only a sum that was never touched has the bits of −0.0.
UNTOUCHED = -0.0
UNTOUCHED_BITS = np.iinfo(np.int64).min


class GramRow(NamedTuple):
    sums: Doubles  # by item, between `fill_gram_row` and `take_gram_row`
    items: Indices
    values: Doubles  # beside `items`, after `take_gram_row`

    @classmethod
    def allocate(cls, n_items: int) -> "GramRow":
        items, values = np.zeros(n_items + 1, np.int32), np.zeros(n_items + 1)
        return cls(np.full(n_items, UNTOUCHED), items, values)


@routine
def fill_gram_row(by_user: Rows, by_item: Rows, item: int, row: GramRow) -> int:
    """List the items that share a user with this one, and return their number."""
    count = 0
    for entry in span(by_item, item):
        value = np.float64(by_item.values[entry])
        for other_entry in span(by_user, by_item.indices[entry]):
            other = index_at(by_user.indices, other_entry)
            before = np.float64(row.sums[other])
            row.sums[other] = before + value * by_user.values[other_entry]
            count = append_if(before.view(np.int64) == UNTOUCHED_BITS, other, row.items, count)
    return count


@routine
def take_gram_row(row: GramRow, count: int, floor: float) -> int:
    """Keep the listed items whose entry exceeds `floor`, return their number, and reset `sums`."""
    n_kept = 0
    for position in range(count):
        item = index_at(row.items, position)
        total = row.sums[item]
        row.sums[item] = UNTOUCHED
        row.items[np.uintp(n_kept)], row.values[np.uintp(n_kept)] = item, total
        n_kept += total > floor
    return n_kept


@entry_point
def fill_cosines(
    by_user: Rows, by_item: Rows, norms: Doubles, columns: Indices, row: GramRow, cosines: Rows
) -> None:
    """Append a row for each column, of its positive cosines with the other items."""
    end = 0
    for k, column in enumerate(columns):
        count = take_gram_row(row, fill_gram_row(by_user, by_item, column, row), 0.0)
        for position in range(count):
            item = row.items[position]
            if item != column:
                cosines.indices[end] = item
                cosines.values[end] = row.values[position] / np.sqrt(norms[item] * norms[column])
                end += 1
        cosines.indptr[k + 1] = end
