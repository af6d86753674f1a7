"""Rearranging sparse rows without the GIL."""

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.host.threads import even_ranges, run_all
from oxicuda_py.native.access import index_at, span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Indices, Offsets, Rows, offsets_of

# Below this many entries a thread costs more to start than it saves.
ENTRIES_PER_THREAD = 200_000


def allocate_rows(lengths: NDArray[np.integer]) -> Rows:
    indptr = offsets_of(lengths)
    return Rows(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))


def transpose(rows: Rows, width: int, n_threads: int, new_index: Indices | None = None) -> Rows:
    """The transpose, with ascending indices. Column c becomes row `new_index[c]`, if given."""
    new_index = np.arange(width, dtype=np.int32) if new_index is None else new_index
    # Each thread needs a counter for every column, so a wide, sparse matrix gets few threads.
    n_parts = min(n_threads, 1 + len(rows.indices) // max(ENTRIES_PER_THREAD, 2 * width))
    parts = even_ranges(rows.lengths, n_parts)
    cursors = np.zeros((len(parts) + 1, width), np.int64)
    numbers = range(len(parts))
    run_all(lambda p: _count(rows, *parts[p], new_index, cursors[p + 1]), numbers, n_threads)
    for part in numbers:
        cursors[part + 1] += cursors[part]
    result = allocate_rows(cursors[-1])
    cursors += result.indptr[:-1]
    run_all(lambda p: _scatter(rows, *parts[p], new_index, cursors[p], result), numbers, n_threads)
    return result


@entry_point
def _count(rows: Rows, first: int, last: int, new_index: Indices, counts: Offsets) -> None:
    for entry in range(rows.indptr[first], rows.indptr[last]):
        counts[index_at(new_index, index_at(rows.indices, entry))] += 1


@entry_point
def _scatter(
    rows: Rows, first: int, last: int, new_index: Indices, cursors: Offsets, result: Rows
) -> None:
    for row in range(first, last):
        for entry in span(rows, row):
            target = index_at(new_index, index_at(rows.indices, entry))
            place = np.uintp(cursors[target])
            cursors[target] += 1
            result.indices[place] = row
            result.values[place] = rows.values[entry]


@entry_point
def renumber(rows: Rows, new_index: Indices) -> None:
    """Replace each index i by `new_index[i]`, in place."""
    for entry in range(len(rows.indices)):
        rows.indices[entry] = new_index[index_at(rows.indices, entry)]


def take_rows(rows: Rows, which: Indices) -> Rows:
    result = allocate_rows(rows.indptr[which + 1] - rows.indptr[which])
    _copy_rows(rows, which, result, np.arange(len(which), dtype=np.int32))
    return result


def join_rows(parts: list[tuple[Indices, Rows]], n_rows: int, n_threads: int = 1) -> Rows:
    """One matrix from parts, each with its rows' numbers. Empties the list as it frees them."""
    lengths = np.zeros(n_rows, np.int64)
    for numbers, rows in parts:
        lengths[numbers] = rows.lengths
    result = allocate_rows(lengths)

    def move_parts(count: int) -> None:
        for _ in range(count):
            numbers, rows = parts.pop()
            _copy_rows(rows, np.arange(len(numbers), dtype=np.int32), result, numbers)

    n_threads = min(n_threads, 1 + len(result.indices) // ENTRIES_PER_THREAD)
    shares = [len(parts[thread::n_threads]) for thread in range(n_threads)]
    run_all(move_parts, shares, n_threads)
    return result


@entry_point
def _copy_rows(source: Rows, source_rows: Indices, target: Rows, target_rows: Indices) -> None:
    for k in range(len(source_rows)):
        place = np.uintp(target.indptr[target_rows[k]])
        for entry in span(source, source_rows[k]):
            target.indices[place] = source.indices[entry]
            target.values[place] = source.values[entry]
            place += np.uintp(1)
