"""X with its items renumbered by falling popularity, on the host or on a device.

That puts the rows of G that are read most next to each other, makes the best-sellers a prefix, and
hands out the heaviest columns first.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.row_algebra import ON_HOST, HostRows, RowAlgebra, is_on_host
from oxicuda_py.host.memory import memory_budget, require_memory
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.parameters import SlimParameters, memory_bytes
from oxicuda_py.sparse.rows import Indices, Offsets, Rows


class Numbering(NamedTuple):
    original: Array  # by rank, the item's column in the caller's matrix
    rank: Array  # the inverse

    @classmethod
    def of(cls, original: Array, algebra: RowAlgebra) -> "Numbering":
        rank = algebra.xp.empty_like(original)
        rank[original] = algebra.xp.arange(len(original), dtype=np.int32)
        return cls(original, rank)


@dataclass(frozen=True)
class Arrangement:
    problem: Problem
    algebra: RowAlgebra  # of the place where the problem is
    numbering: Numbering  # there
    original: Indices  # and on the host
    rank: Indices
    nbytes: int  # there; on the host, with the other arrays that a fit keeps for each user and item

    @classmethod
    def of(cls, matrix: sp.csr_array, n_threads: int | None) -> "Arrangement":
        """On the host."""
        n_users, n_items = matrix.shape
        nbytes = 16 * matrix.nnz + 32 * n_users + 104 * n_items
        remedy = "Free some memory, or drop rare items and very heavy users."
        require_memory(nbytes, "Arranging the interactions", remedy)
        algebra = HostRows(n_threads or default_thread_count())
        arranged = cls.of_rows(Rows.of(matrix), n_items, algebra)
        if (problem := arranged.problem).binary:  # one array of ones serves both ways
            by_user = problem.by_user._replace(values=problem.by_item.values)
            problem, nbytes = problem._replace(by_user=by_user), nbytes - 4 * matrix.nnz
        return replace(arranged, problem=problem, nbytes=nbytes)

    @classmethod
    def on(
        cls, backend: Backend, matrix: sp.csr_array, parameters: SlimParameters
    ) -> "Arrangement":
        """Where the backend works. The host does it for a device that has no room to sort X."""
        if not is_arranged_on_device(backend, matrix.shape, matrix.nnz, parameters):
            return cls.of(matrix, parameters.n_threads)
        algebra = backend.row_algebra
        with algebra.active():
            return cls.of_rows(algebra.upload_interactions(matrix), matrix.shape[1], algebra)

    @classmethod
    def of_rows(cls, rows: Rows, n_items: int, algebra: RowAlgebra) -> "Arrangement":
        n_users, counts = rows.n_rows, algebra.count(rows.indices, n_items)
        original = algebra.xp.argsort(-counts, kind="stable").astype(np.int32)
        numbering = Numbering.of(original, algebra)
        by_item = algebra.transpose(rows, n_items, numbering.rank)
        del rows, counts
        problem = Problem.of_rows(algebra.transpose(by_item, n_users), by_item, algebra)
        here = numbering if algebra.on_host else Numbering.of(algebra.to_host(original), ON_HOST)
        return cls(problem, algebra, numbering, *here, problem.device_bytes + 8 * n_items)

    def normalized(self, beta: float, gamma: float) -> "Arrangement":
        more_bytes = 8 * self.problem.n_entries if beta else 0
        if self.algebra.on_host:
            require_memory(2 * more_bytes, "Weighting the users", "Free some memory.")
        with self.algebra.active():
            problem = self.problem.normalized(beta, gamma, self.algebra)
        return replace(self, problem=problem, nbytes=self.nbytes + more_bytes)

    def with_linear_term(self, term: Rows | None, n_threads: int) -> "Arrangement":
        """From a term on the host, in the caller's numbering."""
        if term is None:
            return self
        remedy = "Free some memory, or drop rare items and very heavy users."
        require_memory(2 * term.nbytes, "Arranging the pairs of items", remedy)
        host, n_items = HostRows(n_threads), self.problem.n_items
        term = host.transpose(host.transpose(term, n_items, self.rank), n_items, self.rank)
        with self.algebra.active():
            problem = self.problem.with_linear_term(term, self.algebra)
        return replace(self, problem=problem, nbytes=self.nbytes + term.nbytes)

    def moved_to(self, algebra: RowAlgebra) -> "Arrangement":
        """From the host, unless it is there already."""
        if self.algebra.on_host == algebra.on_host:
            return replace(self, algebra=algebra)
        with algebra.active():
            problem = self.problem.moved_to(algebra)
            numbering = Numbering.of(algebra.to_device(self.original), algebra)
        return replace(self, problem=problem, algebra=algebra, numbering=numbering)

    def popularity(self) -> Offsets:
        """In the caller's numbering."""
        with self.algebra.active():
            return self.problem.popularity(self.algebra)[self.rank]

    def originals(self, columns: Indices) -> Array:
        """For columns given by rank on the host, the caller's numbers where the problem is."""
        return self.numbering.original[self.algebra.numbers(columns)]

    def ranked_rows(self, by_column: Rows | None, columns: Indices) -> Rows | None:
        """Pick columns, given by rank, out of a matrix in the caller's numbering."""
        if by_column is None:
            return None
        algebra = self.algebra
        with algebra.active():
            if is_on_host(by_column.indptr):
                rows = algebra.upload(ON_HOST.take(by_column, self.original[columns]))
            else:
                rows = algebra.take(by_column, self.originals(columns))
            algebra.renumber(rows, self.numbering.rank)
        return rows


def sorting_bytes(shape: tuple[int, int], n_entries: int) -> int:
    """The most that a device holds while it arranges X. A sort takes 24 bytes an entry."""
    return 44 * n_entries + 48 * (shape[0] + shape[1] + 2)


def is_arranged_on_device(
    backend: Backend, shape: tuple[int, int], n_entries: int, parameters: SlimParameters
) -> bool:
    # The search for neighbors reads X on the host.
    if backend.on_host or parameters.max_neighbors is not None:
        return False
    budget = memory_budget(backend.free_memory(), memory_bytes(parameters))
    return sorting_bytes(shape, n_entries) <= budget
