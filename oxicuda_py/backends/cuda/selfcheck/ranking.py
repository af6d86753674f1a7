"""Each way of scoring, and of selecting the best."""

import numpy as np

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.selfcheck.sample import N_USERS, Mismatch, ratings, with_limits
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.sparse.rows import Rows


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
                raise Mismatch("the ranking differs from the reference")
