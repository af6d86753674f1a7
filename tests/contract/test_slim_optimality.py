"""The weights meet the optimality conditions in float64, whatever route led to them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import oxicuda_py as ox
from tests.cuda.cases import KINDS, interactions
from tests.slim_checks import (
    WEAK_PENALTIES,
    assert_optimal,
    force_best_sellers,
    relative_steps,
    scrambled,
)


def random_problem(kind, seed):
    """Sizes on both sides of a tile, with an item that is a copy and one that everybody has."""
    rng = np.random.default_rng(seed)
    n_users, n_items = int(rng.integers(2, 60)), int(rng.integers(4, 36))
    X = interactions(kind, n_users, n_items, rng.uniform(0.05, 0.5), seed).toarray()
    X[:, 0] = KINDS[kind](rng, n_users)
    X[:, 1] = X[:, 2]
    penalties = {"lambda_l1": rng.choice([0, 0.01, 0.5]), "lambda_l2": rng.choice([0.5, 1, 30])}
    return scrambled(sp.csr_array(X), seed), penalties


@pytest.mark.parametrize("kind", KINDS)
def test_random_problems_are_solved(slim, kind):
    for seed in range(5):
        X, penalties = random_problem(kind, seed)
        assert_optimal(slim(**penalties).fit(X), X)


@pytest.mark.filterwarnings("ignore::oxicuda_py.ConvergenceWarning")
@pytest.mark.parametrize("seed", [174, 206, 221, 258])
def test_rounding_is_not_taken_for_convergence(slim, seed):
    X, penalties = random_problem("counts", seed)
    model = slim(**penalties).fit(X)
    steps = relative_steps(X, model.weights_, model.lambda_l1, model.lambda_l2)
    assert steps[model.converged_].max() < model.tol


@pytest.mark.parametrize("kind", ["binary", "ratings", "signed"])
def test_weights_match_scikit_learn(slim, kind):
    X, l1, l2 = scrambled(interactions(kind, 50, 12, 0.3)).toarray().astype(np.float64), 0.4, 3.0
    net = ElasticNet((l1 + l2) / len(X), l1_ratio=l1 / (l1 + l2), positive=True)
    net.set_params(fit_intercept=False, tol=1e-12, max_iter=100_000)
    columns = [net.fit(X * (np.arange(12) != j), X[:, j]).coef_.copy() for j in range(12)]
    model = slim(lambda_l1=l1, lambda_l2=l2, tol=1e-6).fit(X)
    assert_allclose(model.weights_.toarray(), np.transpose(columns), atol=5e-6)


def test_signed_data_is_not_screened(slim):
    """Items 0 and 2 share no user, yet 2 helps to explain 0 by cancelling a part of item 1."""
    X = np.array([[2, 2, 0], [0, 2, -2]])
    model = slim(lambda_l2=0.5).fit(X)
    assert model.weights_[2, 0] > 0.5
    assert_optimal(model, X)


def test_play_counts_converge_with_weights_in_the_thousands(slim):
    X = interactions("counts", 60, 30, 0.2).toarray()
    X[:, -1] = X[:, 0] > 1e5
    model = slim().fit(X)
    assert model.weights_.max() > 1000
    assert_optimal(model, X)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scaling_the_data_with_the_penalties_keeps_the_weights(slim, scale):
    X = interactions("fractions", 40, 12, 0.3)
    expected = slim(lambda_l1=0.1, lambda_l2=2, tol=1e-6).fit(X).weights_
    model = slim(lambda_l1=0.1 * scale**2, lambda_l2=2 * scale**2, tol=1e-6).fit(X * scale)
    assert_allclose(model.weights_.toarray(), expected.toarray(), atol=1e-5)


@pytest.mark.parametrize("n_best_sellers", [0, 5, 24])
@pytest.mark.parametrize("kind", ["binary", "counts", "signed"])
def test_the_residual_solver_with_and_without_best_seller_rows(
    backend, monkeypatch, kind, n_best_sellers
):
    if backend == "numpy":
        pytest.skip("the reference has one solver")
    force_best_sellers(monkeypatch, n_best_sellers)
    X = scrambled(interactions(kind, n_items=24, density=0.2))
    model = ox.SLIM(**WEAK_PENALTIES, backend=backend, solver="residual")
    assert (f"{n_best_sellers} best-sellers" in str(model.plan(X))) == bool(n_best_sellers)
    assert_optimal(model.fit(X), X)


def sweeps_needed(X, column, l1, l2, tol):
    """By plain reshuffled coordinate descent."""
    G, w, rng = X.T @ X, np.zeros(X.shape[1]), np.random.default_rng(0)
    before, n_sweeps = np.inf, 0
    while np.abs(w - before).max() >= tol:
        before, n_sweeps = w.copy(), n_sweeps + 1
        for i in rng.permutation(np.delete(np.arange(len(w)), column)):
            w[i] = max(0, w[i] + (G[column, i] - l1 - G[i] @ w - l2 * w[i]) / (G[i, i] + l2))
    return n_sweeps


@pytest.mark.parametrize("n_best_sellers", [0, 4])
def test_columns_too_slow_for_sweeps_are_finished(slim, monkeypatch, n_best_sellers):
    force_best_sellers(monkeypatch, n_best_sellers)
    rng = np.random.default_rng(0)
    X = rng.integers(3, 10, (40, 1)) + rng.integers(-1, 2, (40, 12)).astype(np.float64)
    assert sweeps_needed(X, 0, 0.01, 1, 1e-4) > 100
    assert_optimal(slim(max_iter=10_000).fit(X), X)


def test_a_tolerance_that_float32_cannot_reach_ends_with_a_warning(slim):
    X = interactions(n_users=20, n_items=8, density=0.5)
    with pytest.warns(ox.ConvergenceWarning):
        model = slim(tol=1e-14, max_iter=1000).fit(X)
    assert model.max_step_.max() < 1e-6
