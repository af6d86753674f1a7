"""The interaction matrix X as the solvers read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from oxicuda_py.errors import InvalidData
from oxicuda_py.host.cooccurrence import GramRow, drain_gram_row, fill_gram_row
from oxicuda_py.host.jit import entry_point, index_at, row_length, span
from oxicuda_py.host.rows import Doubles, Floats, Indices, Offsets, Rows
from oxicuda_py.host.sparse import join_rows, transpose
from oxicuda_py.host.threads import ScratchPool, even_ranges, run_all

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
        norms, reach = _norms_and_reach(by_user, by_item)
        if norms.max() > LARGEST_GRAM_ENTRY:
            raise InvalidData(
                f"Values as large as {max(largest, -smallest):.3g} overflow the float32 Gram "
                "matrix. Scale them down, take their logarithm, or read the data as binary."
            )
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

    @staticmethod
    def peak_bytes(n_head: int, head_entries: int) -> int:
        """Host memory while they are built, given a bound on the entries of `with_tail`."""
        return 4 * n_head**2 + 16 * head_entries

    @classmethod
    def of(cls, problem: Problem, n_head: int, n_threads: int = 1) -> "HeadRows":
        n_items = problem.n_items
        among_head = np.zeros((n_head, n_head), np.float32)
        if n_head == 0:
            return cls(among_head, Rows.empty(n_items))
        scratch = ScratchPool(lambda: GramRow.allocate(n_items))
        parts = []

        def compute(bounds: tuple[int, int]) -> None:
            heads = np.arange(*bounds, dtype=np.int32)
            room = int(np.minimum(problem.reach[heads], n_items).sum())
            rows = Rows.with_room(len(heads), room)
            with scratch.borrow() as row:
                _fill_head_rows(problem.by_user, problem.by_item, heads, row, among_head, rows)
            parts.append((heads, rows.trimmed()))

        run_all(compute, even_ranges(problem.reach[:n_head], 16 * n_threads), n_threads)
        return cls(among_head, transpose(join_rows(parts, n_head), n_items, n_threads))


@entry_point
def _fill_head_rows(
    by_user: Rows, by_item: Rows, heads: Indices, row: GramRow, among_head: Floats, with_tail: Rows
) -> None:
    end = 0
    for k, head in enumerate(heads):
        count = drain_gram_row(row, fill_gram_row(by_user, by_item, head, row), -np.inf)
        for position in range(count):
            item, value = row.items[position], row.values[position]
            if item < len(among_head):
                among_head[head, item] = value
            else:
                with_tail.indices[end], with_tail.values[end] = item, value
                end += 1
        with_tail.indptr[k + 1] = end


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
