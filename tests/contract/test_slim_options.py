"""top_k, max_neighbors and warm starts, on every backend."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from bench.objective import relative_steps
from tests.cuda.cases import interactions
from tests.slim_checks import (
    assert_optimal,
    assert_same_bits,
    force_best_sellers,
    objective_of,
    scrambled,
)


def ranks_in_columns(matrix):
    return np.argsort(np.argsort(-matrix, axis=0, kind="stable"), axis=0)


def test_top_k_keeps_the_largest_weights_of_each_column(slim):
    X = scrambled(interactions(n_users=40, n_items=20, density=0.3))
    whole = slim().fit(X)
    W = whole.weights_.toarray()
    for top_k in (1, 4, 10**30):
        pruned = slim(top_k=top_k).fit(X)
        assert_array_equal(pruned.weights_.toarray(), W * (ranks_in_columns(W) < min(top_k, 20)))
        assert pruned.weights_.data.all()
        assert_array_equal(pruned.max_step_, whole.max_step_)


def tied_items():
    """Items 1 and 2 stand alike to item 0, but 2 has more users, so the solvers put it first."""
    return np.array([[1, 1, 0], [0, 2, 0], [1, 0, 1], *[[0, 0, 1]] * 4])


def test_top_k_breaks_a_tie_by_the_lowest_index(slim):
    whole = slim(lambda_l1=0, lambda_l2=3).fit(tied_items()).weights_
    assert whole[1, 0] == whole[2, 0] > 0
    pruned = slim(lambda_l1=0, lambda_l2=3, top_k=1).fit(tied_items()).weights_
    assert pruned.toarray()[:, 0].tolist() == [0, whole[1, 0], 0]


def test_max_neighbors_breaks_a_tie_by_the_lowest_index(slim):
    W = slim(lambda_l1=0, lambda_l2=3, max_neighbors=1).fit(tied_items()).weights_
    assert_allclose(W.toarray()[:, 0], [0, 1 / 8, 0], atol=1e-4)


@pytest.mark.parametrize("kind", ["fractions", "signed"])
@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_max_neighbors_solves_each_column_over_its_nearest_items(slim, monkeypatch, kind, warm):
    force_best_sellers(monkeypatch, 3)
    X = scrambled(interactions(kind, 60, 20, 0.3)).toarray().astype(np.float64)
    unit = X / np.maximum(np.linalg.norm(X, axis=0), 1e-30)
    cosines = unit.T @ unit * (1 - np.eye(20))
    nearest = (ranks_in_columns(cosines) < 4) & (cosines > 0)

    unlimited = slim().fit(X)
    assert unlimited.weights_.toarray()[~nearest].any()
    model = slim(max_neighbors=4).fit(X, init=unlimited if warm else None)
    assert model.converged_.all()
    assert not model.weights_.toarray()[~nearest].any()
    for column in range(20):
        visible = X * (nearest[:, column] | (np.arange(20) == column))
        assert relative_steps(visible, model.weights_, 0.01, 1, [column]) < model.tol


def test_more_neighbors_than_items_is_no_limit(slim):
    X = interactions(n_users=40, n_items=20)
    assert_optimal(slim(max_neighbors=10**30).fit(X), X)


def test_neighbors_do_not_depend_on_threads(slim):
    X = scrambled(interactions("binary"))
    one, many = (slim(max_neighbors=3, n_threads=n).fit(X) for n in (1, 7))
    assert_same_bits(many, one)


@pytest.mark.parametrize("n_best_sellers", [0, 4])
def test_a_warm_start_is_matched_by_id(slim, monkeypatch, n_best_sellers):
    force_best_sellers(monkeypatch, n_best_sellers)
    X = interactions(n_users=200, n_items=24, density=0.2).toarray()
    ids = np.array([f"item {n}" for n in range(24)])
    yesterday = ox.Interactions(X[:-1, :-2], item_ids=ids[:-2])
    kept = np.random.default_rng(0).permutation(np.delete(np.arange(24), 20))
    today = ox.Interactions(X[1:, kept], item_ids=ids[kept])
    old = slim(lambda_l2=20).fit(yesterday)
    before = old.weights_.toarray()

    cold, warm = (slim(lambda_l2=20).fit(today, init=init) for init in (None, old))
    assert_optimal(warm, today.matrix)
    assert objective_of(warm, today.matrix) == pytest.approx(objective_of(cold, today.matrix), 1e-6)
    assert_array_equal(old.weights_.toarray(), before)


def test_a_start_at_the_answer_stays_there_in_another_order_of_items(slim):
    X = interactions(n_users=60, n_items=20, density=0.3).toarray()
    old = slim(tol=1e-6).fit(ox.Interactions(X, item_ids=np.arange(100, 120)))
    # Item 19 has no user, so neither has the new item 7, and the answer is the same.
    order = np.random.default_rng(0).permutation(20)
    today = ox.Interactions(X[:, order], item_ids=np.where(order == 19, 7, 100 + order))
    warm = slim(tol=1e-3).fit(today, init=old)
    assert not warm.n_updates_.any()
    assert_array_equal(warm.weights_.toarray(), old.weights_.toarray()[np.ix_(order, order)])


@pytest.mark.parametrize("size", [1, 1e6, 1e35])
@pytest.mark.parametrize("kind", ["binary", "ratings", "signed"])
def test_any_start_leads_to_the_answer(slim, kind, size):
    X = scrambled(interactions(kind, 40, 14, 0.3)) * (1 if kind == "binary" else 100)
    old = slim().fit(X)
    old.weights_ = sp.csr_array(size * np.random.default_rng(0).normal(size=(14, 14)))
    assert_optimal(slim(lambda_l1=1).fit(X, init=old), X)
