"""X with its items renumbered by falling popularity, on the host or on a device.

That puts the rows of G that are read most next to each other, makes the best-sellers a prefix, and
hands out the heaviest columns first.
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

    @classmethod
    def on(
        cls, backend: Backend, matrix: sp.csr_array, parameters: SlimParameters
    ) -> "Arrangement":
        """Where the backend works, or on the host if a device has no room to sort X."""
        # The search for `max_neighbors` reads X on the host.
        has_room = parameters.max_neighbors is None and can_sort(backend, matrix, parameters)
        return cls.of(matrix, backend.row_algebra if has_room else HostRows(backend.n_threads))

    @classmethod
    def of(cls, matrix: sp.csr_array, algebra: RowAlgebra) -> "Arrangement":
        n_users, n_items = matrix.shape
        with algebra.active():
            needed = 16 * matrix.nnz + 32 * n_users + 48 * n_items
            algebra.require_memory(needed, "Arranging the interactions")
            return cls.of_rows(algebra.upload_interactions(matrix), n_items, algebra)

    @classmethod
    def of_rows(cls, rows: Rows, n_items: int, algebra: RowAlgebra) -> "Arrangement":
        xp, n_users = algebra.xp, rows.n_rows
        original = xp.argsort(-algebra.count(rows.indices, n_items), kind="stable").astype(np.int32)
        by_item = algebra.transpose(rows, n_items, _inverse(original, algebra))
        del rows
        problem = Problem.of_rows(algebra.transpose(by_item, n_users), by_item, algebra)
        nbytes = problem.by_user.nbytes + by_item.nbytes
        nbytes += BYTES_PER_ITEM * n_items + BYTES_PER_USER * n_users
        if problem.binary:  # one array of ones serves both ways
            problem = problem._replace(by_user=problem.by_user._replace(values=by_item.values))
            nbytes -= by_item.values.nbytes
        original = algebra.to_host(original)
        return cls(problem, algebra, original, _inverse(original, HostRows()), nbytes)

    def normalized(self, beta: float, gamma: float) -> "Arrangement":
        more_bytes = 8 * self.problem.n_entries if beta else 0
        with self.algebra.active():
            self.algebra.require_memory(more_bytes, "Weighting the users")
            problem = self.problem.normalized(beta, gamma, self.algebra)
        return replace(self, problem=problem, nbytes=self.nbytes + more_bytes)

    def with_linear_term(self, term: Rows | None, n_threads: int) -> "Arrangement":
        """From a term on the host, in the caller's numbering."""
        if term is None:
            return self
        host, n_items = HostRows(n_threads), self.problem.n_items
        host.require_memory(2 * term.nbytes, "Arranging the pairs of items")
        term = host.transpose(host.transpose(term, n_items, self.rank), n_items, self.rank)
        with self.algebra.active():
            problem = self.problem.with_linear_term(term, self.algebra)
        return replace(self, problem=problem, nbytes=self.nbytes + term.nbytes)

    def popularity(self) -> Offsets:
        """In the caller's numbering."""
        with self.algebra.active():
            return self.problem.popularity(self.algebra)[self.rank]


def can_sort(backend: Backend, matrix: sp.csr_array, parameters: SlimParameters) -> bool:
    budget = memory_budget(backend.free_memory(), memory_bytes(parameters))
    return sorting_bytes(matrix.shape, matrix.nnz) <= budget


def sorting_bytes(shape: tuple[int, int], n_entries: int) -> int:
    """The most that a device holds while it arranges X. A sort takes 24 bytes an entry."""
    return 44 * n_entries + 48 * (shape[0] + shape[1] + 2)


def _inverse(permutation: Indices, algebra: RowAlgebra) -> Indices:
    inverse = algebra.xp.empty_like(permutation)
    inverse[permutation] = algebra.xp.arange(len(permutation), dtype=np.int32)
    return inverse
