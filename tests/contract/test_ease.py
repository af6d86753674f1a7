"""EASE matches a float64 inverse, and does all that a recommender does, on every backend."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oxicuda_py as ox
from oxicuda_py.backends import inverse
from tests.ridge.direct import ease_weights, ratings


@pytest.mark.parametrize("kind", ["binary", "ratings", "signed"])
def test_the_weights_match_a_float64_inverse(backend, monkeypatch, kind):
    monkeypatch.setattr(inverse, "block_size", lambda n: 8)
    X = ratings(40, 21)
    X = {"binary": np.sign(X), "ratings": X, "signed": np.where(X > 0, X - 2.5, 0)}[kind]
    X[:, 3] = 0
    model = ox.EASE(lambda_l2=5, backend=backend).fit(X)
    assert type(model.weights_) is np.ndarray
    assert model.weights_.dtype == np.float32
    assert_allclose(model.weights_, ease_weights(X, 5), atol=2e-6)
    assert not model.weights_.diagonal().any()
    assert model.backend_ == backend


@pytest.mark.parametrize("X", [np.zeros((3, 4)), np.eye(4), np.ones((3, 1))])
@pytest.mark.parametrize("top_k", [None, 2])
def test_items_that_never_meet_have_no_weights(backend, X, top_k):
    assert abs(ox.EASE(top_k=top_k, backend=backend).fit(X).weights_).sum() == 0


def test_recommendations_are_the_best_unseen_scores(backend):
    X = ratings(30, 14)
    model = ox.EASE(lambda_l2=5, backend=backend).fit(X)
    scores = np.where(X[:4] != 0, -np.inf, X[:4] @ ease_weights(X, 5))
    assert np.array_equal(model.recommend(X[:4], k=3).indices, np.argsort(-scores)[:, :3])


@pytest.mark.parametrize("top_k", [1, 4, 50])
def test_top_k_keeps_the_largest_magnitudes_of_each_column(backend, top_k):
    X = ratings(30, 14)
    dense = ox.EASE(lambda_l2=5, backend=backend).fit(X).weights_
    pruned = ox.EASE(lambda_l2=5, top_k=top_k, backend=backend).fit(X).weights_
    ranks = np.argsort(np.argsort(-abs(dense), axis=0, kind="stable"), axis=0)
    assert np.array_equal(pruned.toarray(), np.where(ranks < top_k, dense, 0))
    assert pruned.has_canonical_format
    assert pruned.data.all()


@pytest.mark.parametrize("count", [3e3, 1e6], ids=["factors badly", "does not factor"])
def test_a_matrix_beyond_float32_is_refused_with_a_penalty_that_works(backend, count):
    X = ratings(20, 6)
    X[:, 4] = X[:, 5] = count * (X[:, 4] > 0)
    with pytest.raises(ox.InvalidLambda, match="float32 cannot invert") as refusal:
        ox.EASE(lambda_l2=500, backend=backend).fit(X)
    enough = float(re.search(r"to about (\S+)\. ", str(refusal.value))[1])
    model = ox.EASE(lambda_l2=enough, backend=backend).fit(X)
    assert_allclose(model.weights_, ease_weights(X, enough), atol=2e-3)


def test_a_fit_that_is_too_large_is_refused_before_it_starts(backend):
    model = ox.EASE(backend=backend, memory_limit=1000)
    message = r"EASE on 20 items needs .* and 1 kB is available.* use SLIM"
    with pytest.raises(ox.InsufficientMemory, match=message):
        model.plan(ratings(30, 20))
    with pytest.raises(ox.InsufficientMemory, match=message):
        model.fit(ratings(30, 20), progress=pytest.fail)
