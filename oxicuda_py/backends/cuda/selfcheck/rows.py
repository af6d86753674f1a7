"""Each operation on sparse rows, as a fit strings them together."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.selfcheck.sample import ratings
from oxicuda_py.backends.problem import Problem
from oxicuda_py.sparse.rows import Rows

_N_ITEMS, _N_HEAD, _N_KEPT = 70, 40, 9


def check_rows(backend: CudaBackend) -> None:
    algebra, matrix = backend.row_algebra, ratings()[:12, :_N_ITEMS]
    x, n_users = matrix.toarray(), matrix.shape[0]

    def require(what: str, found: Array | Rows, expected: np.ndarray) -> None:
        if isinstance(found, Rows):
            rows, wanted = algebra.download(found), Rows.of(sp.csr_array(expected))
            is_right = all(
                np.array_equal(getattr(rows, at), getattr(wanted, at)) for at in Rows._fields
            )
        else:
            is_right = np.array_equal(algebra.to_host(found), expected)
        if not is_right:
            raise ArithmeticError(f"{what} of sparse rows differs from the reference")

    with algebra.active():
        rows = algebra.upload_interactions(matrix)
        require("the count", algebra.count(rows.indices, _N_ITEMS), (x > 0).sum(axis=0))
        problem = Problem.of_rows(rows, algebra.transpose(rows, _N_ITEMS), algebra)
        require("the transpose", problem.by_item, x.T)
        require("the reach", problem.reach, (x > 0).sum(axis=1) @ (x > 0))
        require("the norm", problem.norms, norms := (x**2).sum(axis=0))
        require("the weighted norm", algebra.weighted_squares(rows, problem.norms), x**2 @ norms)
        require("the maximum", algebra.largest_values(rows), x.max(axis=1))

        by_row, by_column = (np.linspace(1, 2, size, dtype=np.float32) for size in x.shape)
        scaled = algebra.scaled(rows, algebra.to_device(by_row), algebra.to_device(by_column))
        require("the scaling", scaled, x * by_row[:, np.newaxis] * by_column)

        halves = [algebra.numbers(np.arange(first, n_users, 2, dtype=np.int32)) for first in (1, 0)]
        parts = [(half, algebra.take(rows, half)) for half in halves]
        require("the join", algebra.join(parts, n_users), x)

        pruned = x.copy()
        np.put_along_axis(pruned, np.argsort(-x, kind="stable")[:, _N_KEPT:], 0, axis=1)
        require("the pruning", algebra.keep_largest(rows, _N_KEPT), pruned)

        among_head, with_tail = algebra.head_rows(problem, _N_HEAD)
        gram = x.T @ x[:, :_N_HEAD]
        require("the product", among_head, gram[:_N_HEAD])
        gram[:_N_HEAD] = 0
        require("the product", with_tail, gram)
