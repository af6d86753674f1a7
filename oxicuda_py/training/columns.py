"""Finished columns of W, and the store that gathers them."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.pruning import keep_largest
from oxicuda_py.sparse.rearrange import join_rows, transpose
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows

# A weight is 8 bytes, and is held twice while W is put together.
BYTES_PER_WEIGHT = 16
FEWEST_WEIGHTS_PRUNED = 1 << 18


class SolvedColumns(NamedTuple):
    """Pruned, and in the caller's numbering of the items."""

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
    def __init__(self, n_items: int, budget: int, row_top_k: int | None, n_threads: int) -> None:
        self.done = np.zeros(n_items, np.bool_)
        self.converged = np.zeros(n_items, np.bool_)
        self.n_updates = np.zeros(n_items, np.int64)
        self.max_step = np.zeros(n_items, np.float32)
        self._parts: list[tuple[Indices, Rows]] = []
        self._n_items, self._n_weights = n_items, 0
        self._budget, self._row_top_k, self._n_threads = budget, row_top_k, n_threads

    def add(self, solved: SolvedColumns) -> None:
        self.done[solved.columns] = True
        self.converged[solved.columns] = solved.converged
        self.n_updates[solved.columns] = solved.n_updates
        self.max_step[solved.columns] = solved.max_step
        self._parts.append((solved.columns, solved.weights))
        self._n_weights += len(solved.weights.indices)
        if self._row_top_k is not None:
            affordable = self._budget // BYTES_PER_WEIGHT
            if self._n_weights > min(most_weights_held(self._n_items, self._row_top_k), affordable):
                self._prune_rows()
        if (needed := BYTES_PER_WEIGHT * self._n_weights) > self._budget:
            what = f"Keeping the weights of {self.done.sum():,} of {self._n_items:,} columns"
            remedy = (
                "Set row_top_k (100 is usual) or lower it, raise lambda_l1, or allow more memory."
            )
            require_memory(needed, what, remedy, self._budget)

    def take_weights(self) -> tuple[sp.csr_array, Rows]:
        """W, and its columns before any row was last pruned. The store gives up its copy."""
        by_column = join_rows(self._parts, self._n_items, self._n_threads)
        return self._pruned(self._transposed(by_column)).to_csr(self._n_items), by_column

    def _prune_rows(self) -> None:
        """A weight that is outside its row's best now stays so, whatever columns are to come."""
        by_row = self._transposed(join_rows(self._parts, self._n_items, self._n_threads))
        by_row = self._pruned(by_row)
        done = np.flatnonzero(self.done).astype(np.int32)
        by_column = self._transposed(by_row)
        # The other columns are empty, so leaving them out moves no entry.
        indptr = np.append(by_column.indptr[done], by_column.indptr[-1])
        self._parts.append((done, by_column._replace(indptr=indptr)))
        self._n_weights = len(by_row.indices)

    def _pruned(self, by_row: Rows) -> Rows:
        return by_row if self._row_top_k is None else keep_largest(by_row, self._row_top_k)

    def _transposed(self, rows: Rows) -> Rows:
        return transpose(rows, self._n_items, self._n_threads)
