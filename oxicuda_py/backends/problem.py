"""The interaction matrix X as the solvers read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from oxicuda_py.errors import InvalidData
from oxicuda_py.host.rows import Doubles, Floats, Offsets, Rows

# Leaves room below float32's 3e38 for sums of Gram entries times weights.
LARGEST_GRAM_ENTRY = 1e30


@dataclass(frozen=True)
class Problem:
    """X by rows and by columns, both with ascending indices and no stored zeros."""

    by_user: Rows
    by_item: Rows
    norms: Doubles  # the diagonal of G = XᵀX
    reach: Offsets  # per item, the entries of all its users: the work of one row of G
    binary: bool  # every stored value is 1
    nonnegative: bool  # so an item can weigh on another only where G exceeds λ₁

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Problem":
        """From a checked float32 matrix in canonical form."""
        return cls.of_rows(Rows.of(matrix), Rows.of(matrix.T.tocsr()))

    @classmethod
    def of_rows(cls, by_user: Rows, by_item: Rows) -> "Problem":
        smallest, largest = by_item.values.min(initial=1), by_item.values.max(initial=1)
        binary = bool(smallest == largest == 1)
        if binary:
            norms = by_item.lengths.astype(np.float64)
        else:
            norms = _row_sums(by_item, np.square(by_item.values, dtype=np.float64))
        if norms.max() > LARGEST_GRAM_ENTRY:
            raise InvalidData(
                f"Values as large as {max(largest, -smallest):.3g} overflow the float32 Gram "
                "matrix. Scale them down, take their logarithm, or read the data as binary."
            )
        reach = _row_sums(by_item, by_user.lengths[by_item.indices])
        return cls(by_user, by_item, norms, reach, binary, bool(smallest >= 0))

    @property
    def n_users(self) -> int:
        return self.by_user.n_rows

    @property
    def n_items(self) -> int:
        return self.by_item.n_rows

    @property
    def n_entries(self) -> int:
        return len(self.by_user.indices)

    @cached_property
    def candidate_bounds(self) -> Offsets:
        """Per column, the most weights that it can have."""
        if not self.nonnegative:
            return np.full(self.n_items, self.n_items - 1, np.int64)
        return np.minimum(self.reach - self.by_item.lengths, self.n_items - 1)


@dataclass(frozen=True)
class HeadRows:
    """G[:, :n_head], which spares the residual solver the long user lists of the best-sellers.

    The head is the first `n_head` items, and the tail is the rest.
    """

    among_head: Floats  # dense, n_head × n_head
    with_tail: Rows  # a row per item, empty for head items; head indices ascend

    @classmethod
    def of(cls, problem: Problem, n_head: int) -> "HeadRows":
        if n_head == 0:
            return cls(np.zeros((0, 0), np.float32), Rows.empty(problem.n_items))
        precision = np.float32 if problem.binary else np.float64
        by_item = problem.by_item.to_csr(problem.n_users).astype(precision)
        head = by_item[:n_head]
        product = (head @ by_item.T.tocsr()).T.tocsr().astype(np.float32)
        rows = Rows.of(product)
        first = rows.indptr[n_head]
        with_tail = Rows(
            np.maximum(rows.indptr - first, 0), rows.indices[first:], rows.values[first:]
        )
        return cls(product[:n_head].toarray(), with_tail)


def _row_sums(rows: Rows, entries: np.ndarray) -> np.ndarray:
    sums = np.zeros(rows.n_rows, entries.dtype)
    filled = rows.lengths > 0
    sums[filled] = np.add.reduceat(entries, rows.indptr[:-1][filled])
    return sums
