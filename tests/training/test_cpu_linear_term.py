"""The CPU solvers on a given linear term, and the strongest entries of G that can make one."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from oxicuda_py.backends.cpu import solvers
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.native import strongest
from oxicuda_py.native.residual import tail
from oxicuda_py.native.residual.solver import ResidualScratch
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training import batching
from oxicuda_py.training.trainer import Trainer
from tests.cuda.cases import interactions
from tests.slim_checks import (
    WEAK_PENALTIES,
    assert_solves,
    each_solver,
    force_best_sellers,
    random_term,
    scrambled,
)


def fit(X, parameters, term, **options):
    return Trainer(X, parameters).fit(parameters, linear_term=term, **options)


@pytest.mark.parametrize(("solver", "n_head"), [("gram", 0), ("residual", 0), ("residual", 16)])
@pytest.mark.parametrize(("kind", "beta"), [("binary", 0), ("binary", 0.5), ("fractions", 0.5)])
@pytest.mark.parametrize(("n_users", "density", "share"), [(90, 0.2, 0.4), (4000, 0.003, 0.03)])
def test_a_given_term_is_solved(monkeypatch, solver, n_head, kind, beta, n_users, density, share):
    force_best_sellers(monkeypatch, n_head)
    monkeypatch.setattr(tail, "FEWEST_USERS_COPIED", 1000)
    X = scrambled(interactions(kind, n_users, 150, density))
    weighting = {"user_normalization": beta, "item_normalization": beta}
    parameters = SlimParameters(
        lambda_l1=0.1, lambda_l2=3, backend="cpu", solver=solver, **weighting
    )
    term = random_term(X, density=share)
    cold = fit(X, parameters, term)
    warm = fit(X, parameters, term, start=fit(X, parameters, None).weights)
    for result in (cold, warm):
        assert result.converged.all()
        assert_solves(result.weights, X, parameters, term)
    on_one_thread = fit(X, replace(parameters, n_threads=1), term)
    assert_array_equal(on_one_thread.weights.toarray(), cold.weights.toarray())


@each_solver
@pytest.mark.parametrize("max_neighbors", [None, 7])
def test_the_weights_are_those_of_the_reference(solver, max_neighbors):
    X = scrambled(interactions("ratings", 60, 40, 0.3))
    parameters = SlimParameters(
        lambda_l1=0.5, lambda_l2=20, tol=1e-6, max_iter=100_000, max_neighbors=max_neighbors
    )
    term = random_term(X)
    expected = fit(X, replace(parameters, backend="numpy"), term).weights.toarray()
    found = fit(X, replace(parameters, backend="cpu", solver=solver), term)
    assert expected.any()
    assert_allclose(found.weights.toarray(), expected, atol=2e-5)


@each_solver
def test_items_that_are_nearly_alike_converge(solver):
    rng = np.random.default_rng(0)
    X = sp.csr_array((rng.random((300, 1)) < 0.5) ^ (rng.random((300, 40)) < 0.02), dtype="f")
    parameters = SlimParameters(lambda_l1=0, lambda_l2=0.5, max_iter=5000, backend="cpu")
    term = random_term(X, density=0.8)
    found = fit(X, replace(parameters, solver=solver), term)
    assert found.converged.all()
    assert_solves(found.weights, X, parameters, term)


@pytest.mark.parametrize(("kind", "beta"), [("binary", 0), ("binary", 0.5), ("fractions", 0)])
@pytest.mark.parametrize(("k", "floor"), [(1, 0), (5, 0), (5, 2), (40, 1), (1000, 0)])
@pytest.mark.parametrize(("n_users", "density"), [(60, 0.02), (400, 0.3)])
@pytest.mark.parametrize("dense_reach", [0, np.inf])
def test_each_row_of_the_gram_matrix_keeps_its_largest(
    monkeypatch, kind, beta, k, floor, n_users, density, dense_reach
):
    monkeypatch.setattr(strongest, "DENSE_REACH", dense_reach)
    problem = Problem.of(scrambled(interactions(kind, n_users, 300, density))).normalized(beta, 0)
    x = problem.by_user.to_csr(300).astype(np.float64)
    gram = (x.T @ x).toarray().astype(np.float32)
    np.fill_diagonal(gram, 0)
    ranks = np.argsort(np.argsort(-gram, kind="stable"))
    found = select_backend("cpu", None, 3).strongest_gram_rows(problem, k, floor)
    assert (found.values > floor).all()
    assert_array_equal(found.to_csr(300).toarray(), gram * (ranks < k) * (gram > floor))


def test_scratch_is_renewed_after_heavy_batches_and_changes_no_weight(monkeypatch):
    X, made, allocate = catalogue(3000), [], ResidualScratch.allocate
    monkeypatch.setattr(ResidualScratch, "allocate", lambda *a: made.append(a) or allocate(*a))
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 1)
    parameters = SlimParameters(
        **WEAK_PENALTIES, row_neighbors=20, backend="cpu", solver="residual", n_threads=1
    )
    expected = fit(X, parameters, None).weights
    assert len(made) == 1
    monkeypatch.setattr(solvers, "HEAVY_BATCH_ENTRIES", 200_000)
    assert_array_equal(fit(X, parameters, None).weights.data, expected.data)
    assert len(made) > 2


def test_columns_with_the_same_most_popular_candidate_are_next_to_each_other():
    B = np.zeros((6, 6), np.float32)
    B[[0, 1, 2, 4, 4, 5], [1, 0, 1, 0, 2, 1]] = 1
    problem = Problem.of(interactions("binary", 10, 6)).with_linear_term(Rows.of(sp.csr_array(B)))
    assert batching.column_order(problem, (16,)).tolist() == [0, 1, 4, 2, 5, 3]
