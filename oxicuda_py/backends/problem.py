"""The interaction matrix X as the solvers read it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.checks import PENALTY_RANGE
from oxicuda_py.errors import InvalidData, InvalidLambda
from oxicuda_py.host.jit import entry_point
from oxicuda_py.sparse.access import index_at, row_length, span
from oxicuda_py.sparse.rows import Doubles, Floats, Offsets, Rows

# Leaves room below float32's 3e38 for sums of Gram entries times weights.
LARGEST_GRAM_ENTRY = 1e30


class Problem(NamedTuple):
    """X by rows and by columns, both with ascending indices and no stored zeros.

    A user who counts c times has values multiplied by √c, so that G = XᵀCX.
    """

    by_user: Rows
    by_item: Rows
    norms: Doubles  # the diagonal of G = XᵀX
    reach: Offsets  # per item, the entries of all its users: the work of one row of G
    candidate_bounds: Offsets  # per column, the most weights that it can have
    ridge_scales: Doubles  # per item, what λ₂ is multiplied by for the weights in its row of W
    binary: bool  # every stored value is 1
    flat: bool  # it was so before the users were weighted, so a user's values are all alike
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
        return cls(
            by_user, by_item, norms, reach, bounds, np.ones(len(norms)), binary, binary, nonnegative
        )

    def normalized(self, beta: float, gamma: float) -> "Problem":
        """With users weighted as entries^−β, and λ₂ growing with an item's entries^γ."""
        problem = self
        if beta and self.n_entries:
            entries = self.by_user.lengths
            weights = np.maximum(entries, 1) ** -beta
            roots = np.sqrt(weights * (self.n_entries / (weights * entries).sum())).astype(
                np.float32
            )
            with np.errstate(over="ignore"):
                by_user = self.by_user._replace(values=self.by_user.values * roots.repeat(entries))
                by_item = self.by_item._replace(
                    values=self.by_item.values * roots[self.by_item.indices]
                )
            problem = Problem.of_rows(by_user, by_item)._replace(flat=self.binary)
        if gamma and self.n_entries:
            logs = np.log(np.maximum(self.by_item.lengths, 1))
            typical = (logs * self.by_item.lengths).sum() / self.n_entries
            problem = problem._replace(ridge_scales=np.exp(gamma * (logs - typical)))
        return problem

    def require_penalty_in_range(self, lambda_l2: float) -> None:
        smallest, largest = lambda_l2 * self.ridge_scales.min(), lambda_l2 * self.ridge_scales.max()
        if not PENALTY_RANGE[0] <= smallest <= largest <= PENALTY_RANGE[1]:
            raise InvalidLambda(
                f"With item_normalization, lambda_l2={lambda_l2:g} gives penalties from "
                f"{smallest:.1g} to {largest:.1g}, which float32 cannot hold. Choose a milder one."
            )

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
