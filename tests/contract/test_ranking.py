"""What `recommend` returns, on every backend, for sparse and for dense weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from tests.handmade import model_with, plain_ranking, random_sparse

# Item 0 points at 1, 2 and 3; item 1 at 2 and 4; item 4 at nothing.
WEIGHTS = np.array(
    [
        [0, 3, 2, 1, 0],
        [0, 0, 1, 0, 5],
        [1, 0, 0, 0, 0],
        [0, 0, 0, 0, 2],
        [0, 0, 0, 0, 0],
    ]
)
# The popularity of a…e is 1, 2, 0, 3, 3.
TRAINING = ox.Interactions(
    [[1, 1, 0, 1, 1], [0, 1, 0, 1, 1], [0, 0, 0, 1, 1]], item_ids=list("abcde")
)


@pytest.fixture(params=["sparse", "dense"])
def make(request, backend):
    def make(weights, **arguments):
        return model_with(weights, backend, dense=request.param == "dense", **arguments)

    return make


def items_of(recs):
    return recs.to_frame()["item"].tolist()


def test_predict_is_history_times_weights(make):
    model = make(WEIGHTS)
    assert model.predict([2, 1, 0, 0, 0]).tolist() == [0, 6, 5, 2, 5]
    histories = random_sparse((7, 5), 0.5, 0, values=(-1, 2, 3))
    np.testing.assert_array_equal(model.predict(histories), histories @ WEIGHTS)


def test_seen_items_are_left_out_unless_allowed(make):
    model = make(WEIGHTS)
    recs = model.recommend([1, 1, 0, 0, 0], k=3)
    assert (recs.indices.tolist(), recs.scores.tolist()) == ([4, 2, 3], [5, 3, 1])
    assert model.recommend([1, 1, 0, 0, 0], k=3, allow_seen=True).indices.tolist() == [4, 1, 2]


def test_four_of_five_items_seen_gives_one_result(make):
    model = make(WEIGHTS)
    assert model.recommend([1, 1, 1, 0, 1], k=3).indices.tolist() == [3]
    batch = model.recommend([[1, 1, 1, 0, 1], [1, 1, 1, 1, 1]], k=3)
    assert batch.indices.tolist() == [[3, -1, -1], [-1, -1, -1]]
    assert batch.scores.tolist() == [[1, -np.inf, -np.inf], [-np.inf] * 3]
    assert batch.to_frame().to_dict("list") == {"user": [0], "rank": [1], "item": [3], "score": [1]}


def test_k_above_the_catalogue_size(make):
    recs = make(WEIGHTS).recommend([[1, 0, 0, 0, 0]], k=10**12)
    assert recs.indices.tolist() == [[1, 2, 3, 4, -1]]


@pytest.mark.parametrize("k", [10, 5000])
def test_1100_seen_items_and_a_k_of_5000(backend, k):
    n_items = 6200
    weights = random_sparse((n_items, n_items), 0.0005, 1, values=(1, 2, 3))
    history = np.zeros(n_items)
    history[np.random.default_rng(2).choice(n_items, 1100, replace=False)] = 1
    recs = model_with(weights, backend).recommend(history, k)
    scores = history @ weights
    assert recs.indices.tolist() == plain_ranking(scores, np.flatnonzero(history == 0), k)
    np.testing.assert_array_equal(recs.scores, scores[recs.indices])


def test_equal_scores_rank_by_index(make):
    recs = make(np.ones((40, 40))).recommend(np.eye(40)[2], k=5)
    assert recs.indices.tolist() == [0, 1, 3, 4, 5]


def test_negative_and_zero_scores_still_rank(make):
    model = make(WEIGHTS)
    recs = model.recommend([-1, -1, 0, 0, 0], k=3)
    assert (recs.indices.tolist(), recs.scores.tolist()) == ([3, 2, 4], [-1, -3, -5])
    recs = model.recommend([-1, 0, 0, 0, 0], k=4)
    assert (recs.indices.tolist(), recs.scores.tolist()) == ([4, 3, 2, 1], [0, -1, -2, -3])


def test_exactly_the_candidates_are_ranked(make):
    weights = np.zeros((80, 80))
    weights[5, [1, 12, 40, 79]] = [9, 1, 8, 2]
    recs = make(weights).recommend(np.eye(80)[[5, 12]], k=4, candidates=[79, 0, 12, 0])
    assert recs.indices.tolist() == [[79, 12, 0, -1], [0, 79, -1, -1]]


@pytest.mark.parametrize("form", ["{}", "{:08}", "item-{:036}", "{:070}", "é{}", "{}\0"])
def test_many_text_candidates_are_each_told_from_a_near_miss(form):
    ids = [form.format(item) for item in range(3000)]
    model = model_with(
        sp.csr_array((3000, 3000)), data=ox.Interactions(np.ones((1, 3000)), item_ids=ids)
    )
    assert model.recommend(items=[], k=3000, candidates=ids[::-2]).items == ids[1::2]
    for near_miss in (ids[0] + "x" * 80, ids[0] + "\0", ids[0] + "é", ids[0][:-1] + "x"):
        with pytest.warns(ox.RecsysWarning, match="Skipped candidates"):
            listed = model.recommend(items=[], k=3000, candidates=[near_miss, *ids[1:]])
        assert listed.items == ids[1:]


def test_histories_are_matched_by_id_and_unknown_items_counted(make):
    model = make(WEIGHTS, data=TRAINING)
    given = ox.Interactions([[7, 1, 7, 2], [0, 0, 7, 0]], ["u", "v"], ["new", "b", "newer", "a"])
    recs = model.recommend(given, k=2)
    assert recs.to_frame().to_dict("list") == {
        "user": ["u", "u", "v", "v"],
        "rank": [1, 2, 1, 2],
        "item": ["c", "e", "d", "e"],
        "score": [5, 5, 0, 0],
    }
    assert recs.n_unknown_items == 2


def test_a_binary_model_reads_ratings_as_binary_and_an_item_rated_0_is_seen(make, tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\nu,a,5\nu,b,0\nv,c,3\nv,d,1\nv,e,4\n")
    model = make(WEIGHTS, data=ox.read_interactions(path, binary=True))
    for ratings in (ox.read_interactions(path), pd.read_csv(path)):
        recs = model.recommend(ratings, users="u")
        assert (items_of(recs), recs.scores.tolist()) == (["e", "c", "d"], [5, 3, 1])


def test_an_item_below_the_threshold_is_seen_and_adds_nothing(make):
    frame = pd.DataFrame({"user": list("uuvvv"), "item": list("abcde"), "rating": [4, 3, 5, 5, 5]})
    model = make(WEIGHTS, data=ox.read_interactions(frame, threshold=4))
    for recs in (model.recommend(frame, users="u"), model.recommend(items={"b": 3, "a": 4})):
        assert (items_of(recs), recs.scores.tolist()) == (["c", "d", "e"], [8, 4, 0])


@pytest.mark.parametrize(
    ("no_signal", "lists", "scores"),
    [
        ("keep", [[3, 4, 1], [4, 1, 0], [1, 2, 3]], [[0, 0, 0], [2, 0, 0], [3, 2, 1]]),
        ("popular", [[3, 4, 1], [4, 1, 0], [1, 2, 3]], [[0, 0, 0], [2, 0, 0], [3, 2, 1]]),
        (
            "drop",
            [[-1] * 3, [4, -1, -1], [1, 2, 3]],
            [[-np.inf] * 3, [2, -np.inf, -np.inf], [3, 2, 1]],
        ),
    ],
)
def test_results_without_signal_are_marked_dropped_or_filled(make, no_signal, lists, scores):
    histories = [[0, 0, 0, 0, 0], [0, 0, 0, 1, 0], [1, 0, 0, 0, 0]]
    recs = make(WEIGHTS, data=TRAINING).recommend(histories, k=3, no_signal=no_signal)
    assert (recs.indices.tolist(), recs.scores.tolist()) == (lists, scores)
    assert recs.has_signal.sum(axis=1).tolist() == [0, 1, 3]
    assert recs.n_weak_users == 2


def test_all_filters_together_match_a_plain_sort(make):
    n_items, k = 37, 6
    weights = random_sparse((n_items, n_items), 0.15, 3, values=(-2, 1, 2, 3))
    histories = random_sparse((9, n_items), 0.1, 4, values=(1, 2))
    data = ox.Interactions(random_sparse((20, n_items), 0.2, 5))
    model, popularity = make(weights, data=data), data.matrix.sum(axis=0)
    rng = np.random.default_rng(6)
    for n_candidates, n_excluded, allow_seen in [
        (None, 3, False),
        (None, 20, True),
        (12, 9, False),
    ]:
        candidates = n_candidates and rng.choice(n_items, n_candidates, replace=False)
        exclude = rng.choice(n_items, n_excluded, replace=False)
        filters = {"candidates": candidates, "exclude": exclude, "allow_seen": allow_seen}
        recs = model.recommend(histories, k, min_score=2, no_signal="popular", **filters)
        for history, found in zip(histories.toarray(), recs.indices, strict=True):
            eligible = set(range(n_items) if candidates is None else candidates) - set(exclude)
            eligible -= set() if allow_seen else set(np.flatnonzero(history))
            scores = history @ weights
            best = plain_ranking(scores, [item for item in eligible if scores[item] >= 2], k)
            fill = plain_ranking(popularity, eligible - set(best), k - len(best))
            assert found[found >= 0].tolist() == best + fill


def test_scores_have_the_bits_of_predict_in_batches_of_any_size(make):
    rng = np.random.default_rng(7)
    weights = random_sparse((30, 30), 0.5, 8, values=rng.normal(size=99))
    histories = random_sparse((11, 30), 0.4, 9, values=rng.normal(size=99))
    for memory_limit in (None, 3000):
        model = make(weights, memory_limit=memory_limit)
        recs = model.recommend(histories, k=4)
        scores = np.where(histories.toarray() == 0, model.predict(histories), -np.inf)
        np.testing.assert_array_equal(recs.indices, np.argsort(-scores, kind="stable")[:, :4])
        np.testing.assert_array_equal(recs.scores, np.take_along_axis(scores, recs.indices, 1))


def test_assigned_weights_replace_those_on_the_device(make):
    model = make(WEIGHTS)
    assert model.recommend([1, 0, 0, 0, 0], k=1).indices.tolist() == [1]
    model.weights_ = sp.coo_array(WEIGHTS.T)
    assert model.recommend([1, 0, 0, 0, 0], k=1).indices.tolist() == [2]


def test_a_model_that_has_ranked_still_pickles(make):
    model = make(WEIGHTS, data=TRAINING)
    assert items_of(model.recommend(items=["a"], k=2)) == ["b", "c"]
    assert items_of(pickle.loads(pickle.dumps(model)).recommend(items=["a"], k=2)) == ["b", "c"]


def test_evaluate_ranks_through_the_backend(make):
    metrics = ox.evaluate(make(WEIGHTS), [[1, 0, 0, 0, 0]], [[0, 0, 1, 0, 1]], k=2)
    assert (metrics["recall"], metrics["mrr"], metrics["coverage"]) == (0.5, 0.5, 0.4)
