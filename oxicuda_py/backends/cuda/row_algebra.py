"""Sparse rows on a GPU, through CuPy's sorts and scans, kernels/rows.cu and kernels/head.cu.

CuPy's sort is a stable radix sort, and its scans here are of integers, so all of it repeats.
"""

from contextlib import AbstractContextManager
from math import ceil
from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions
from oxicuda_py.backends.cuda.limits import WARP, Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.memory import LESS_DATA, require_memory
from oxicuda_py.sparse.rows import Indices, Rows

# Several times as many as can run at once, so that a block with a long row holds up few others.
_BLOCKS_PER_MULTIPROCESSOR = 32


class CudaRows:
    """`RowAlgebra` on one device."""

    def __init__(self, gpu: Gpu, limits: Limits) -> None:
        self._gpu, self._threads = gpu, limits.gram_threads
        self.xp: Any = gpu.cupy

    def active(self) -> AbstractContextManager[None]:
        return self._gpu.active()

    def require_memory(self, needed: int, what: str) -> None:
        remedy = f"Free some of the GPU's memory, use the cpu backend, or {LESS_DATA}."
        require_memory(needed, what, remedy, self._gpu.free_memory())

    def to_device(self, array: Array) -> Array:
        return self._gpu.to_device(array)

    def to_host(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def upload(self, rows: Rows) -> Rows:
        return self._gpu.upload(rows)

    def download(self, rows: Rows) -> Rows:
        return Rows(*map(self.to_host, rows))

    def upload_interactions(self, matrix: sp.csr_array | Rows) -> Rows:
        values = matrix.values if isinstance(matrix, Rows) else matrix.data
        if values.min(initial=1) == 1 == values.max(initial=1):
            values = values[:0]
        self._gpu.release_idle_memory()
        indptr = self._gpu.to_device(matrix.indptr, np.int32).astype(np.int64)
        return Rows(indptr, self._gpu.to_device(matrix.indices, np.int32), self.to_device(values))

    def numbers(self, indices: Indices) -> Array:
        """As `to_device`, but numbers that rise by even steps are made there and not sent."""
        steps = np.diff(indices)
        if len(indices) and (steps == (step := int(steps.max(initial=1)))).all():
            return self.xp.arange(int(indices[0]), int(indices[-1]) + 1, step, dtype=np.int32)
        return self._gpu.to_device(indices, np.int32)

    def count(self, indices: Array, width: int) -> Array:
        return self.xp.diff(self._starts(self.xp.sort(indices), width))

    def transpose(self, rows: Rows, width: int, new_index: Array | None = None) -> Rows:
        cupy = self.xp
        self._gpu.release_idle_memory()
        targets = rows.indices if new_index is None else new_index[rows.indices]
        order = cupy.argsort(targets)
        indptr = self._starts(targets[order], width)
        del targets
        owners = cupy.searchsorted(rows.indptr[1:], order, side="right")
        self._gpu.release_idle_memory()  # or the result would pin the blocks of the sort
        indices = owners.astype(np.int32)
        return Rows(indptr, indices, rows.values[order] if len(rows.values) else rows.values)

    def take(self, rows: Rows, which: Array) -> Rows:
        starts = rows.indptr[which]
        return self.gather(rows.indices, rows.values, starts, rows.indptr[1:][which] - starts)

    def gather(self, indices: Array, values: Array, starts: Array, lengths: Array) -> Rows:
        """The rows that lie at these places of two arrays."""
        result = self._allocate(lengths)
        spans = (result.lengths, starts, indices, values)
        self._by_warps("rows.copy_rows", result.n_rows, spans, result)
        return result

    def join(self, parts: list[tuple[Array, Rows]], n_rows: int) -> Rows:
        lengths = self.xp.zeros(n_rows, np.int64)
        for numbers, rows in parts:
            lengths[numbers] = rows.lengths
        result = self._allocate(lengths)
        while parts:
            numbers, rows = parts.pop()
            places = (result.indptr[numbers], result.indices, result.values)
            self._by_warps("rows.copy_rows", rows.n_rows, rows.lengths, rows, places)
        return result

    def renumber(self, rows: Rows, new_index: Array) -> None:
        self.xp.copyto(rows.indices, new_index[rows.indices])

    def keep_largest(self, rows: Rows, k: int) -> Rows:
        lengths = rows.lengths
        if not len(lengths) or int(lengths.max()) <= k:
            return rows
        result = self._allocate(self.xp.minimum(lengths, k))
        self._by_blocks("rows.keep_largest", rows.n_rows, rows.n_rows, rows, result)
        return result

    def scaled(self, rows: Rows, by_row: Array, by_column: Array) -> Rows:
        self._gpu.release_idle_memory()
        values, all_ones = self.xp.empty(len(rows.indices), np.float32), not len(rows.values)
        self._by_warps("rows.scale", rows.n_rows, rows, all_ones, by_row, by_column, values)
        return rows._replace(values=values)

    def squared_norms(self, rows: Rows) -> Array:
        return self._for_each_row("rows.squared_norms", np.float64, rows)

    def sums_at_indices(self, rows: Rows, counts: Array) -> Array:
        return self.xp.diff(self._offsets_of(counts[rows.indices])[rows.indptr]).astype(np.int32)

    def largest_values(self, rows: Rows) -> Array:
        return self._for_each_row("rows.largest_values", np.float32, rows)

    def weighted_squares(self, rows: Rows, factors: Array) -> Array:
        return self._for_each_row("rows.weighted_squares", np.float64, rows, factors)

    def head_rows(self, problem: Problem, n_head: int) -> tuple[Array, Rows]:
        """The parts of `HeadRows`."""
        cupy, n_items = self.xp, problem.n_items
        self._gpu.release_idle_memory()
        among_head, lengths = (
            cupy.empty((n_head, n_head), np.float32),
            cupy.zeros(n_items, np.int32),
        )
        if n_head == 0:
            return among_head, self.empty(n_items)
        x, sums = (DeviceInteractions.of(self._gpu, problem), n_items, n_head), 8 * n_head
        self._by_blocks("head.count_entries", n_items, x, lengths, shared_bytes=sums)
        with_tail = self._allocate(lengths)
        self._by_blocks("head.fill_entries", n_items, x, among_head, with_tail, shared_bytes=sums)
        return among_head, with_tail

    def empty(self, n_rows: int) -> Rows:
        cupy = self.xp
        return Rows(
            cupy.zeros(n_rows + 1, np.int64), cupy.empty(0, np.int32), cupy.empty(0, np.float32)
        )

    def _offsets_of(self, lengths: Array) -> Array:
        offsets = self.xp.zeros(len(lengths) + 1, np.int64)
        if len(lengths):
            self.xp.cumsum(lengths, out=offsets[1:])  # in the type of `out`
        return offsets

    def _starts(self, ascending: Array, width: int) -> Array:
        """Where each of 0…width would begin."""
        return self.xp.searchsorted(ascending, self.xp.arange(width + 1, dtype=np.int32))

    def _allocate(self, lengths: Array) -> Rows:
        self._gpu.release_idle_memory()
        indptr = self._offsets_of(lengths)
        total = int(indptr[-1])
        return Rows(indptr, self.xp.empty(total, np.int32), self.xp.empty(total, np.float32))

    def _for_each_row(self, kernel: str, dtype: type, rows: Rows, *args: Any) -> Array:
        result = self.xp.empty(rows.n_rows, dtype)
        self._by_warps(kernel, rows.n_rows, rows, *args, result)
        return result

    def _by_warps(self, kernel: str, n_rows: int, *args: Any) -> None:
        self._by_blocks(kernel, ceil(n_rows * WARP / self._threads), n_rows, *args)

    def _by_blocks(self, kernel: str, n_tasks: int, *args: Any, shared_bytes: int = 0) -> None:
        blocks = min(n_tasks, _BLOCKS_PER_MULTIPROCESSOR * self._gpu.multiprocessors)
        if blocks:
            self._gpu.launch(kernel, (blocks,), self._threads, *args, shared_bytes=shared_bytes)
