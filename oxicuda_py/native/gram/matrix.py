"""The dense Gram matrix G = XᵀX.

Popular items are taken in panels of 64: X's columns are spread out as a dense users × 64 block,
and an item's row of G is the sum of its users' rows of that block. The other items use the sparse
product. The cut is wherever the estimated work is least.
"""

from typing import Any

import numpy as np

from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.access import aligned_zeros, index_at, span
from oxicuda_py.native.cooccurrence import GramRow, fill_gram_row, take_gram_row
from oxicuda_py.native.jit import entry_point, routine
from oxicuda_py.native.simd import LANES, load, multiply_add, splat, store
from oxicuda_py.native.structures import MOST_USERS_SUMMED, ProblemArrays
from oxicuda_py.sparse.rows import Doubles, Floats, Rows

PANEL = 4 * LANES
# The costs of adding a user's row of a panel, and of writing out 64 sums and their mirror image.
# The unit is one multiply-add of the sparse product.
PANEL_ROW_COST = 2.5
PANEL_OUTPUT_COST = 100
# Short tasks balance the threads and let Ctrl-C through.
WORK_PER_TASK = 2e7


def compact_dtype(problem: ProblemArrays) -> np.dtype:
    """Counts of users take half the memory, and half the bandwidth, as 16-bit integers."""
    counts_fit = problem.binary and problem.norms.max() <= np.iinfo(np.uint16).max
    return np.dtype(np.uint16 if counts_fit else np.float32)


def scratch_bytes(problem: ProblemArrays) -> tuple[int, int]:
    """What building G takes: for the part of X in the sparse product, and for each thread."""
    by_user, n_items = problem.by_user, problem.by_item.n_rows
    panel = by_user.n_rows * PANEL * _panel_dtype(problem).itemsize
    return 16 * len(by_user.indices), panel + 20 * n_items


def build_gram(problem: ProblemArrays, dtype: Any, width: int, n_threads: int) -> np.ndarray:
    """G, with its rows padded with zeros to `width`."""
    by_user, by_item, n_items = problem.by_user, problem.by_item, problem.by_item.n_rows
    gram, n_dense = aligned_zeros((n_items, width), dtype), _count_panel_items(problem)
    panels = ScratchPool(lambda: aligned_zeros(by_user.n_rows * PANEL, _panel_dtype(problem)))

    def fill_panel(first: int) -> None:
        with panels.borrow() as panel:
            _fill_panel(gram, by_item, problem.flat, first, panel)

    run_all(fill_panel, range(0, n_dense, PANEL), n_threads)

    if n_dense == n_items:
        return gram
    rest_by_user = _entries_from(by_user, n_dense) if n_dense else by_user
    work = problem.reach[n_dense:] + n_items // LANES
    scratch = ScratchPool(lambda: GramRow.allocate(n_items))

    def fill_rows(bounds: tuple[int, int]) -> None:
        first, last = (n_dense + bound for bound in bounds)
        with scratch.borrow() as row:
            _fill_sparse_rows(gram, rest_by_user, by_item, first, last, row)

    run_all(fill_rows, even_ranges(work, 1 + int(work.sum() / WORK_PER_TASK)), n_threads)
    return gram


def _entries_from(rows: Rows, first_index: int) -> Rows:
    kept = np.flatnonzero(rows.indices >= first_index)
    return Rows(np.searchsorted(kept, rows.indptr), rows.indices[kept], rows.values[kept])


def _panel_dtype(problem: ProblemArrays) -> np.dtype:
    return np.dtype(np.uint8 if problem.flat else np.float32)


def panels_are_exact(problem: ProblemArrays) -> bool:
    """Panels sum in float32, which is exact for whole and half ratings up to this size."""
    halves = problem.binary or not np.any(np.modf(2 * problem.by_item.values)[0])
    return halves and 4 * problem.norms.max() <= 2**24


def _count_panel_items(problem: ProblemArrays) -> int:
    is_close = problem.flat and problem.by_user.n_rows < MOST_USERS_SUMMED
    if not (is_close or panels_are_exact(problem)):
        return 0
    n_items = problem.by_item.n_rows
    firsts = np.arange(0, n_items, PANEL)
    cost = PANEL_ROW_COST * (len(problem.by_item.indices) - problem.by_item.indptr[firsts])
    cost += PANEL_OUTPUT_COST * (n_items - firsts)
    gain = np.cumsum(_sparse_work_by_panel(problem.by_user, len(firsts)) - cost)
    return min(PANEL * int(np.argmax([0, *gain])), n_items)


@entry_point
def _sparse_work_by_panel(by_user: Rows, n_panels: int) -> Doubles:
    """The multiply-adds whose lower item lies in each panel."""
    work = np.zeros(n_panels)
    for user in range(len(by_user.indptr) - 1):
        end = by_user.indptr[user + 1]
        for entry in range(by_user.indptr[user], end):
            work[index_at(by_user.indices, entry) // PANEL] += 2 * (end - entry) - 1
    return work


@entry_point
def _fill_panel(gram: Any, by_item: Rows, flat: bool, first: int, panel: Any) -> None:
    """G[first:, first:first + 64] and its mirror image. Leaves the panel zero."""
    n_items = len(gram)
    width = min(PANEL, n_items - first)
    for offset in range(width):
        for entry in span(by_item, first + offset):
            panel[by_item.indices[entry] * PANEL + offset] = 1 if flat else by_item.values[entry]

    sums = np.empty((PANEL, PANEL), np.float32)
    for top in range(first, n_items, PANEL):
        height = min(PANEL, n_items - top)
        for row in range(height):
            _sum_panel_rows(by_item, flat, top + row, panel, sums[row])
        _copy_block(sums[:height, :width], gram, top, first)
        _copy_block(sums[:height, :width].T, gram, first, top)

    for offset in range(width):
        for entry in span(by_item, first + offset):
            panel[by_item.indices[entry] * PANEL + offset] = 0


@routine
def _sum_panel_rows(by_item: Rows, flat: bool, item: int, panel: Any, sums: Floats) -> None:
    a = b = c = d = splat(0)
    for entry in span(by_item, item):
        own = by_item.values[entry]
        value = splat(own * own if flat else own)  # flat data's panel holds only ones
        row = by_item.indices[entry] * PANEL
        a = multiply_add(value, load(panel, row), a)
        b = multiply_add(value, load(panel, row + LANES), b)
        c = multiply_add(value, load(panel, row + 2 * LANES), c)
        d = multiply_add(value, load(panel, row + 3 * LANES), d)
    store(sums, 0, a)
    store(sums, LANES, b)
    store(sums, 2 * LANES, c)
    store(sums, 3 * LANES, d)


@routine
def _copy_block(block: Floats, gram: Any, top: int, left: int) -> None:
    for row in range(block.shape[0]):
        target = gram[top + row, left:]
        for column in range(block.shape[1]):
            target[column] = block[row, column]


@entry_point
def _fill_sparse_rows(
    gram: Any, by_user: Rows, by_item: Rows, first: int, last: int, row: GramRow
) -> None:
    for item in range(first, last):
        count = take_gram_row(row, fill_gram_row(by_user, by_item, item, row), -np.inf)
        for position in range(count):
            gram[item, index_at(row.items, position)] = row.values[position]
