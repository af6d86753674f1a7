"""The largest entries of each row of G, found without storing G."""

import numpy as np

from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.cooccurrence import GramRow, drain_gram_row, fill_gram_row
from oxicuda_py.native.jit import entry_point
from oxicuda_py.native.pruning import nth_largest, ranking_key
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.native.structures import ProblemArrays
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

WORK_PER_TASK = 2e7


def strongest_gram_rows(problem: ProblemArrays, k: int, floor: float, n_threads: int) -> Rows:
    n_items = problem.by_item.n_rows
    scratch = ScratchPool(lambda: (GramRow.allocate(n_items), np.empty((2, n_items), np.int64)))
    parts = []

    def compute(bounds: tuple[int, int]) -> None:
        items = np.arange(*bounds, dtype=np.int32)
        rows = Rows.with_room(len(items), int(np.minimum(problem.reach[items], k).sum()) + 1)
        with scratch.borrow() as (row, keys):
            _fill(problem, items, k, floor, row, keys, rows)
        parts.append((items, rows.trimmed()))

    n_tasks = 4 * n_threads + int(problem.reach.sum() / WORK_PER_TASK)
    run_all(compute, even_ranges(problem.reach, n_tasks), n_threads)
    return join_rows(parts, n_items, n_threads)


@entry_point
def _fill(
    problem: ProblemArrays,
    items: Indices,
    k: int,
    floor: float,
    row: GramRow,
    keys: Offsets,
    rows: Rows,
) -> None:
    end = 0
    for number, item in enumerate(items):
        count = fill_gram_row(problem.by_user, problem.by_item, item, row)
        row.sums[item] = 0
        count = drain_gram_row(row, count, floor)
        for p in range(count):
            keys[0, p] = keys[1, p] = ranking_key(
                np.float32(row.values[p]).view(np.int32), row.items[p]
            )
        cut = nth_largest(keys[1, :count], k) if count > k else 0
        for p in range(count):
            rows.indices[end], rows.values[end] = row.items[p], row.values[p]
            end += (keys[0, p] >= cut) & (rows.values[end] > floor)
        rows.indptr[number + 1] = end
