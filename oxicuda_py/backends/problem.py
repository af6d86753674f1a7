"""The interaction matrix X as the solvers read it."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.row_algebra import ON_HOST, RowAlgebra
from oxicuda_py.checks import PENALTY_RANGE
from oxicuda_py.errors import InvalidData, InvalidLambda, argument
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets, Rows

# Leaves room below float32's 3e38 for sums of Gram entries times weights.
LARGEST_GRAM_ENTRY = 1e30


class Problem(NamedTuple):
    """X by rows and by columns, both with ascending indices and no stored zeros.

    A user who counts c times has values multiplied by √c, so that G = XᵀCX. Column j of W minimises
    ½wᵀ(G + λ₂S)w − bᵀw + λ₁‖w‖₁ over w ≥ 0 with w[j] = 0, where S is `ridge_scales`. The linear
    term b is G's column j, or row j of `linear_term` if there is one. Such a row has ascending
    indices other than j, and finite values above 0. X is then nonnegative, so that only the
    entries of b above λ₁ can have a weight.

    X, `norms`, `ridge_scales`, `local_bounds` and `linear_term` may be on a device, where binary X
    has no values. The rest is what a fit is planned from, and is always on the host.
    """

    by_user: Rows
    by_item: Rows
    norms: Doubles  # the diagonal of G = XᵀX
    reach: Offsets  # per item, the entries of all its users: the work of one row of G
    candidate_bounds: Offsets  # per column, the most weights that it can have
    ridge_scales: Doubles  # per item, what λ₂ is multiplied by for the weights in its row of W
    binary: bool  # every stored value is 1
    flat: bool  # it was binary before the users were weighted, so each user has one value
    nonnegative: bool  # no value is below 0, so only entries of b above λ₁ can have a weight
    user_lengths: Indices  # the entries of each user
    item_lengths: Indices
    local_bounds: Indices  # `candidate_bounds`, where X is
    linear_term: Rows | None = None

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Problem":
        """From a checked float32 matrix in canonical form."""
        return cls.of_rows(Rows.of(matrix), Rows.of(matrix.T.tocsr()))

    @classmethod
    def of_rows(cls, by_user: Rows, by_item: Rows, algebra: RowAlgebra = ON_HOST) -> "Problem":
        lengths = [rows.lengths.astype(np.int32) for rows in (by_user, by_item)]
        reach = algebra.sums_at_indices(by_item, lengths[0])
        norms, binary, nonnegative = _measure(by_item, algebra)
        local_bounds = _bounds(reach - lengths[1], nonnegative, algebra.xp).astype(np.int32)
        user_lengths, item_lengths = map(algebra.to_host, lengths)
        reach = algebra.to_host(reach).astype(np.int64, copy=False)
        bounds = _bounds(reach - item_lengths, nonnegative, np)
        of_items = norms, reach, bounds, algebra.xp.ones(len(reach))
        flags = binary, binary, nonnegative
        return cls(by_user, by_item, *of_items, *flags, user_lengths, item_lengths, local_bounds)

    def normalized(self, beta: float, gamma: float, algebra: RowAlgebra = ON_HOST) -> "Problem":
        """With users weighted as entries^−β, and λ₂ growing with an item's entries^γ.

        The host computes both, so that they have the same bits anywhere.
        """
        problem, users, items = self, self.user_lengths, self.item_lengths
        if beta and self.n_entries:
            roots = algebra.to_device(np.sqrt(user_weights(users, beta)).astype(np.float32))
            ones = algebra.xp.ones(self.n_items, np.float32)
            by_user = algebra.scaled(self.by_user, roots, ones)
            by_item = algebra.scaled(self.by_item, ones, roots)
            norms, binary, _ = _measure(by_item, algebra)
            problem = self._replace(by_user=by_user, by_item=by_item, norms=norms, binary=binary)
        if gamma and self.n_entries:
            logs = np.log(_counts_up_to(items))
            typical = (logs[items] * items).sum() / self.n_entries
            scales = np.exp(gamma * (logs - typical))[items]
            problem = problem._replace(ridge_scales=algebra.to_device(scales))
        return problem

    def with_linear_term(self, term: Rows, algebra: RowAlgebra = ON_HOST) -> "Problem":
        """`algebra` is that of the place where X is, to which the term goes too."""
        term = algebra.upload(term)
        lengths = term.lengths.astype(np.int32)
        bounds = algebra.to_host(lengths).astype(np.int64)
        return self._replace(linear_term=term, candidate_bounds=bounds, local_bounds=lengths)

    def moved_to(self, algebra: RowAlgebra) -> "Problem":
        """To a device, with the bits that it would have had if it was made there."""
        if not self.on_host:
            return self
        by_user, by_item = map(algebra.upload_interactions, (self.by_user, self.by_item))
        return self._replace(
            by_user=by_user,
            by_item=by_item,
            norms=_measure(by_item, algebra)[0],
            local_bounds=algebra.to_device(self.local_bounds),
            ridge_scales=algebra.to_device(self.ridge_scales),
            linear_term=self.linear_term and algebra.upload(self.linear_term),
        )

    def popularity(self, algebra: RowAlgebra = ON_HOST) -> Offsets:
        """On the host, the number of users who gave each item a positive value."""
        if self.nonnegative:
            return self.item_lengths.astype(np.int64)
        liked = self.by_user.indices[algebra.xp.flatnonzero(self.by_user.values > 0)]
        return algebra.to_host(algebra.count(liked, self.n_items)).astype(np.int64, copy=False)

    def head_entry_bound(self, n_head: int, algebra: RowAlgebra = ON_HOST) -> int:
        """On the entries of `HeadRows.with_tail`: each user's head items × their tail items."""
        if not n_head:
            return 0
        in_head = (algebra.xp.arange(self.n_items) < n_head).astype(np.int32)
        n_heads = algebra.sums_at_indices(self.by_user, in_head)
        return int((n_heads * (self.by_user.lengths - n_heads)).sum())

    def require_penalty_in_range(self, lambda_l2: float) -> None:
        smallest = lambda_l2 * float(self.ridge_scales.min())
        largest = lambda_l2 * float(self.ridge_scales.max())
        if not PENALTY_RANGE[0] <= smallest <= largest <= PENALTY_RANGE[1]:
            raise InvalidLambda(
                f"With {argument('item_normalization')}, {argument('lambda_l2', lambda_l2)} gives "
                f"penalties from {smallest:.1g} to {largest:.1g}, which float32 cannot hold. "
                "Choose a milder one."
            )

    @property
    def on_host(self) -> bool:
        return isinstance(self.norms, np.ndarray)

    @property
    def device_bytes(self) -> int:
        """What it takes on a device."""
        of_entries = (8 if self.binary else 16) * self.n_entries
        of_term = self.linear_term.nbytes if self.linear_term else 0
        return of_entries + of_term + 8 * (self.n_users + 2) + 28 * self.n_items

    @property
    def gram_row_bounds(self) -> Offsets:
        """Per item, the most entries that its row of G can have beside the diagonal."""
        return np.minimum(self.reach - self.item_lengths, self.n_items - 1)

    @property
    def n_users(self) -> int:
        return self.by_user.n_rows

    @property
    def n_items(self) -> int:
        return self.by_item.n_rows

    @property
    def n_entries(self) -> int:
        return len(self.by_user.indices)


def user_weights(user_lengths: NDArray[np.integer], beta: float) -> Doubles:
    """Each user's c, from their number of entries: in proportion to entries^−β, and 1 per entry."""
    if not beta or not user_lengths.any():
        return np.ones(len(user_lengths))
    weights = (_counts_up_to(user_lengths) ** -beta)[user_lengths]
    return weights * (user_lengths.sum() / (weights * user_lengths).sum())


def _measure(by_item: Rows, algebra: RowAlgebra) -> tuple[Doubles, bool, bool]:
    """The norms, and whether the values are binary, and nonnegative."""
    values = by_item.values
    smallest, largest = (float(values.min()), float(values.max())) if len(values) else (1, 1)
    binary = smallest == largest == 1
    norms = by_item.lengths.astype(np.float64) if binary else algebra.squared_norms(by_item)
    if norms.max() > LARGEST_GRAM_ENTRY:
        raise InvalidData(
            f"Values as large as {max(largest, -smallest):.3g} overflow the float32 Gram "
            "matrix. Scale them down, take their logarithm, or read the data as binary."
        )
    return norms, binary, smallest >= 0


def _bounds(others_reached: Offsets, nonnegative: bool, xp: Any) -> Offsets:
    n_items = len(others_reached)
    every_other = xp.full(n_items, n_items - 1, np.int64)
    return xp.minimum(others_reached, every_other) if nonnegative else every_other


def _counts_up_to(lengths: NDArray[np.integer]) -> Offsets:
    """0, 1, 2, … to the largest, with 0 taken as 1."""
    return np.maximum(np.arange(int(lengths.max()) + 1), 1)
