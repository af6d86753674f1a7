"""The CPU backend's paths that depend on the size of the data."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from oxicuda_py.backends.cpu import greedy
from oxicuda_py.backends.cpu.gram import matrix
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.synthetic import catalogue
from tests.cuda.cases import KINDS, interactions
from tests.slim_checks import assert_optimal, assert_same_bits, each_solver, force_best_sellers


@pytest.mark.parametrize("n_in_panels", [0, 64, 150])
@pytest.mark.parametrize("kind", ["binary", "ratings"])
def test_panels_and_the_sparse_product_give_the_exact_gram_matrix(monkeypatch, kind, n_in_panels):
    X = interactions(kind, 300, 150)
    expected = ox.SLIM(backend="cpu", solver="gram").fit(X)
    monkeypatch.setattr(matrix, "_count_panel_items", lambda problem: n_in_panels)
    assert_array_equal(select_backend("cpu", None, 3).gram(Problem.of(X)), (X.T @ X).toarray())
    assert_same_bits(ox.SLIM(backend="cpu", solver="gram").fit(X), expected)


@pytest.mark.parametrize("kind", ["fractions", "counts", "signed"])
def test_sums_that_float32_would_round_are_rounded_once(kind):
    X = interactions(kind, 2000, 70, 0.5)
    exact = (X.T.astype(np.float64) @ X).toarray()
    assert_allclose(select_backend("cpu").gram(Problem.of(X)), exact, rtol=2**-23)


@each_solver
@pytest.mark.parametrize("n_users", [2**16 - 1, 2**16])
def test_counts_of_users_at_the_limit_of_16_bits(solver, n_users):
    X = np.random.default_rng(0).random((n_users, 6)) < [1, 1, 0.9, 0.5, 0.1, 0.01]
    assert_optimal(ox.SLIM(backend="cpu", solver=solver).fit(X), X)


@each_solver
@pytest.mark.parametrize("capacity", [16, 32])
@pytest.mark.parametrize("kind", ["fractions", "signed"])
def test_a_support_larger_than_the_working_set(monkeypatch, solver, capacity, kind):
    monkeypatch.setattr(greedy, "WORKING_SET_CAPACITY", capacity)
    rng = np.random.default_rng(0)
    X = 2 * KINDS[kind](rng, (200, 1)) + KINDS[kind](rng, (200, 120))
    model = ox.SLIM(lambda_l2=200, tol=1e-5, max_iter=1000, backend="cpu", solver=solver).fit(X)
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
def test_dense_binary_data_is_screened_for_a_whole_tile_at_once(
    monkeypatch, lambda_l1, n_best_sellers
):
    force_best_sellers(monkeypatch, n_best_sellers)
    X = interactions("binary", 80, 45, 0.3)
    assert np.sort(Problem.of(X).reach)[:13].sum() > X.nnz  # even the last, short tile takes it
    model = ox.SLIM(lambda_l1=lambda_l1, backend="cpu", solver="residual").fit(X)
    assert_optimal(model, X)
    assert (X.T @ X).toarray()[model.weights_.nonzero()].min() > lambda_l1
