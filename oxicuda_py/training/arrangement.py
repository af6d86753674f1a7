"""X with its items renumbered by falling popularity, on the host or on a device.

That puts the rows of G that are read most next to each other, makes the best-sellers a prefix, and
hands out the heaviest columns first. Items of equal popularity keep the caller's order, unless they
are ordered `by_users`, which makes their numbers independent of their names.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import HostRows, RowAlgebra
from oxicuda_py.host.memory import memory_budget
from oxicuda_py.parameters import SlimParameters, memory_bytes
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

# Beside X: an item's numbers, its norm, its penalty and its bound, and a user's length and weight.
BYTES_PER_ITEM, BYTES_PER_USER = 28, 24


@dataclass(frozen=True)
class Arrangement:
    problem: Problem
    algebra: RowAlgebra  # of the place where the problem is
    original: Indices  # on the host: by rank, the item's column in the caller's matrix
    rank: Indices  # the inverse
    nbytes: int  # where the problem is
    term_is_gram: bool = True  # whether the entries of the linear term are those of G

    @classmethod
    def on(
        cls, backend: Backend, matrix: sp.csr_array, parameters: SlimParameters
    ) -> "Arrangement":
        """Where the backend works, or on the host if a device has no room to sort X."""
        has_room = can_sort(backend, matrix.shape, matrix.nnz, parameters)
        # The search for `max_neighbors` reads X on the host.
        stays = not has_room or parameters.max_neighbors is not None
        algebra = HostRows(backend.n_threads) if stays else backend.row_algebra
        return cls.of(matrix, algebra, by_users=parameters.row_neighbors is not None)

    @classmethod
    def of(cls, matrix: sp.csr_array, algebra: RowAlgebra, by_users: bool = False) -> "Arrangement":
        n_users, n_items = matrix.shape
        with algebra.active():
            needed = 16 * matrix.nnz + 32 * n_users + 48 * n_items
            algebra.require_memory(needed, "Arranging the interactions")
            return cls.of_rows(algebra.upload_interactions(matrix), n_items, algebra, by_users)

    @classmethod
    def of_rows(
        cls, rows: Rows, n_items: int, algebra: RowAlgebra, by_users: bool = False
    ) -> "Arrangement":
        n_users, original = rows.n_rows, _order_of_items(rows, n_items, algebra, by_users)
        by_item = algebra.transpose(rows, n_items, _inverse(original, algebra))
        # On the host the caller keeps its values anyway. A device frees them before the next sort.
        values = rows.values if isinstance(algebra, HostRows) else by_item.values
        del rows
        problem = Problem.of_rows(algebra.transpose(by_item, n_users), by_item, algebra)
        nbytes = problem.by_user.nbytes + by_item.nbytes
        nbytes += BYTES_PER_ITEM * n_items + BYTES_PER_USER * n_users
        if problem.binary:  # One array of ones serves both ways.
            by_user, by_item = (rows._replace(values=values) for rows in (problem.by_user, by_item))
            problem = problem._replace(by_user=by_user, by_item=by_item)
            nbytes -= by_item.values.nbytes
        original = algebra.to_host(original)
        return cls(problem, algebra, original, _inverse(original, HostRows()), nbytes)

    def normalized(self, beta: float, gamma: float) -> "Arrangement":
        more_bytes = 8 * self.problem.n_entries if beta else 0
        with self.algebra.active():
            self.algebra.require_memory(more_bytes, "Weighting the users")
            problem = self.problem.normalized(beta, gamma, self.algebra)
        return replace(self, problem=problem, nbytes=self.nbytes + more_bytes)

    def with_term(self, term: Rows, is_gram: bool) -> "Arrangement":
        """From a linear term by rank, which is on the host or where the problem is."""
        with self.algebra.active():
            problem = self.problem.with_linear_term(term, self.algebra)
        return replace(
            self, problem=problem, nbytes=self.nbytes + term.nbytes, term_is_gram=is_gram
        )

    def is_on(self, backend: Backend) -> bool:
        return self.algebra.xp is backend.row_algebra.xp

    def popularity(self) -> Offsets:
        """In the caller's numbering."""
        with self.algebra.active():
            return self.problem.popularity(self.algebra)[self.rank]


def budget_on(
    backend: Backend, parameters: SlimParameters, arrangement: Arrangement | None = None
) -> tuple[int, int]:
    """The bytes of the backend's memory that a fit holds, and those that it may use in all."""
    held = arrangement.nbytes if arrangement and arrangement.is_on(backend) else 0
    return held, memory_budget(backend.free_memory(), memory_bytes(parameters), held)


def can_sort(
    backend: Backend, shape: tuple[int, int], n_entries: int, parameters: SlimParameters
) -> bool:
    return sorting_bytes(shape, n_entries) <= budget_on(backend, parameters)[1]


def sorting_bytes(shape: tuple[int, int], n_entries: int) -> int:
    """The most that a device holds while it arranges X. A sort takes 24 bytes an entry."""
    return 44 * n_entries + 48 * (shape[0] + shape[1] + 2)


def _order_of_items(rows: Rows, n_items: int, algebra: RowAlgebra, by_users: bool) -> Indices:
    if by_users:  # The sum of their users' numbers tells nearly all items apart but true twins.
        by_item = algebra.transpose(rows, n_items)
        sums = algebra.sums_at_indices(by_item, algebra.xp.arange(rows.n_rows, dtype=np.int32))
        keys = sums.astype(np.int64) % 2**31 - by_item.lengths * 2**31
    else:
        keys = -algebra.count(rows.indices, n_items)
    return algebra.xp.argsort(keys, kind="stable").astype(np.int32)


def _inverse(permutation: Indices, algebra: RowAlgebra) -> Indices:
    inverse = algebra.xp.empty_like(permutation)
    inverse[permutation] = algebra.xp.arange(len(permutation), dtype=np.int32)
    return inverse
