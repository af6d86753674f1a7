"""The interaction matrix X as the solvers read it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.errors import InvalidData
from oxicuda_py.host.jit import entry_point
from oxicuda_py.sparse.access import index_at, row_length, span
from oxicuda_py.sparse.rows import Doubles, Floats, Offsets, Rows

# Leaves room below float32's 3e38 for sums of Gram entries times weights.
LARGEST_GRAM_ENTRY = 1e30


class Problem(NamedTuple):
    """X by rows and by columns, both with ascending indices and no stored zeros."""

    by_user: Rows
    by_item: Rows
    norms: Doubles  # the diagonal of G = XᵀX
    reach: Offsets  # per item, the entries of all its users: the work of one row of G
    candidate_bounds: Offsets  # per column, the most weights that it can have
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
        norms, reach = _norms_and_reach(by_user, by_item)
        if norms.max() > LARGEST_GRAM_ENTRY:
            raise InvalidData(
                f"Values as large as {max(largest, -smallest):.3g} overflow the float32 Gram "
                "matrix. Scale them down, take their logarithm, or read the data as binary."
            )
        nonnegative, others = bool(smallest >= 0), np.full(len(norms), len(norms) - 1, np.int64)
        bounds = np.minimum(reach - by_item.lengths, others) if nonnegative else others
        return cls(by_user, by_item, norms, reach, bounds, binary, nonnegative)

    @property
    def n_users(self) -> int:
        return self.by_user.n_rows

    @property
    def n_items(self) -> int:
        return self.by_item.n_rows

    @property
    def n_entries(self) -> int:
        return len(self.by_user.indices)


class HeadRows(NamedTuple):
    """G[:, :n_head], which spares the residual solver the long user lists of the best-sellers.

    The head is the first `n_head` items, and the tail is the rest.
    """

    among_head: Floats  # dense, n_head × n_head
    with_tail: Rows  # a row per item, empty for head items; head indices ascend


@entry_point
def _norms_and_reach(by_user: Rows, by_item: Rows) -> tuple[Doubles, Offsets]:
    n_items = len(by_item.indptr) - 1
    norms, reach = np.empty(n_items), np.empty(n_items, np.int64)
    for item in range(n_items):
        norm, entries = 0.0, 0
        for entry in span(by_item, item):
            norm += np.float64(by_item.values[entry]) ** 2
            entries += row_length(by_user, index_at(by_item.indices, entry))
        norms[item], reach[item] = norm, entries
    return norms, reach
