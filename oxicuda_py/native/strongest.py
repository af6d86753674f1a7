"""The largest entries of each row of G, for nonnegative X, found a row at a time."""

import numpy as np

from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all
from oxicuda_py.native.access import aligned_zeros, index_at, prefetch_range, span
from oxicuda_py.native.gram.matrix import build_gram, panels_are_exact
from oxicuda_py.native.greedy import WORKING_SET_CAPACITY
from oxicuda_py.native.jit import entry_point, routine
from oxicuda_py.native.pruning import append_largest
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.native.simd import prefetch
from oxicuda_py.native.structures import ProblemArrays
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Rows

WORK_PER_TASK = 2e7
# Listing a term of a row's sums costs about as much as scanning this many sums.
LISTING_COST = 4
# A user's items are prefetched this many users ahead, and their place twice as many.
USERS_AHEAD = 6
# With this many terms for each entry, the whole G is faster to build by panels. That is done only
# where it is no larger than the working set that a solver's thread needs anyway.
DENSE_REACH = 8


def strongest_gram_rows(problem: ProblemArrays, k: int, floor: float, n_threads: int) -> Rows:
    n_items, parts = problem.by_item.n_rows, []
    least_key = int(np.float32(floor).view(np.int32)) + (float(np.float32(floor)) <= floor)
    kinds = np.float64, np.int32, np.float32, np.int32
    scratch = ScratchPool(lambda: [aligned_zeros(n_items, kind) for kind in kinds])

    is_dense = n_items <= WORKING_SET_CAPACITY and problem.reach.sum() > DENSE_REACH * n_items**2
    gram = np.empty((0, 0), np.float32)
    if is_dense and panels_are_exact(problem):
        gram = build_gram(problem, np.float32, n_items, n_threads)

    def compute(bounds: tuple[int, int]) -> None:
        items = np.arange(*bounds, dtype=np.int32)
        rows = Rows.with_room(len(items), int(np.minimum(problem.reach[items], k).sum()))
        with scratch.borrow() as arrays:
            _fill_rows(problem, gram, items, k, least_key, rows, *arrays)
        parts.append((items, rows.trimmed()))

    n_tasks = 8 * n_threads + int(problem.reach.sum() / WORK_PER_TASK)
    run_all(compute, even_ranges(problem.reach, n_tasks), n_threads)
    return join_rows(parts, n_items, n_threads)


@entry_point
def _fill_rows(
    problem: ProblemArrays,
    gram: Floats,
    items: Indices,
    k: int,
    least_key: int,
    rows: Rows,
    sums: Doubles,
    others: Indices,
    values: Floats,
    keys: Indices,
) -> None:
    for row, item in enumerate(items):
        count = problem.reach[item]
        is_listed = LISTING_COST * count < len(sums) and not len(gram)
        if len(gram):
            for p in range(len(sums)):
                sums[p] = gram[item, p]
        else:
            _add_users(problem, item, sums, others, is_listed)
        sums[item] = 0
        if is_listed:  # An item that is listed again reads zero, and so is not kept twice.
            for p in range(count):
                values[p], sums[index_at(others, p)] = sums[index_at(others, p)], 0
        else:
            count = len(sums)
            for p in range(count):
                others[p], values[p], sums[p] = p, sums[p], 0
        append_largest(others[:count], values[:count], others, k, least_key, keys, rows, row)


@routine
def _add_users(
    problem: ProblemArrays, item: int, sums: Doubles, others: Indices, is_listed: bool
) -> None:
    """Add the item's row of G to `sums`, and list the item of every term if asked.

    Unlike a list of distinct items, this has no address that waits for a sum to be loaded.
    """
    by_user, users, count = problem.by_user, problem.by_item.indices, 0
    for entry in range(problem.by_item.indptr[item], problem.by_item.indptr[item + 1]):
        prefetch(by_user.indptr, index_at(users, min(entry + 2 * USERS_AHEAD, len(users) - 1)))
        ahead = index_at(users, min(entry + USERS_AHEAD, len(users) - 1))
        prefetch_range(by_user.indices, by_user.indptr[ahead], by_user.indptr[ahead + 1])
        value = np.float64(problem.by_item.values[entry])
        for term in span(by_user, users[entry]):
            other = index_at(by_user.indices, term)
            sums[other] += value * (value if problem.flat else by_user.values[term])
            if is_listed:
                others[np.uintp(count)] = other
                count += 1
