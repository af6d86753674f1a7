"""Weighted users and items, and pruning by rows, on every backend."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from oxicuda_py.training import batching, columns
from tests.cuda.cases import interactions
from tests.slim_checks import assert_same_bits, force_best_sellers, scrambled


def stated_problem(X, beta, gamma):
    """G = XᵀCX and the scales of λ₂, in float64, as docs/reference/scores.md defines them."""
    X = X.toarray().astype(np.float64)
    by_user, by_item = (X != 0).sum(axis=1), (X != 0).sum(axis=0)
    c = np.maximum(by_user, 1) ** -beta
    c *= by_user.sum() / (c @ by_user)
    typical = np.exp(np.log(by_item[X.nonzero()[1]]).mean())
    return X.T @ (c[:, np.newaxis] * X), (np.maximum(by_item, 1) / typical) ** gamma


def assert_optimal(model, X):
    G, scales = stated_problem(X, model.user_normalization, model.item_normalization)
    W, ridge = model.weights_.toarray().astype(np.float64), model.lambda_l2 * scales[:, np.newaxis]
    slopes = G - G @ W - model.lambda_l1 - ridge * W
    steps = np.maximum(slopes / (G.diagonal()[:, np.newaxis] + ridge), -W)
    np.fill_diagonal(steps, W.diagonal())
    assert model.converged_.all() and W.any()
    assert (np.abs(steps).max(axis=0) < model.tol * np.maximum(W.max(axis=0), 1)).all()


@pytest.mark.parametrize("kind", ["binary", "ratings", "signed"])
@pytest.mark.parametrize(("beta", "gamma", "n_head"), [(0.5, 0, 0), (0, 0.6, 3), (1, 1.0, 3)])
def test_slim_solves_the_stated_objective(slim, monkeypatch, kind, beta, gamma, n_head):
    force_best_sellers(monkeypatch, n_head)
    X = scrambled(interactions(kind, 40, 20, 0.25))
    weighting = {"user_normalization": float(beta), "item_normalization": gamma}
    model = slim(lambda_l1=0.7, lambda_l2=4, **weighting).fit(X)
    assert_optimal(model, X)


@pytest.mark.parametrize("solver", ["gram", "residual"])
@pytest.mark.parametrize(("density", "tol"), [(0.3, 1e-4), (0.3, 1e-6), (0.01, 1e-4)])
def test_the_fast_routes_of_binary_data_serve_weighted_users(solver, density, tol):
    X = interactions("binary", 900, 200, density)
    settings = {"user_normalization": 0.5, "item_normalization": 0.5, "tol": tol, "solver": solver}
    one, many = (
        ox.SLIM(lambda_l1=0.9, lambda_l2=30, backend="cpu", n_threads=n, **settings).fit(X)
        for n in (1, 5)
    )
    assert_optimal(one, X)
    assert_same_bits(many, one)


def test_a_warm_start_takes_the_fitted_weights_and_not_the_shifted(slim):
    X = interactions("binary", 40, 20, 0.25)
    model = slim(lambda_l2=4, user_normalization=0.5, item_normalization=0.5, tol=1e-6).fit(X)
    model.set_params(rarity_shift=0.5, tol=1e-4)
    assert not model.fit(X, init=model).n_updates_.any()


def test_ease_solves_the_stated_objective(backend):
    X = interactions("ratings", 40, 20, 0.25)
    G, scales = stated_problem(X, 0.5, 0.7)
    P = np.linalg.inv(G + np.diag(9 * scales))
    model = ox.EASE(lambda_l2=9, user_normalization=0.5, item_normalization=0.7, backend=backend)
    assert_allclose(model.fit(X).weights_, np.eye(20) - P / P.diagonal(), atol=2e-5)


def strongest_in_rows(W, k):
    return W * (np.argsort(np.argsort(-np.abs(W), axis=1, kind="stable"), axis=1) < k)


@pytest.mark.parametrize("top_k", [None, 6])
def test_row_top_k_keeps_each_rows_strongest_however_often_it_prunes(slim, monkeypatch, top_k):
    monkeypatch.setattr(columns, "FEWEST_WEIGHTS_PRUNED", 0)
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)
    X = scrambled(interactions("binary", 20, 36, 0.3))
    whole = slim(lambda_l2=30, top_k=top_k).fit(X).weights_.toarray()
    pruned = slim(lambda_l2=30, top_k=top_k, row_top_k=2).fit(X).weights_
    assert pruned.has_sorted_indices
    assert_array_equal(pruned.toarray(), strongest_in_rows(whole, 2))


@pytest.mark.parametrize("top_k", [None, 6])
def test_row_top_k_for_ease(top_k):
    X = interactions("fractions", 40, 20, 0.25)
    whole = sp.csr_array(ox.EASE(lambda_l2=5, top_k=top_k).fit(X).weights_).toarray()
    pruned = ox.EASE(lambda_l2=5, top_k=top_k, row_top_k=3).fit(X).weights_
    assert_array_equal(pruned.toarray(), strongest_in_rows(whole, 3))
