"""Entries of sparse rows as flat arrays, for NumPy to work on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.sparse.rows import Offsets, Rows, offsets_of


def owners(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the row of each entry."""
    return np.arange(len(lengths), dtype=np.int64).repeat(lengths)


def places_in_rows(lengths: NDArray[np.integer]) -> Offsets:
    """For rows of these lengths laid end to end, the place of each entry in its row."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def among(keys: NDArray[np.integer], ascending: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Like np.isin, without sorting anything again."""
    if not len(ascending):
        return np.zeros(keys.shape, bool)
    return ascending[ascending[:-1].searchsorted(keys)] == keys


def entries_of(indptr: NDArray[np.integer], rows: NDArray[np.integer]) -> tuple[Offsets, Offsets]:
    """The indptr of these rows laid end to end, and the old place of each entry. −1 is empty."""
    lengths = np.maximum(indptr[rows + 1] - indptr[rows], 0)
    offsets = offsets_of(lengths)
    return offsets, np.repeat(indptr[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])


def rows_or_empty(source: Rows, rows: NDArray[np.integer]) -> Rows:
    """These rows, and an empty one for each −1."""
    if len(rows) == source.n_rows and np.array_equal(rows, np.arange(len(rows))):
        return source
    indptr, entries = entries_of(source.indptr, rows)
    return Rows(indptr, source.indices[entries], source.values[entries])


def row_range(source: Rows, start: int, stop: int) -> Rows:
    """These consecutive rows, which share their entries with the source."""
    if stop - start == source.n_rows:
        return source
    indptr = source.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return Rows(indptr - indptr[0], source.indices[entries], source.values[entries])


def kept_entries(source: Rows, keep: NDArray[np.bool_]) -> Rows:
    if keep.all():
        return source
    return Rows(offsets_of(keep)[source.indptr], source.indices[keep], source.values[keep])


def appended(source: Rows, indices: Any, values: Any) -> Rows:
    """With one more entry at the end of each row."""
    indptr = source.indptr + np.arange(len(source.indptr))
    is_old = np.ones(indptr[-1], bool)
    is_old[lasts := indptr[1:] - 1] = False
    size = len(is_old)
    longer = Rows(indptr, np.empty(size, source.indices.dtype), np.empty(size, np.float32))
    longer.indices[is_old], longer.values[is_old] = source.indices, source.values
    longer.indices[lasts], longer.values[lasts] = indices, values
    return longer


def pair_keys(rows: Rows, width: int) -> Offsets:
    """row × width + index, for each entry."""
    return owners(rows.lengths) * width + rows.indices


def union(parts: list[Rows], width: int) -> Rows:
    """A 1 wherever one of the parts has an entry, with ascending indices."""
    keys = distinct(np.concatenate([pair_keys(part, width) for part in parts]))
    indptr = keys.searchsorted(np.arange(parts[0].n_rows + 1) * width)
    return Rows(indptr, (keys % width).astype(np.int32), np.ones(len(keys), np.float32))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As np.unique, whose hashing in newer NumPy takes many times as long as this sort."""
    ascending = np.sort(values)
    return ascending[changes(ascending)]


def changes(values: Any) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it. The first does."""
    differs = np.empty(len(values), bool)
    differs[:1] = True
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs
