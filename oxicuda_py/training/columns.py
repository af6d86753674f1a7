"""Finished columns of W, and the store that gathers them."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.errors import argument
from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.training.batching import Start
from oxicuda_py.training.plan import Plan

# A weight is 8 bytes, and is held twice while W is put together.
BYTES_PER_WEIGHT = 16
# A device puts W together by a sort, which takes 24 bytes beside the weight's own.
DEVICE_BYTES_PER_WEIGHT = 32
# A search holds two fits, and rescaled copies of one, while the next is solved.
_ROOM_TO_STAY = 8
FEWEST_WEIGHTS_PRUNED = 1 << 18


class SolvedColumns(NamedTuple):
    """Pruned, and in the caller's numbering of the items. Only `weights` may be on a device."""

    columns: Indices
    weights: Rows
    converged: NDArray[np.bool_]
    n_updates: Offsets
    max_step: Floats


# Closing one stops the work that is still to come.
Results = Generator[SolvedColumns, None, None]


def most_weights_held(n_items: int, row_top_k: int) -> int:
    """Rows are pruned whenever there are more weights than this, which at least halves them."""
    return max(2 * n_items * row_top_k, FEWEST_WEIGHTS_PRUNED)


class ColumnStore:
    """Keeps the weights on the `device` that they come on, if any, until they outgrow it."""

    def __init__(
        self, plan: Plan, row_top_k: int | None, n_threads: int, device: RowAlgebra | None
    ) -> None:
        self._host = HostRows(n_threads)
        self._source = self._algebra = device or self._host
        self._n_items, self._n_weights = plan.shape[1], 0
        self._budget, self._row_top_k = plan.weights_budget, row_top_k
        self._device_capacity = (
            plan.device_weights_budget // DEVICE_BYTES_PER_WEIGHT if device else np.inf
        )
        self._parts: list[tuple[Array, Rows]] = []
        self.done, self.converged = (np.zeros(self._n_items, np.bool_) for _ in range(2))
        self.n_updates = np.zeros(self._n_items, np.int64)
        self.max_step = np.zeros(self._n_items, np.float32)

    def add(self, solved: SolvedColumns) -> None:
        columns, weights = solved[:2]
        self.done[columns], self.converged[columns] = True, solved.converged
        self.n_updates[columns], self.max_step[columns] = solved.n_updates, solved.max_step
        self._n_weights += len(weights.indices)
        with self._source.active():
            if self._n_weights > self._device_capacity:
                self._move_to_host()
            if self._algebra is not self._source:
                weights = self._source.download(weights)
            self._parts.append((self._algebra.to_device(columns), weights))
            if self._row_top_k and self._n_weights > self._most_unpruned(self._row_top_k):
                self._prune_rows()
        if (needed := BYTES_PER_WEIGHT * self._n_weights) > self._budget:
            what = f"Keeping the weights of {self.done.sum():,} of {self._n_items:,} columns"
            remedy = (
                f"Set {argument('row_top_k')} (100 is usual) or lower it, raise "
                f"{argument('lambda_l1')}, or allow more memory."
            )
            require_memory(needed, what, remedy, self._budget)

    def take(self, may_stay: bool) -> tuple[sp.csr_array | Rows, Start]:
        """W, and W as it was before its rows were last pruned. It empties the store.

        If W `may_stay` on a device that has ample room, it is returned as its rows there.
        """
        algebra, n_items = self._algebra, self._n_items
        has_room = _ROOM_TO_STAY * self._n_weights < self._device_capacity < np.inf
        with algebra.active():
            by_column = algebra.join(self._parts, n_items)
            by_row = self._pruned(algebra.transpose(by_column, n_items))
            weights = by_row if may_stay and has_room else algebra.download(by_row).to_csr(n_items)
        return weights, Start(algebra, by_column)

    def _move_to_host(self) -> None:
        device, self._algebra, self._device_capacity = self._source, self._host, np.inf
        self._parts = [(device.to_host(at), device.download(rows)) for at, rows in self._parts]

    def _most_unpruned(self, row_top_k: int) -> float:
        most = min(most_weights_held(self._n_items, row_top_k), self._budget // BYTES_PER_WEIGHT)
        # A device prunes early, to have room for the next batch.
        return min(most, self._device_capacity / 2)

    def _prune_rows(self) -> None:
        """A weight that is outside its row's best now stays so, whatever columns are to come."""
        algebra, xp, n_items = self._algebra, self._algebra.xp, self._n_items
        by_row = algebra.transpose(algebra.join(self._parts, n_items), n_items)
        by_row = self._pruned(by_row)
        by_column = algebra.transpose(by_row, n_items)
        used = xp.flatnonzero(by_column.lengths).astype(np.int32)
        # The other columns are empty, so leaving them out moves no entry.
        indptr = xp.concatenate([by_column.indptr[used], by_column.indptr[-1:]])
        self._parts.append((used, by_column._replace(indptr=indptr)))
        self._n_weights = len(by_row.indices)

    def _pruned(self, by_row: Rows) -> Rows:
        k = self._row_top_k
        return by_row if k is None else self._algebra.keep_largest(by_row, k)
