"""SLIM's contract, with both solvers on every backend: known answers, faults and repeatability."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import oxicuda_py as ox
from bench.objective import relative_steps
from oxicuda_py.training import batching
from tests.cuda.cases import interactions
from tests.slim_checks import assert_optimal, assert_same_bits, force_best_sellers, scrambled

FIVE_BY_FIVE = np.array(
    [[1, 1, 0, 0, 1], [1, 1, 1, 0, 0], [0, 1, 1, 1, 0], [1, 0, 1, 1, 0], [1, 1, 0, 1, 1]]
)


def test_two_items_have_the_weights_worked_out_by_hand(slim):
    model = slim(lambda_l1=0.5, lambda_l2=2).fit([[1, 2], [3, 1], [0, 1]])
    assert_allclose(model.weights_.toarray(), [[0, 4.5 / 12], [4.5 / 8, 0]], atol=1e-4)
    assert (model.backend_, model.solver_) == (model.backend, model.solver)


@pytest.mark.parametrize(
    ("X", "lambda_l1"),
    [
        (np.zeros((3, 4)), 0.01),
        (np.eye(4), 0),
        (np.ones((3, 1)), 0.01),
        (np.array([[1, -1], [-2, 1]]), 0),
        (FIVE_BY_FIVE, 10),
        (FIVE_BY_FIVE, 1e30),
    ],
    ids=["zeros", "identity", "one item", "opposites", "large penalty", "largest penalty"],
)
def test_nothing_to_learn_gives_an_empty_w_and_a_warning(slim, X, lambda_l1):
    with pytest.warns(ox.RecsysWarning, match="Every weight is zero.*lambda_l1") as caught:
        model = slim(lambda_l1=lambda_l1).fit(X)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.weights_.nnz == 0
    assert_optimal(model, X)


def test_a_smaller_l1_gives_a_w_no_sparser(slim):
    counts = [slim(lambda_l1=l1).fit(FIVE_BY_FIVE).weights_.nnz for l1 in (2.5, 1.5, 0.5, 0.01)]
    assert counts == sorted(counts)
    assert counts[0] < counts[-1]


def test_a_correlation_equal_to_l1_gives_no_weight(slim):
    X = np.array([[1, 1, 0, 0]] * 2 + [[0, 0, 1, 1]] * 3)
    W = slim(lambda_l1=2).fit(X).weights_
    assert W.nnz == 2
    assert_allclose(W.toarray()[2:, 2:], [[0, 0.25], [0.25, 0]], atol=1e-4)


def test_predict_and_recommend_follow_the_weights(slim):
    X = interactions(n_users=30, n_items=14, density=0.3)
    model = slim().fit(X)
    scores = (X @ model.weights_).toarray()
    assert_array_equal(model.predict(X), scores)
    history = X[[0]].toarray()[0]
    ranked = np.argsort(-scores[0], kind="stable")
    assert_array_equal(model.recommend(history, k=4).indices, ranked[history[ranked] == 0][:4])
    for method in (model.predict, model.recommend):
        with pytest.raises(ox.DimensionMismatch):
            method(history[:-1])


@pytest.mark.parametrize(
    ("X", "error", "complaint"),
    [
        (np.zeros((0, 3)), ox.InvalidNumUsers, "no users"),
        (sp.csr_array((3, 0)), ox.InvalidNumItems, "no items"),
        (np.ones(3), ox.DimensionMismatch, "2-D"),
        (np.ones((2, 2, 2)), ox.DimensionMismatch, "2-D"),
        ([[1, 1], [1, np.nan]], ox.InvalidData, "row 1"),
        ([[1e20, 1e20], [1, 1]], ox.InvalidData, "overflow.*Scale them down"),
    ],
)
def test_bad_data_is_refused_alike(backend, X, error, complaint):
    model = ox.SLIM(backend=backend)
    with pytest.raises(error, match=complaint):
        model.fit(X)
    assert not hasattr(model, "weights_")


def test_every_form_of_a_matrix_gives_the_same_bits_and_is_untouched(slim):
    X = 2 * interactions(n_users=20, n_items=8, density=0.4)
    expected, dense = slim().fit(X), X.toarray()
    frozen = X.copy()
    for part in (frozen.data, frozen.indices, frozen.indptr):
        part.flags.writeable = False
    forms = [dense.astype(np.int8), np.asfortranarray(dense), sp.csc_matrix(X), frozen]
    for form in [*forms, ox.Interactions(X)]:
        assert_same_bits(slim().fit(form), expected)
    assert_array_equal(X.toarray(), dense)


def test_items_with_one_user_or_none_stay_in_the_catalogue(slim):
    X = np.array([[1, 0, 1, 1], [1, 0, 1, 0], [1, 0, 0, 0]])
    model = slim().fit(ox.Interactions(X, item_ids=["a", "none", "b", "one"]))
    assert_optimal(model, X)
    assert model.recommend(items=["a", "b"]).to_frame()["item"].tolist() == ["one", "none"]


def test_columns_out_of_updates_give_one_warning_and_a_true_report(slim):
    X = scrambled(interactions(n_users=40, n_items=20, density=0.6))
    with pytest.warns(ox.ConvergenceWarning, match="Raise max_iter") as caught:
        model = slim(max_iter=1).fit(X)
    steps = relative_steps(X, model.weights_, model.lambda_l1, model.lambda_l2)
    assert_array_equal(model.converged_, steps < model.tol)
    [warning] = caught
    assert str(warning.message).startswith(f"{(steps >= model.tol).sum()} of 20 columns")
    assert model.converged_.any()
    assert model.n_updates_.max() == 20
    scales = np.maximum(1, model.weights_.toarray().max(axis=0))
    assert_allclose(model.max_step_, steps * scales, atol=2e-6)


@pytest.mark.parametrize("kind", ["binary", "fractions", "signed"])
def test_bits_depend_on_neither_threads_nor_memory_nor_batches(slim, monkeypatch, kind):
    force_best_sellers(monkeypatch, 3)
    X = scrambled(interactions(kind, n_items=37))
    model = slim(lambda_l1=0.3, lambda_l2=5, n_threads=1)
    expected = clone(model).fit(X)
    assert_same_bits(model.fit(X), expected)

    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)
    assert_same_bits(model.set_params(n_threads=5).fit(X), expected)

    tight = 0.9 * model.plan(X).memory_needed + 16 * expected.weights_.nnz
    limit = max(tight, 1.2 * model.set_params(n_threads=1).plan(X).memory_needed)
    assert_same_bits(model.set_params(n_threads=5, memory_limit=limit).fit(X), expected)


def test_clone_and_pickle(slim):
    frame = pd.DataFrame({"user": list("uuvvvww"), "item": list("ababcbc")})
    model = slim(lambda_l2=3, top_k=1, max_neighbors=2, memory_limit="1GB").fit(frame)
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "weights_")
    assert_same_bits(copy.fit(frame), model)
    unpickled = pickle.loads(pickle.dumps(model))
    assert_same_bits(unpickled, model)
    assert unpickled.recommend(items=["a"], k=1).to_frame()["item"].tolist() == ["b"]


def test_progress_rises_from_0_to_1(slim, monkeypatch):
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)
    fractions = []
    slim(lambda_l1=5).fit(interactions(), progress=fractions.append)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert len(set(fractions)) > 3
