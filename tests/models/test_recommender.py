"""The arguments, guards and other uses of a fitted model, which no backend changes."""

import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import oxicuda_py as ox
from oxicuda_py.serving import inspection, ranking
from tests.contract.test_ranking import TRAINING, WEIGHTS, items_of
from tests.handmade import model_with, random_sparse

HISTORIES = ox.Interactions([[2, 1, 0, 0, 0], [0, 0, 0, 1, 0]], ["ann", "bob"], list("abcde"))


@pytest.fixture(params=["sparse", "dense"])
def model(request):
    return model_with(WEIGHTS, dense=request.param == "dense", data=TRAINING)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_users_are_picked_by_id_in_the_order_given(model):
    recs = model.recommend(HISTORIES, k=1, users=["bob", "ann", "bob"])
    assert (recs.user_ids.tolist(), recs.indices.tolist()) == (
        ["bob", "ann", "bob"],
        [[4], [2], [4]],
    )
    assert model.recommend(HISTORIES, k=1, users="bob").indices.tolist() == [4]
    assert model.predict(HISTORIES, users="bob").tolist() == [0, 0, 0, 0, 2]
    assert model.recommend(HISTORIES, k=3, users=[]).indices.shape == (0, 3)
    with pytest.raises(ox.UnknownId, match="'eve'"):
        model.recommend(HISTORIES, users=["ann", "eve"])


def test_a_new_history_of_item_ids(model):
    recs = model.recommend(items=["b", "zz", "a", "b", "zz"], k=2)
    assert recs.to_frame().to_dict("list") == {"rank": [1, 2], "item": ["e", "c"], "score": [5, 3]}
    assert recs.n_unknown_items == 1
    assert model.predict(items={"b": 1, "zz": 9, "a": 2}).tolist() == [0, 6, 5, 2, 5]
    for nothing in ([], {}):
        assert items_of(model.recommend(items=nothing, k=2, no_signal="popular")) == ["d", "e"]
    with pytest.warns(ox.RecsysWarning, match="knows no item"):
        assert items_of(model.recommend(items=["zz"], k=2, no_signal="popular")) == ["d", "e"]


def test_ids_are_never_taken_for_positions():
    model = model_with(WEIGHTS, data=ox.Interactions(np.ones((1, 5)), item_ids=[4, 3, 2, 1, 0]))
    assert items_of(model.recommend(items=[4], k=2, exclude=[3])) == [2, 1]
    assert items_of(model.recommend(items=[4], candidates=[0, 1])) == [1, 0]
    assert model.similar_items(1)["item"].tolist() == [0]


def test_unknown_candidates_and_exclusions(model):
    with pytest.warns(ox.RecsysWarning, match="'zz'") as caught:
        assert items_of(model.recommend(items="a", candidates=["zz", "d"])) == ["d"]
    assert caught[0].filename == __file__
    with pytest.raises(ox.UnknownId, match="'zz'"):
        model.recommend(items="a", candidates=["zz"])
    assert items_of(model.recommend(items="a", k=2, exclude={"zz", "b"})) == ["c", "d"]
    empty = model.recommend(HISTORIES, k=2, candidates=[], no_signal="popular")
    assert empty.indices.tolist() == [[-1, -1], [-1, -1]]


def test_min_score_keeps_a_score_equal_to_it():
    model = model_with([[0, 0.7, 0.1, -1]] + [[0] * 4] * 3)
    for min_score, kept in [(0.7, [1]), (np.float64(0.7), [1]), (-0.5, [1, 2]), (1e300, [])]:
        assert model.recommend(items=[0], min_score=min_score).indices.tolist() == kept


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, ox.InvalidConfig),
        ({"users": ["ann"]}, ox.InvalidConfig),
        ({"histories": HISTORIES, "items": ["a"]}, ox.InvalidConfig),
        ({"users": ["ann"], "items": ["a"]}, ox.InvalidConfig),
        ({"histories": [0, 3]}, ox.DimensionMismatch),
        ({"histories": np.ones((2, 6))}, ox.DimensionMismatch),
        ({"histories": [np.nan, 0, 0, 0, 0]}, ox.InvalidData),
        ({"items": {"a": np.inf}}, ox.InvalidData),
        ({"items": {"a": "five"}}, ox.InvalidData),
        ({"items": "a", "k": 0}, ox.InvalidConfig),
        ({"items": "a", "k": 2.5}, ox.InvalidConfig),
        ({"items": "a", "min_score": np.nan}, ox.InvalidConfig),
        ({"items": "a", "no_signal": "fill"}, ox.InvalidConfig),
        ({"items": "a", "allow_seen": "no"}, ox.InvalidConfig),
        ({"items": "a", "exclude": np.ones(5, bool)}, ox.InvalidData),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_streamed(model, arguments, error):
    for method in (model.recommend, model.recommend_batches):
        with pytest.raises(error):
            method(**arguments)


def test_scores_that_would_overflow_are_refused(model):
    huge = [3e38, 0, 0, 0, 0]
    for call in (model.predict, model.recommend, lambda history: model.explain(history, "b")):
        with pytest.raises(ox.InvalidData, match="overflow"):
            call(huge)
    with pytest.raises(ox.InvalidData, match="overflow"):
        ox.evaluate(model, [huge], [[0, 1, 0, 0, 0]])
    assert model.recommend([2.0**123, 0, 0, 0, 0], k=1).scores.tolist() == [3 * 2.0**123]


def test_an_unfitted_model_says_so(model, tmp_path):
    check_is_fitted(model)
    unfitted = clone(model)
    assert not hasattr(unfitted, "weights_")
    for call in (
        lambda: unfitted.recommend(items="a"),
        lambda: unfitted.predict([1]),
        lambda: unfitted.similar_items("a"),
        lambda: unfitted.explain([1], 0),
        lambda: unfitted.weight_batches(),
        lambda: unfitted.save(tmp_path / "model.npz"),
        lambda: ox.evaluate(unfitted, HISTORIES, HISTORIES),
    ):
        with pytest.raises(ox.RecsysError, match="Call fit first") as caught:
            call()
        assert isinstance(caught.value, NotFittedError)


def test_unchecked_weights_cannot_reach_compiled_code():
    model = model_with(WEIGHTS, "cpu")
    with pytest.raises(ValueError, match="read-only"):
        model.weights_.indices[0] = 10**9
    model.weights_.indices = np.full(model.weights_.nnz, 10**9, np.int32)
    assert model.recommend(items=[0], k=2).indices.tolist() == [1, 2]

    assigned = model.weights_.copy()
    model.weights_ = assigned
    assigned.indices[0] = 10**9
    with pytest.raises(ox.InvalidData, match="indices must be < 5"):
        model.weights_ = assigned
    with pytest.raises(ox.DimensionMismatch):
        model.weights_ = np.ones((4, 4))
    for value in (np.nan, -np.inf, 1e300):
        with pytest.raises(ox.InvalidData, match="finite"):
            model.weights_ = np.full((5, 5), value)
    assert model.recommend(items=[0], k=2).indices.tolist() == [1, 2]


@pytest.mark.parametrize("n_threads", [1, 3])
def test_threads_and_blocks_keep_the_order_of_users(monkeypatch, n_threads):
    weights, histories = random_sparse((50, 50), 0.1, 0), random_sparse((700, 50), 0.1, 1)
    expected = model_with(weights).recommend(histories, 5, no_signal="drop")
    model = model_with(weights, "cpu", n_threads=n_threads)
    monkeypatch.setattr(ranking, "_RESULTS_PER_BLOCK", 1500)
    monkeypatch.setattr(ranking, "_FEWEST_USERS_PER_BATCH", 64)
    reports = []

    def progress(fraction):
        assert threading.current_thread() is threading.main_thread()
        reports.append(fraction)

    blocks = list(model.recommend_batches(histories, 5, no_signal="drop", progress=progress))
    assert [len(block.indices) for block in blocks] == [300, 300, 100]
    streamed = pd.concat([block.to_frame() for block in blocks], ignore_index=True)
    pd.testing.assert_frame_equal(streamed, expected.to_frame())
    assert sum(block.n_weak_users for block in blocks) == expected.n_weak_users > 0
    assert len(reports) > 3 and reports == sorted(reports) and reports[-1] == 1


def test_a_large_catalogue_needs_no_array_of_its_size_for_each_call():
    n_items = 1_000_000
    weights = sp.eye_array(n_items, k=1)
    model = model_with(weights, "cpu", n_threads=1)
    histories = ox.Interactions(sp.eye_array(2000, n_items))
    filters = {"k": 3, "exclude": [0], "no_signal": "popular"}
    calls = [
        lambda: model.recommend(items=[7], **filters),
        lambda: model.recommend(histories, users=7, **filters),
        lambda: model.explain(items=[7], item=8),
        lambda: model.similar_items(7),
    ]
    assert calls[0]().indices.tolist() == calls[1]().indices.tolist() == [8, 1, 2]
    assert max(map(peak_bytes, calls)) < n_items / 10
    model.recommend(histories)  # The first batch builds the ranker that all later ones share.
    assert peak_bytes(lambda: model.recommend(histories)) < 20 * n_items


def test_results_too_large_for_memory_are_refused():
    model = model_with(sp.csr_array((10**6, 10**6)))
    histories = sp.csr_array((10**6, 10**6))
    with pytest.raises(ox.InsufficientMemory, match=r"4\.0 TB.*recommend"):
        model.predict(histories)
    with pytest.raises(ox.InsufficientMemory, match=r"8\.0 TB.*recommend_batches"):
        model.recommend(histories, k=10**6)


def test_dense_weights_are_never_copied(tmp_path):
    weights = np.random.default_rng(0).standard_normal((4000, 4000), np.float32)
    model = model_with(sp.csr_array(weights.shape), "cpu", dense=True)
    model.recommend(items=[1])

    def use():
        model.weights_ = weights
        model.predict(items=[1, 2])
        model.recommend(items=[1, 2])
        model.explain(items=[1, 2], item=3)
        model.similar_items(1)
        model.save(tmp_path / "model.npz")

    assert peak_bytes(use) < 0.6 * weights.nbytes
    assert peak_bytes(lambda: ox.load(tmp_path / "model.npz")) < 1.1 * weights.nbytes


def test_similar_items_are_the_largest_positive_weights_of_a_row(model):
    assert model.similar_items("a", k=2).to_dict("list") == {"item": ["b", "c"], "score": [3, 2]}
    assert model.similar_items("e").empty
    model.weights_ = np.tile([9, 1, -4, 1, 1], (5, 1))
    assert model.similar_items("a")["item"].tolist() == ["b", "d", "e"]
    with pytest.raises(ox.UnknownId):
        model.similar_items("zz")
    with pytest.raises(ox.InvalidConfig, match="one item"):
        model.explain(items=["c"], item=["a", "b"])


def test_explain_lists_the_history_items_behind_a_score(model):
    expected = {"item": ["a", "b"], "value": [2, 1], "weight": [2, 1], "contribution": [4, 1]}
    assert model.explain([2, 1, 0, 1, 0], "c").to_dict("list") == expected
    assert model.explain(HISTORIES, "c", user="ann").to_dict("list") == expected
    assert model.explain(items={"b": 1, "a": 2}, item="c").to_dict("list") == expected
    assert model.explain(items=[], item="c").empty
    with pytest.raises(ox.DimensionMismatch, match="Pick one with user"):
        model.explain(HISTORIES, "c")


@pytest.mark.parametrize("dense", [False, True])
def test_the_parts_of_an_explanation_add_up_to_the_score(dense):
    rng = np.random.default_rng(0)
    model = model_with(random_sparse((60, 60), 0.6, 1, values=rng.normal(size=500)), dense=dense)
    history = rng.integers(0, 3, 60) * rng.normal(size=60)
    recs = model.recommend(history, k=60)
    totals = [model.explain(history, item)["contribution"].sum() for item in recs.indices]
    np.testing.assert_allclose(totals, recs.scores, atol=1e-5)


@pytest.mark.parametrize("n_at_once", [1, 4, 1000])
def test_weight_batches_hold_every_weight_once(model, monkeypatch, n_at_once):
    monkeypatch.setattr(inspection, "WEIGHTS_PER_FRAME", n_at_once)
    frames = list(model.weight_batches())
    assert (len(frames) > 1) == (n_at_once < 1000)
    assert pd.concat(frames).to_dict("list") == {
        "item": list("aaabbcd"),
        "neighbor": list("bcdceae"),
        "weight": [3, 2, 1, 1, 5, 1, 2],
    }
