"""Finished columns of W, and the store that gathers them."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.starts import Start

# A weight is 8 bytes, and is held twice while W is put together.
BYTES_PER_WEIGHT = 16
# A device puts W together by a sort, which takes 24 bytes more.
DEVICE_BYTES_PER_WEIGHT = 32
# There, for each item: its numbers, its report, its row and column, and the sums that size them.
DEVICE_BYTES_PER_ITEM = 80
FEWEST_WEIGHTS_PRUNED = 1 << 18


class SolvedColumns(NamedTuple):
    """Pruned, and in the caller's numbering of the items. All but `columns` may be on a device."""

    columns: Indices
    weights: Rows
    converged: Array
    n_updates: Array
    max_step: Array

    def downloaded(self, algebra: RowAlgebra) -> "SolvedColumns":
        with algebra.active():
            report = map(algebra.to_host, self[2:])
            return SolvedColumns(self.columns, algebra.download(self.weights), *report)


# Closing one stops the work that is still to come.
Results = Generator[SolvedColumns, None, None]


def most_weights_held(n_items: int, row_top_k: int) -> int:
    """Rows are pruned whenever there are more weights than this, which at least halves them."""
    return max(2 * n_items * row_top_k, FEWEST_WEIGHTS_PRUNED)


class ColumnStore:
    """Given a `device_budget` it begins on the arrangement's device, and moves to the host if the
    weights outgrow that."""

    def __init__(
        self,
        arrangement: Arrangement,
        budget: int,
        row_top_k: int | None,
        n_threads: int,
        device_budget: int | None = None,
    ) -> None:
        self._arrangement, self._host = arrangement, HostRows(n_threads)
        self._algebra: RowAlgebra = self._host if device_budget is None else arrangement.algebra
        self._n_items, self._n_weights = arrangement.problem.n_items, 0
        self._budget, self._row_top_k = budget, row_top_k
        self._device_capacity = (device_budget or 0) // DEVICE_BYTES_PER_WEIGHT
        self._parts: list[tuple[Array, Rows]] = []
        self.done = np.zeros(self._n_items, np.bool_)
        with self._algebra.active():
            kinds = (np.bool_, np.int64, np.float32)
            self._report = tuple(self._algebra.xp.zeros(self._n_items, kind) for kind in kinds)

    def add(self, solved: SolvedColumns) -> None:
        self.done[solved.columns] = True
        self._n_weights += len(solved.weights.indices)
        if not self._algebra.on_host and self._n_weights > self._device_capacity:
            self._move_to_host()
        self._keep(solved)
        if self._row_top_k is not None and self._n_weights > self._most_unpruned(self._row_top_k):
            self._prune_rows()
        if (needed := BYTES_PER_WEIGHT * self._n_weights) > self._budget:
            what = f"Keeping the weights of {self.done.sum():,} of {self._n_items:,} columns"
            remedy = (
                "Set row_top_k (100 is usual) or lower it, raise lambda_l1, or allow more memory."
            )
            require_memory(needed, what, remedy, self._budget)

    def take(self) -> tuple[sp.csr_array, tuple[Array, Array, Array], Start]:
        """W and its report on the host, and W before its last pruning. The store is left empty."""
        algebra = self._algebra
        with algebra.active():
            by_column = algebra.join(self._parts, self._n_items)
            by_row = algebra.download(self._pruned(self._transposed(by_column)))
            converged, n_updates, max_step = map(algebra.to_host, self._report)
        report = converged, n_updates, max_step
        return by_row.to_csr(self._n_items), report, Start(algebra, by_column)

    def _keep(self, solved: SolvedColumns) -> None:
        arrangement, columns = self._arrangement, solved.columns
        if self._algebra.on_host:
            solved = solved.downloaded(arrangement.algebra)
        with self._algebra.active():
            if not self._algebra.on_host:
                columns = arrangement.originals(arrangement.rank[columns])
            for whole, part in zip(self._report, solved[2:], strict=True):
                whole[columns] = part
        self._parts.append((columns, solved.weights))

    def _move_to_host(self) -> None:
        device, self._algebra = self._algebra, self._host
        with device.active():
            self._report = tuple(map(device.to_host, self._report))
            self._parts = [(device.to_host(at), device.download(rows)) for at, rows in self._parts]

    def _most_unpruned(self, row_top_k: int) -> int:
        most = min(most_weights_held(self._n_items, row_top_k), self._budget // BYTES_PER_WEIGHT)
        # A device prunes early, to have room for the next batch.
        return most if self._algebra.on_host else min(most, self._device_capacity // 2)

    def _prune_rows(self) -> None:
        """A weight that is outside its row's best now stays so, whatever columns are to come."""
        algebra, xp = self._algebra, self._algebra.xp
        with algebra.active():
            by_row = self._transposed(algebra.join(self._parts, self._n_items))
            by_row = self._pruned(by_row)
            by_column = self._transposed(by_row)
            used = xp.flatnonzero(by_column.lengths).astype(np.int32)
            # The other columns are empty, so leaving them out moves no entry.
            indptr = xp.concatenate([by_column.indptr[used], by_column.indptr[-1:]])
        self._parts.append((used, by_column._replace(indptr=indptr)))
        self._n_weights = len(by_row.indices)

    def _pruned(self, by_row: Rows) -> Rows:
        k = self._row_top_k
        return by_row if k is None else self._algebra.keep_largest(by_row, k)

    def _transposed(self, rows: Rows) -> Rows:
        return self._algebra.transpose(rows, self._n_items)
