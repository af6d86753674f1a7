"""Each row's strongest entries of G, held to a dense product in float64."""

import numpy as np
import pytest
import scipy.sparse as sp

from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.backends.problem import Problem
from tests.cuda.cases import KINDS, assert_strongest, interactions
from tests.emulator.array import memory

PATHS = {
    "plain arrays": {"direct_share": 0},
    "hash tables": {"direct_share": 2},
    "one warp": {"widths": ((None, 32),)},
    "every width": {"widths": ((20, 32), (40, 96), (None, 512))},
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "signed"])
def test_every_path_keeps_the_largest_and_of_equals_the_lowest_items(cuda, path, kind):
    assert_strongest(cuda(**PATHS[path]), Problem.of(interactions(kind, density=0.1)), 7)


@pytest.mark.parametrize("path", ["plain arrays", "hash tables"])
@pytest.mark.parametrize(("k", "floor"), [(1, 0), (44, 0), (7, 2), (7, 2 - 1e-12), (7, 1e9)])
def test_any_k_and_only_entries_above_the_floor(cuda, path, k, floor):
    assert_strongest(cuda(**PATHS[path]), Problem.of(interactions("binary")), k, floor)


def test_weighted_users_tie_as_on_the_host(cuda):
    """Items with the same users have equal sums, though each item has a scale of its own."""
    problem = Problem.of(interactions("binary", 200, 300, density=0.02)).normalized(0.5, 0)
    assert_strongest(cuda(), problem, 5)


def test_entries_that_differ_only_beyond_float32_tie(cuda):
    x = sp.csr_array(np.array([[1, 1, 1], [2**-15, 0, 2**-15]], np.float32))
    assert assert_strongest(cuda(), Problem.of(x), 1).indices[0] == 1


@pytest.mark.parametrize("x", [np.zeros((3, 4)), np.eye(4), np.ones((1, 2))])
def test_no_pairs_or_one(cuda, x):
    assert_strongest(cuda(), Problem.of(sp.csr_array(x.astype(np.float32))), 1)


@pytest.mark.emulator
@pytest.mark.parametrize("k", [1, 20])
def test_it_takes_memory_for_the_result_and_one_row_however_large_the_card(emulated_cuda, k):
    backend, x = open_backend(None, 1), interactions("binary", 60, 300, density=0.03)
    emulated_cuda.threads_per_multiprocessor = 10**6
    with backend.gpu.active():
        problem = Problem.of(x).moved_to(backend.row_algebra)
    before = memory.peak = memory.used
    backend.strongest_gram_rows(problem, k, 0)
    promised = 16 * np.minimum(problem.gram_row_bounds, k).sum() + 48 * problem.n_items
    assert promised / 2 < memory.peak - before <= promised
