"""Finished columns of W, and the store that gathers them."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.rearrange import join_rows, transpose
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows

# A weight is 8 bytes, and is held twice while W is put together.
BYTES_PER_WEIGHT = 16


class SolvedColumns(NamedTuple):
    """Pruned, and in the caller's numbering of the items."""

    columns: Indices
    weights: Rows
    converged: NDArray[np.bool_]
    n_updates: Offsets
    max_step: Floats


# Closing one stops the work that is still to come.
Results = Generator[SolvedColumns, None, None]


class ColumnStore:
    def __init__(self, n_items: int, budget: int) -> None:
        self.done = np.zeros(n_items, np.bool_)
        self.converged = np.zeros(n_items, np.bool_)
        self.n_updates = np.zeros(n_items, np.int64)
        self.max_step = np.zeros(n_items, np.float32)
        self._parts: list[tuple[Indices, Rows]] = []
        self._n_weights = 0
        self._budget = budget

    def add(self, solved: SolvedColumns) -> None:
        self.done[solved.columns] = True
        self.converged[solved.columns] = solved.converged
        self.n_updates[solved.columns] = solved.n_updates
        self.max_step[solved.columns] = solved.max_step
        self._parts.append((solved.columns, solved.weights))
        self._n_weights += len(solved.weights.indices)
        if (needed := BYTES_PER_WEIGHT * self._n_weights) > self._budget:
            what = f"Keeping the weights of {self.done.sum():,} of {len(self.done):,} columns"
            remedy = "Set top_k (100 is usual) or lower it, raise lambda_l1, or allow more memory."
            require_memory(needed, what, remedy, self._budget)

    def take_weights(self, n_threads: int) -> sp.csr_array:
        """W, once every column is in. The store gives up its copy."""
        n_items = len(self.done)
        by_column = join_rows(self._parts, n_items, n_threads)
        return transpose(by_column, n_items, n_threads).to_csr(n_items)
