"""One row of G = XᵀX, found by walking the item's users."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.host.jit import index_at, routine, span
from oxicuda_py.host.rows import Doubles, Indices, Rows


class GramRow(NamedTuple):
    """Zero between uses: whoever fills it clears it again."""

    sums: Doubles  # by item
    is_listed: NDArray[np.bool_]
    items: Indices  # those that share a user, in the order met

    @classmethod
    def allocate(cls, n_items: int) -> "GramRow":
        return cls(np.zeros(n_items), np.zeros(n_items, np.bool_), np.zeros(n_items + 1, np.int32))


@routine
def fill_gram_row(by_user: Rows, by_item: Rows, item: int, row: GramRow) -> int:
    """Returns the number of items listed."""
    count = 0
    for entry in span(by_item, item):
        value = np.float64(by_item.values[entry])
        for other_entry in span(by_user, by_item.indices[entry]):
            other = index_at(by_user.indices, other_entry)
            row.sums[other] += value * by_user.values[other_entry]
            # Written every time and kept only when new, which avoids an unpredictable branch.
            row.items[np.uintp(count)] = other
            count += not row.is_listed[other]
            row.is_listed[other] = True
    return count


@routine
def clear_gram_row(row: GramRow, count: int) -> None:
    for position in range(count):
        item = index_at(row.items, position)
        row.sums[item] = 0
        row.is_listed[item] = False
