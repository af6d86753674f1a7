"""The rows of G that the residual solver precomputes for the best-sellers."""

import numpy as np

from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.cooccurrence import GramRow, fill_gram_row, take_gram_row
from oxicuda_py.native.jit import entry_point
from oxicuda_py.native.rearrange import join_rows, transpose
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows


def head_rows(
    by_user: Rows, by_item: Rows, reach: Offsets, n_head: int, n_threads: int
) -> tuple[Floats, Rows]:
    """G among the first `n_head` items, and each other item's entries with them."""
    n_items = by_item.n_rows
    among_head = np.zeros((n_head, n_head), np.float32)
    if n_head == 0:
        return among_head, Rows.empty(n_items)
    scratch = ScratchPool(lambda: GramRow.allocate(n_items))
    parts = []

    def compute(bounds: tuple[int, int]) -> None:
        heads = np.arange(*bounds, dtype=np.int32)
        room = int(np.minimum(reach[heads], n_items).sum())
        rows = Rows.with_room(len(heads), room)
        with scratch.borrow() as row:
            _fill_head_rows(by_user, by_item, heads, row, among_head, rows)
        parts.append((heads, rows.trimmed()))

    run_all(compute, even_ranges(reach[:n_head], 16 * n_threads), n_threads)
    return among_head, transpose(join_rows(parts, n_head), n_items, n_threads)


@entry_point
def _fill_head_rows(
    by_user: Rows, by_item: Rows, heads: Indices, row: GramRow, among_head: Floats, with_tail: Rows
) -> None:
    end = 0
    for k, head in enumerate(heads):
        count = take_gram_row(row, fill_gram_row(by_user, by_item, head, row), -np.inf)
        for position in range(count):
            item, value = row.items[position], row.values[position]
            if item < len(among_head):
                among_head[head, item] = value
            else:
                with_tail.indices[end], with_tail.values[end] = item, value
                end += 1
        with_tail.indptr[k + 1] = end
