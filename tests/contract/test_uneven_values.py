"""A converged column is near the float64 optimum, however the values differ in size."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import oxicuda_py as ox
from oxicuda_py.parameters import checked
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training import optimality
from oxicuda_py.training.trainer import Trainer
from tests.cuda.cases import interactions
from tests.slim_checks import assert_same_bits, dense_problem


def heavy_user(X, rng, size):
    X[0] = size


def heavy_users_of_some_items(X, rng, size):
    X[:3] = size * rng.uniform(0.5, 1, (3, 1)) * (rng.random((3, X.shape[1])) < 0.5)


def mostly_heavy_entries(X, rng, size):
    X[: len(X) // 2] = size


def heavy_copy_of_an_item(X, rng, size):
    X[:, 0] = size * X[:, 1]


def large_offset(X, rng, size):
    X += size


def signed_heavy_user(X, rng, size):
    X[0] = size * rng.choice([-1, 1], X.shape[1])


def play_counts(X, rng, size):
    X *= np.floor(size ** rng.random(X.shape) ** 4)


def tiny_values_beside_ones(X, rng, size):
    X[1:] /= size


KINDS = [
    heavy_user,
    heavy_users_of_some_items,
    mostly_heavy_entries,
    heavy_copy_of_an_item,
    large_offset,
    signed_heavy_user,
    play_counts,
    tiny_values_beside_ones,
]


def uneven(kind, size, seed=0, shape=(80, 14)):
    rng = np.random.default_rng(seed)
    X = 1.0 * (rng.random(shape) < 0.2)
    kind(X, rng, size)
    return X.astype(np.float32).astype(np.float64)


def excess(model, X, allowed=None):
    """How far each column's objective is above that of least squares by QR, as a share of it."""
    W, (l1, l2) = model.weights_.toarray().astype(np.float64), (model.lambda_l1, model.lambda_l2)
    allowed, shares = ~np.eye(len(W), dtype=bool) if allowed is None else allowed, []
    for j, items in enumerate(allowed.T):
        n, best = items.sum(), np.zeros(len(W))
        stacked = np.vstack([X[:, items], np.sqrt(l2) * np.eye(n)])
        if n:
            target = np.r_[X[:, j], np.full(n, -l1 / np.sqrt(l2))]
            best[items] = nnls(stacked, target, maxiter=10_000)[0]
        found, least = (
            np.square(X[:, j] - X @ w).sum() / 2 + l1 * w.sum() + l2 * w @ w / 2
            for w in (W[:, j], best)
        )
        shares.append(found / least - 1)
    return np.array(shares)


def test_one_heavy_user_is_fitted_to_the_optimum(slim):
    X = uneven(heavy_user, 1e4, shape=(150, 24))
    model = slim(lambda_l1=0, lambda_l2=200, max_iter=100).fit(X)
    assert model.converged_.all()
    assert excess(model, X).max() < 0.003


@pytest.mark.parametrize("kind", KINDS)
def test_a_converged_column_agrees_with_a_float64_solution(slim, kind):
    n_converged = 0
    for seed, size in enumerate([30, 1e3, 1e5, 1e8]):
        rng, X = np.random.default_rng(seed), uneven(kind, size, seed)
        unit = np.abs(X[X != 0]).min() ** 2 if kind is tiny_values_beside_ones else 1
        l1, l2 = unit * rng.choice([0, 0.5]), unit * rng.choice([0.1, 1, 200])
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            model = slim(lambda_l1=l1, lambda_l2=l2, max_iter=100).fit(X)
        assert excess(model, X)[model.converged_].max(initial=0) < 0.005
        assert model.converged_.all() != any(w.category is ox.ConvergenceWarning for w in said)
        n_converged += model.converged_.sum()
    assert n_converged >= 2 * 14


def test_row_neighbors_are_solved_on_the_exact_gram_matrix(slim):
    X = uneven(heavy_user, 1e4)
    X[0] *= np.linspace(1, 2, 14, dtype=np.float32)
    model = slim(lambda_l2=5, row_neighbors=6, max_iter=100).fit(X)
    ranks = np.argsort(np.argsort(-dense_problem(X, model)[1], axis=1), axis=1)
    assert model.converged_.all()
    assert excess(model, X, ranks < 6).max() < 0.003


@pytest.mark.parametrize("max_neighbors", [None, 5])
def test_a_given_term_is_solved_beside_a_heavy_user(slim, max_neighbors):
    X = uneven(heavy_user, 1000)
    x = sp.csr_array(X, dtype=np.float32)
    parameters = checked(slim(lambda_l1=0, lambda_l2=5, max_iter=100, max_neighbors=max_neighbors))
    B = (X.T @ X + np.random.default_rng(0).integers(0, 9, (14, 14))) * (1 - np.eye(14))
    term = Rows.of(sp.csr_array(B.T))
    found = Trainer(x, parameters).fit(parameters, linear_term=term)
    assert found.converged.all()
    A, unit = dense_problem(X, parameters)[0], X / np.linalg.norm(X, axis=0)
    cosines = (unit.T @ unit + np.eye(14)).astype(np.float32)
    for j, w in enumerate(found.weights.toarray().T):
        items = np.argsort(-cosines[j], kind="stable")[1:][:max_neighbors]
        upper = np.linalg.cholesky(A[np.ix_(items, items)]).T
        best = np.zeros(14)
        best[items] = nnls(upper, np.linalg.solve(upper.T, B[items, j]))[0]
        assert_allclose(w, best, atol=1e-3)


@pytest.mark.parametrize("limit", ["ENTRIES_PER_ITERATION", "MOST_WEIGHTS"])
def test_a_column_that_is_too_large_to_check_is_not_called_converged(monkeypatch, limit):
    monkeypatch.setattr(optimality, limit, 1)
    with pytest.warns(ox.ConvergenceWarning, match="14 of 14 .* take their logarithm"):
        ox.SLIM(lambda_l2=200, backend="cpu").fit(uneven(heavy_user, 1e4))


def test_a_column_that_passes_keeps_its_weights(slim, monkeypatch):
    X = interactions("ratings", 60, 20, 0.3)
    expected = slim().fit(X)
    monkeypatch.setattr(optimality, "DOUBTFUL_RATIO", 1e-9)
    assert_same_bits(slim().fit(X), expected)


@pytest.mark.parametrize(("kind", "lambda_l2"), [("binary", 1e-3), ("ratings", 1)])
def test_ordinary_data_is_not_checked(monkeypatch, kind, lambda_l2):
    monkeypatch.delattr(optimality.GapCheck, "confirm")
    X = sp.csr_array(interactions(kind, 200, 20, 0.3) * (2 if kind == "ratings" else 1))
    assert ox.SLIM(lambda_l2=lambda_l2, backend="cpu").fit(X).converged_.all()
