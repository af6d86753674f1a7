from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

from oxicuda_py.sparse.rows import Rows
from tests.cuda.cases import assert_ranks_as_reference, ranking_case

SELECTIONS = {
    "fast": {},
    "fast, one warp": {"top_k_threads": 32},
    "fast, full width": {"top_k_threads": 256},
    "shortlist overflows": {"shortlist": 7},
    "radix": {"small_k": 0},
}


@pytest.fixture(params=["sparse", "dense"])
def stored(request):
    return lambda weights: weights.toarray() if request.param == "dense" else weights


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("k", [1, 7, 32, 150])
def test_ranks_and_score_bits_match_the_reference(cuda, stored, selection, k):
    weights, histories = ranking_case()
    backend = cuda(**SELECTIONS[selection])
    assert_ranks_as_reference(backend, stored(weights), histories, histories, None, k)


@pytest.mark.parametrize("selection", ["fast", "radix"])
@pytest.mark.parametrize("pool", [[], [0, 12, 79], range(1, 150, 2)])
def test_only_the_pool_is_ranked(cuda, stored, selection, pool):
    weights, histories = ranking_case(density=0.03)
    backend, pool = cuda(**SELECTIONS[selection]), np.array(pool, np.int32)
    for hidden in (histories, Rows.empty(histories.n_rows)):
        assert_ranks_as_reference(backend, stored(weights), histories, hidden, pool, 20)


@pytest.mark.parametrize("selection", ["fast", "radix"])
@pytest.mark.parametrize("values", [[0], [1], [-1], [-1, 1], [-3e38, 3e38]])
def test_ties_zeros_and_overflow(cuda, stored, selection, values):
    weights, histories = ranking_case(density=0.4)
    weights.data[:] = np.random.default_rng(0).choice(values, weights.nnz)
    histories = histories._replace(values=np.full_like(histories.values, 2))
    backend = cuda(**SELECTIONS[selection])
    with np.errstate(all="ignore"):
        assert_ranks_as_reference(backend, stored(weights), histories, histories, None, 30)


def test_no_users_and_no_weights(cuda, stored):
    weights = stored(sp.csr_array((5, 5), dtype=np.float32))
    for n_users in (0, 2):
        nothing = Rows.empty(n_users)
        assert_ranks_as_reference(cuda(), weights, nothing, nothing, None, 3)


def test_several_threads_share_a_ranker(cuda):
    weights, histories = ranking_case()
    ranker = cuda().ranker(weights)
    with ThreadPoolExecutor(4) as pool:
        ranked = list(pool.map(lambda k: ranker.top_k(histories, histories, None, k)[0], [9] * 8))
    for items in ranked:
        np.testing.assert_array_equal(items, ranker.top_k(histories, histories, None, 9)[0])
