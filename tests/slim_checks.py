"""What SLIM's tests ask of a fitted model. No check rests on a solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from bench.objective import objective, relative_steps
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training import solvers

each_solver = pytest.mark.parametrize("solver", ["gram", "residual"])
# They leave a problem badly conditioned, which is where a solver's faults show.
WEAK_PENALTIES = {"lambda_l1": 0.01, "lambda_l2": 1}


def objective_of(model, X):
    return objective(X, model.weights_, model.lambda_l1_, model.lambda_l2_)


def assert_optimal(model, X, columns=None):
    W = model.weights_
    assert (type(W), W.dtype, W.shape) == (sp.csr_array, np.float32, (X.shape[1],) * 2)
    assert (W.data > 0).all()
    assert not W.diagonal().any()
    assert model.converged_.all()
    assert relative_steps(X, W, model.lambda_l1_, model.lambda_l2_, columns).max() < model.tol


def dense_problem(X, parameters, linear_term=None):
    """In float64 and from the definitions: G + λ₂S, and B, whose column j is b for W's column j."""
    x = sp.csr_array(X).toarray().astype(np.float64)
    of_user, of_item = (np.count_nonzero(x, axis=axis) for axis in (1, 0))
    weights = np.maximum(of_user, 1) ** -float(parameters.user_normalization)
    gram = (x.T * weights) @ x * (of_user.sum() / (weights @ of_user))
    logs = np.log(np.maximum(of_item, 1))
    scales = np.exp(parameters.item_normalization * (logs - logs @ of_item / of_item.sum()))
    B = gram.copy() if linear_term is None else linear_term.to_csr(len(gram)).toarray().T
    np.fill_diagonal(B, 0)
    return gram + np.diag(parameters.lambda_l2 * scales), B.astype(np.float64)


def assert_solves(W, X, parameters, linear_term=None, allowed=True):
    """No weight of W would move by `tol`, among those that the matrix `allowed` is true for."""
    A, B = dense_problem(X, parameters, linear_term)
    W = sp.csr_array(W).toarray().astype(np.float64)
    allowed = allowed & ~np.eye(len(W), dtype=bool) & (linear_term is None or B > 0)
    assert (W >= 0).all()
    assert not W[~allowed].any()
    steps = np.maximum((B - parameters.lambda_l1 - A @ W) / A.diagonal()[:, np.newaxis], -W)
    largest = np.abs(steps * allowed).max(axis=0) / np.maximum(W.max(axis=0), 1)
    assert largest.max() < parameters.tol


def random_term(X, seed=0, density=0.3):
    """A linear term on the scale of G. It also links items that have no user in common."""
    rng, gram = np.random.default_rng(seed), (X.T @ X).toarray()
    B = (gram + gram.mean()) * rng.uniform(0.1, 1.5, gram.shape)
    B *= rng.random(gram.shape) < density
    np.fill_diagonal(B, 0)
    return Rows.of(sp.csr_array(B))


def assert_same_bits(model, expected):
    for part in ("indptr", "indices", "data"):
        assert_array_equal(getattr(model.weights_, part), getattr(expected.weights_, part))
    for report in ("converged_", "n_updates_", "max_step_"):
        assert_array_equal(getattr(model, report), getattr(expected, report), strict=True)


def force_best_sellers(monkeypatch, count):
    """Make the residual solver keep this many Gram rows, whatever the estimates say."""
    monkeypatch.setattr(solvers, "best_head", lambda *_: count)


def scrambled(X, seed=0):
    """With the items out of their order of popularity, which the solvers work in."""
    return sp.csr_array(X[:, np.random.default_rng(seed).permutation(X.shape[1])].sorted_indices())
