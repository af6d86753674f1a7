"""X with its items renumbered by falling popularity.

That puts the rows of G that are read most next to each other, makes the best-sellers a prefix, and
hands out the heaviest columns first.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.memory import require_memory
from oxicuda_py.sparse.rearrange import renumber, take_rows, transpose
from oxicuda_py.sparse.rows import Indices, Rows


@dataclass(frozen=True)
class Arrangement:
    problem: Problem
    original: Indices  # by rank, the item's column in the caller's matrix
    rank: Indices  # the inverse
    nbytes: int  # with the other arrays that a fit keeps for each user and item

    @classmethod
    def of(cls, matrix: sp.csr_array, n_threads: int) -> "Arrangement":
        n_users, n_items = matrix.shape
        nbytes = 16 * matrix.nnz + 32 * n_users + 96 * n_items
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

    def ranked_rows(self, by_column: Rows | None, columns: Indices) -> Rows | None:
        """Pick columns, given by rank, out of a matrix in the caller's numbering."""
        if by_column is None:
            return None
        rows = take_rows(by_column, self.original[columns])
        renumber(rows, self.rank)
        return rows
