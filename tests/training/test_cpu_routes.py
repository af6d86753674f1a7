"""The CPU backend's paths that depend on the size of the data."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from bench.objective import relative_steps
from oxicuda_py.backends.cpu.solvers import CpuResidualSolver
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Settings
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.native import greedy
from oxicuda_py.native.gram import matrix
from oxicuda_py.native.residual import tail
from oxicuda_py.training.batching import column_order
from oxicuda_py.training.solvers import AT_ONCE, IN_STAGES
from tests.cuda.cases import KINDS, interactions
from tests.slim_checks import (
    WEAK_PENALTIES,
    assert_optimal,
    assert_same_bits,
    each_solver,
    force_best_sellers,
)


@pytest.mark.parametrize("n_in_panels", [0, 64, 150])
@pytest.mark.parametrize("kind", ["binary", "ratings"])
def test_panels_and_the_sparse_product_give_the_exact_gram_matrix(monkeypatch, kind, n_in_panels):
    X = interactions(kind, 300, 150)
    expected = ox.SLIM(**WEAK_PENALTIES, backend="cpu", solver="gram").fit(X)
    monkeypatch.setattr(matrix, "_count_panel_items", lambda problem: n_in_panels)
    assert_array_equal(select_backend("cpu", None, 3).gram(Problem.of(X)), (X.T @ X).toarray())
    assert_same_bits(ox.SLIM(**WEAK_PENALTIES, backend="cpu", solver="gram").fit(X), expected)


@pytest.mark.parametrize("kind", ["fractions", "counts", "signed"])
def test_sums_that_float32_would_round_are_rounded_once(kind):
    X = interactions(kind, 2000, 70, 0.5)
    exact = (X.T.astype(np.float64) @ X).toarray()
    assert_allclose(select_backend("cpu").gram(Problem.of(X)), exact, rtol=2**-23)


@each_solver
@pytest.mark.parametrize("n_users", [2**16 - 1, 2**16])
def test_counts_of_users_at_the_limit_of_16_bits(solver, n_users):
    X = np.random.default_rng(0).random((n_users, 6)) < [1, 1, 0.9, 0.5, 0.1, 0.01]
    assert_optimal(ox.SLIM(**WEAK_PENALTIES, backend="cpu", solver=solver).fit(X), X)


@each_solver
@pytest.mark.parametrize("capacity", [16, 32])
@pytest.mark.parametrize("kind", ["fractions", "signed"])
def test_a_support_larger_than_the_working_set(monkeypatch, solver, capacity, kind):
    monkeypatch.setattr(greedy, "WORKING_SET_CAPACITY", capacity)
    rng = np.random.default_rng(0)
    X = 2 * KINDS[kind](rng, (200, 1)) + KINDS[kind](rng, (200, 120))
    model = ox.SLIM(
        lambda_l1=0.01, lambda_l2=200, tol=1e-5, max_iter=1000, backend="cpu", solver=solver
    ).fit(X)
    assert np.median(np.diff(sp.csc_array(model.weights_).indptr)) > capacity
    assert_optimal(model, X)


@each_solver
@pytest.mark.parametrize("n_best_sellers", [0, 100])
def test_a_catalogue_of_many_batches_and_few_candidates(monkeypatch, solver, n_best_sellers):
    force_best_sellers(monkeypatch, n_best_sellers)
    X = catalogue(3000)
    one, many = (
        ox.SLIM(lambda_l1=1, lambda_l2=10, backend="cpu", solver=solver, n_threads=n).fit(X)
        for n in (1, 6)
    )
    assert_optimal(one, X, range(0, 3000, 23))
    assert_same_bits(many, one)


@pytest.mark.parametrize("lambda_l1", [0, 2.999, 3, 7.5])
@pytest.mark.parametrize("n_best_sellers", [0, 16])
def test_binary_data_is_screened_for_a_whole_tile_at_once(monkeypatch, lambda_l1, n_best_sellers):
    force_best_sellers(monkeypatch, n_best_sellers)
    X = interactions("binary", 80, 45, 0.3)
    model = ox.SLIM(lambda_l1=lambda_l1, lambda_l2=1, backend="cpu", solver="residual").fit(X)
    assert_optimal(model, X)
    assert (X.T @ X).toarray()[model.weights_.nonzero()].min() > lambda_l1


@pytest.mark.parametrize("stages", [AT_ONCE, IN_STAGES])
def test_tiles_hold_every_column_once_and_keep_communities_together(stages):
    blocks = list(np.random.default_rng(0).random((5, 40, 32)) < 0.7)
    X = sp.csr_array(sp.block_diag([*blocks, sp.csr_array((1, 7))]), dtype=np.float32)
    mixed = np.append(np.random.default_rng(0).permutation(160), range(160, 167))
    order = column_order(Problem.of(X[:, mixed].sorted_indices()), stages)
    assert_array_equal(np.sort(order), np.arange(167))
    communities = (mixed[order[:160]] // 32).reshape(-1, 16)
    assert (communities == communities[:, :1]).all()


@pytest.mark.parametrize("n_best_sellers", [0, 16])
@pytest.mark.parametrize(("kind", "beta"), [("binary", 0), ("binary", 0.5), ("ratings", 0)])
def test_a_tile_with_few_users_solves_the_same_on_a_copy_of_them(
    monkeypatch, kind, beta, n_best_sellers
):
    force_best_sellers(monkeypatch, n_best_sellers)
    X = interactions(kind, 3000, 200, 0.004)
    model = ox.SLIM(lambda_l1=0.1, lambda_l2=2, user_normalization=beta, tol=2e-5, backend="cpu")
    fits = []
    for entries_per_user in (0, 100):
        monkeypatch.setattr(tail, "ENTRIES_PER_USER_COPIED", entries_per_user)
        fits.append(model.set_params(solver="residual").fit(X).weights_.toarray())
    expected = model.set_params(backend="numpy", solver="auto", tol=1e-7).fit(X).weights_.toarray()
    assert np.count_nonzero(expected) > 1000
    for weights in fits:
        assert_allclose(weights, expected, atol=5e-5)


def test_items_far_apart_in_a_large_catalogue_of_empty_ones():
    small = sp.coo_array(interactions("binary", 60, 40, 0.2))
    places = np.sort(np.random.default_rng(0).choice(20_000, 40, replace=False))
    X = sp.csr_array((small.data, (small.row, places[small.col])), (60, 20_000))
    problem, settings = Problem.of(X), Settings(0.5, 3.0, 1e-5, 10**9)
    loops = CpuResidualSolver(problem, 1, n_head=0)
    by_column = loops.solve(places.astype(np.int32), settings, None, None).weights.to_csr(20_000)
    expected = ox.SLIM(lambda_l1=0.5, lambda_l2=3, tol=1e-7, backend="numpy").fit(small).weights_
    assert by_column.nnz == by_column[:, places].nnz
    assert_allclose(by_column[:, places].T.toarray(), expected.toarray(), atol=5e-5)


def test_a_sum_over_a_million_users_keeps_its_small_terms():
    X = np.random.default_rng(0).random((1_000_000, 4)) < [1, 0.9, 0.8, 0.5]
    assert_optimal(ox.SLIM(**WEAK_PENALTIES, backend="cpu", solver="residual").fit(X), X)


def test_a_best_seller_keeps_the_small_terms_of_very_many_candidates():
    n_rare = 400_000
    popular = np.random.default_rng(0).random((n_rare, 2)) < [0.9, 0.8]
    X = sp.csr_array(sp.hstack([popular, sp.eye_array(n_rare)]), dtype=np.float32)
    problem = Problem.of(X)
    loops = CpuResidualSolver(problem, 1, n_head=2)
    solution = loops.solve(np.int32([0]), Settings(0.0, 10.0, 1e-4, 10**9), None, None)
    W = solution.weights.to_csr(X.shape[1]).T
    assert max(solution.max_step[0], relative_steps(X, W, 0, 10, [0])[0]) < 1e-4
