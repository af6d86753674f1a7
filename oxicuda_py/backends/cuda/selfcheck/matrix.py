"""Each way of building G."""

import numpy as np

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.selfcheck.sample import N_USERS, Mismatch, ratings, with_limits
from oxicuda_py.backends.problem import Problem

_N_ITEMS = 70


def check_gram(backend: CudaBackend) -> None:
    in_parts = {
        "chunk_bytes": 4 * _N_ITEMS * (N_USERS // 2 + 1),
        "gram_tile_bytes": 4 * _N_ITEMS - 4,
    }
    rated = ratings()[:, :_N_ITEMS]
    for matrix in (rated, rated.sign()):
        for cost in (np.inf, 0):
            forced = with_limits(backend, sparse_product_cost=cost, **in_parts)
            with backend.gpu.active():
                gram = forced.gram(Problem.of(matrix)).get()
            if not np.array_equal(gram, (matrix.T @ matrix).toarray()):
                raise Mismatch("the Gram matrix differs from the reference")
