"""X with its items renumbered by falling popularity.

That puts the rows of G that are read most next to each other, makes the best-sellers a prefix, and
hands out the heaviest columns first.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.memory import require_memory
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.sparse.rearrange import renumber, take_rows, transpose
from oxicuda_py.sparse.rows import Indices, Rows


@dataclass(frozen=True)
class Arrangement:
    problem: Problem
    original: Indices  # by rank, the item's column in the caller's matrix
    rank: Indices  # the inverse
    nbytes: int  # with the other arrays that a fit keeps for each user and item

    @classmethod
    def of(cls, matrix: sp.csr_array, n_threads: int | None) -> "Arrangement":
        n_users, n_items = matrix.shape
        n_threads = n_threads or default_thread_count()
        nbytes = 16 * matrix.nnz + 32 * n_users + 104 * n_items
        remedy = "Free some memory, or drop rare items and very heavy users."
        require_memory(nbytes, "Arranging the interactions", remedy)
        rows = Rows.of(matrix)
        original = np.argsort(-np.bincount(rows.indices, minlength=n_items), kind="stable").astype(
            np.int32
        )
        rank = np.empty_like(original)
        rank[original] = np.arange(n_items)
        by_item = transpose(rows, n_items, n_threads, rank)
        by_user = transpose(by_item, n_users, n_threads)
        return cls(Problem.of_rows(by_user, by_item), original, rank, nbytes)

    def normalized(self, beta: float, gamma: float) -> "Arrangement":
        more_bytes = 8 * self.problem.n_entries if beta else 0
        require_memory(2 * more_bytes, "Weighting the users", "Free some memory.")
        problem = self.problem.normalized(beta, gamma)
        return replace(self, problem=problem, nbytes=self.nbytes + more_bytes)

    def ranked_rows(self, by_column: Rows | None, columns: Indices) -> Rows | None:
        """Pick columns, given by rank, out of a matrix in the caller's numbering."""
        if by_column is None:
            return None
        rows = take_rows(by_column, self.original[columns])
        renumber(rows, self.rank)
        return rows
