"""The self-check: a GPU is used only after every path of every kernel has been right on it.

Shrunken limits send its small data down the paths of large data. A wrong answer raises
ArithmeticError.
"""

from functools import cache

import numpy as np

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.installation import explained_by, self_check_remedy
from oxicuda_py.backends.cuda.selfcheck.rows import check_rows
from oxicuda_py.backends.cuda.selfcheck.sample import N_USERS, ratings, with_limits
from oxicuda_py.backends.cuda.selfcheck.solvers import check_solvers
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.sparse.rows import Rows


@cache
def check_kernels(gpu: Gpu) -> None:
    """A pass is remembered. A failure is not, as its cause may be a GPU that is full for now."""
    with explained_by(self_check_remedy):
        for check in (check_rows, check_gram, check_solvers, check_ranking):
            check(CudaBackend(gpu, 1))


def check_gram(backend: CudaBackend) -> None:
    """By SYRK in two chunks of users, and by the sparse product in several tiles."""
    rated = ratings()[:, :70]
    in_parts = {"chunk_bytes": 4 * 70 * (N_USERS // 2 + 1), "gram_tile_bytes": 4 * 69}
    for matrix in (rated, rated.sign()):
        for cost in (np.inf, 0):
            forced = with_limits(backend, sparse_product_cost=cost, **in_parts)
            with backend.gpu.active():
                gram = forced.gram(Problem.of(matrix)).get()
            if not np.array_equal(gram, (matrix.T @ matrix).toarray()):
                raise ArithmeticError("the Gram matrix differs from the reference")


def check_ranking(backend: CudaBackend) -> None:
    weights = ratings()[:, :N_USERS]
    weights.data -= 1.5
    chosen = weights[-3:]
    chosen.data[: chosen.indptr[1]] = 0  # a user with no history
    chosen.eliminate_zeros()
    histories, pool = Rows.of(chosen), np.arange(0, N_USERS, 3, dtype=np.int32)
    # The shortlist, a shortlist that overflows, and more than there are to choose from.
    requests = [(backend, None, 5), (with_limits(backend, shortlist=2), pool, 5)]
    requests.append((with_limits(backend, small_k=4), None, N_USERS))
    for form in (weights, weights.toarray()):
        for forced, eligible, k in requests:
            expected = ReferenceBackend(1).ranker(form).top_k(histories, histories, eligible, k)
            ranked = forced.ranker(form).top_k(histories, histories, eligible, k)
            if not all(map(np.array_equal, ranked, expected)):
                raise ArithmeticError("the ranking differs from the reference")
