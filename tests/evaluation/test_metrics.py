import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import oxicuda_py as ox
from bench.datasets import shaped_like
from oxicuda_py.serving import ranking
from tests.handmade import model_with, random_sparse


def frame(**items_by_user):
    pairs = [(user, item) for user, items in items_by_user.items() for item in items]
    return pd.DataFrame(pairs, columns=["user", "item"])


def alphabetical(catalogue="abcdefghijkl", data=None):
    """A model that recommends the unseen items in the order of its catalogue."""
    n_items = len(catalogue)
    data = data or ox.Interactions(np.ones((9, n_items)), item_ids=list(catalogue))
    return model_with(np.tile(np.arange(n_items, 0, -1), (n_items, 1)), data=data)


def test_the_worked_example_of_the_docs():
    train, test = frame(ann="a", bob="b", cat="a", dan="h"), frame(ann="bd", bob="cefg", cat="h")
    # The lists are b c d, a c d and b c d; dan has nothing held out.
    second, third = 1 / np.log2(3), 1 / 2
    assert ox.evaluate(alphabetical("abcdefgh"), train, test, k=3) == pytest.approx(
        {
            "recall": (1 + 1 / 4 + 0) / 3,
            "ndcg": ((1 + third) / (1 + second) + second / (1 + second + third) + 0) / 3,
            "precision": (2 / 3 + 1 / 3 + 0) / 3,
            "map": ((1 + 2 / 3) / 2 + (1 / 2) / 3 + 0) / 3,
            "mrr": (1 + 1 / 2 + 0) / 3,
            "hit_rate": 2 / 3,
            "coverage": 4 / 8,
        }
    )


def test_one_relevant_item_that_is_hit():
    metrics = ox.evaluate(alphabetical(), frame(u="a"), frame(u="b"), k=10)
    assert (metrics["precision"], metrics["recall"], metrics["ndcg"]) == (0.1, 1, 1)


def test_padding_is_no_hit():
    # Padding must pass neither for index 0 nor for the last item, of this user or the one before.
    train, test = frame(u="b", v="ac"), frame(u="ac", v="ac")
    metrics = ox.evaluate(alphabetical("abc"), train, test, k=3)
    assert (metrics["recall"], metrics["hit_rate"], metrics["precision"]) == (0.5, 0.5, 1 / 3)


def test_k_above_the_catalogue_size():
    metrics = ox.evaluate(alphabetical("abc"), frame(u="a"), frame(u="bc"), k=10**12)
    assert (metrics["ndcg"], metrics["map"], metrics["precision"]) == (1, 1, 2e-12)


def test_separate_files_are_aligned_by_id(tmp_path):
    (tmp_path / "train.csv").write_text("user,item\n1,a\n2,c\n2,a\n3,b\n")
    (tmp_path / "test.csv").write_text("user,item\n3,c\n2,b\n")
    train, test = (ox.read_interactions(tmp_path / name) for name in ("train.csv", "test.csv"))
    assert ox.evaluate(alphabetical(), train, test, k=2)["mrr"] == (1 / 2 + 1) / 2


def test_unknown_items_are_misses_and_new_users_have_no_history():
    test = frame(new="l", u="bz", v="bc")
    metrics = ox.evaluate(alphabetical(), frame(u="a", v="a"), test, k=2, no_signal="drop")
    assert metrics["recall"] == pytest.approx((0 + 1 / 2 + 1) / 3)
    assert metrics["ndcg"] == pytest.approx((0 + 1 / (1 + 1 / np.log2(3)) + 1) / 3)


@pytest.mark.parametrize(
    ("model_rule", "test_rule", "recall"),
    [
        ({}, {}, 1 / 2),
        ({"binary": True}, {}, 1 / 4),
        ({"threshold": 4}, {}, 1),
        ({"binary": True}, {"threshold": 4}, 1),
    ],
)
def test_which_ratings_are_relevant(model_rule, test_rule, recall):
    data = ox.read_interactions(frame(x="abcde", y="abcde").assign(rating=5), **model_rule)
    test = ox.read_interactions(frame(u="bcde").assign(rating=[5, 2, 0, -1]), **test_rule)
    assert ox.evaluate(alphabetical("abcde", data), frame(u="a"), test, k=1)["recall"] == recall


def test_ndcg_matches_scikit_learn_across_blocks(monkeypatch):
    monkeypatch.setattr(ranking, "_RESULTS_PER_BLOCK", 70)
    model = model_with(np.random.default_rng(0).random((40, 40)))
    train = random_sparse((50, 40), 0.3, 1).toarray()
    test = random_sparse((50, 40), 0.1, 2).toarray() * (train == 0)
    scores = np.where(train == 0, model.predict(train), -1)
    tested = test.any(axis=1)
    expected = ndcg_score(test[tested], scores[tested], k=5)
    assert ox.evaluate(model, train, test, k=5)["ndcg"] == pytest.approx(expected)


def test_the_popularity_baseline():
    train = frame(u="ad", v="cd", w="bcd")
    # By popularity d, c, a, b: u gets c and b, and v gets a and b.
    metrics = ox.evaluate("popular", train, frame(u="c", v="b"), 2)
    assert (metrics["mrr"], metrics["recall"], metrics["coverage"]) == (0.75, 1, 0.75)


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (frame(u="a"), "in the training data too"),
        (frame(u="AB"), "items that the model does not know"),
        (frame(U="l"), "users with no history"),
    ],
)
def test_a_test_set_that_cannot_be_predicted_is_pointed_out(test, cause):
    with pytest.warns(ox.RecsysWarning, match=cause) as caught:
        assert ox.evaluate(alphabetical(), frame(u="a"), test, k=3, no_signal="drop")["recall"] == 0
    assert caught[0].filename == __file__


def test_bad_input_is_refused():
    model, one = alphabetical("abc"), [[1, 0, 0]]
    with pytest.raises(ox.DimensionMismatch, match="same users"):
        ox.evaluate(model, one, np.eye(3))
    with pytest.raises(ox.InvalidData, match="both with ids"):
        ox.evaluate(model, one, frame(u="b"))
    with pytest.raises(ox.InvalidData, match="nothing to predict"):
        ox.evaluate(model, one, [[0, 0, 0]])
    with pytest.raises(ox.InvalidConfig, match="k must"):
        ox.evaluate(model, one, [[0, 1, 0]], k=0)
    with pytest.raises(ox.InvalidConfig, match="SLIM or an EASE"):
        ox.evaluate(one, one, one)


def test_a_new_user_is_given_what_is_popular_unless_the_caller_says_otherwise():
    train = frame(u="ad", v="cd", w="bcd", new="")
    model, test = ox.SLIM().fit(train), frame(new="d", u="c")
    hit_rates = {
        no_signal: ox.evaluate(model, train, test, k=1, no_signal=no_signal)["hit_rate"]
        for no_signal in ("popular", "drop", "keep")
    }
    assert hit_rates == {"popular": 1, "drop": 0.5, "keep": 1}
    assert ox.evaluate(model.set_params(fill_popular=False), train, test, k=1)["hit_rate"] == 0.5


@pytest.mark.parametrize("seed", range(4))
def test_no_metric_depends_on_the_names_of_the_items(seed):
    """Many users are new or without signal here. Only equally popular items go by their names."""
    rng = np.random.default_rng(seed)
    weights = random_sparse((60, 60), 0.02, seed).toarray() * rng.uniform(1, 2, (60, 60))
    train, test = (
        random_sparse((80, 60), share, seed + n).toarray() for n, share in enumerate([0.02, 0.1])
    )
    others = np.arange(480)[:, np.newaxis] < 8 * rng.permutation(60)
    train, test = np.vstack([train, others]), np.vstack([test, 0 * others])
    assert len(set(train.sum(axis=0))) == 60

    def metrics(order):
        data, held_out = (ox.Interactions(part[:, order]) for part in (train, test * (train == 0)))
        model = model_with(weights[np.ix_(order, order)], data=data)
        baseline = ox.evaluate("popular", data, held_out, 7)
        return [*ox.evaluate(model, data, held_out, k=7).values(), *baseline.values()]

    assert metrics(rng.permutation(60)) == pytest.approx(metrics(np.arange(60)), rel=1e-12)


def test_repeats_are_hits_when_seen_items_are_allowed():
    metrics = ox.evaluate(alphabetical(), frame(u="a"), frame(u="ac"), k=2, allow_seen=True)
    assert (metrics["recall"], metrics["mrr"]) == (0.5, 1)


def test_scikit_learn_searches_a_matrix_and_points_to_tune_for_interactions():
    X = shaped_like(300, 100, 6000)
    search = GridSearchCV(ox.SLIM(), {"lambda_l2": [0.01, 100]}, cv=2).fit(X)
    assert search.best_params_ == {"lambda_l2": 100}
    model = ox.SLIM().fit(X[:200])
    assert model.score(X[200:]) == ox.evaluate(model, *ox.split(X[200:]))["ndcg"]
    for run in (search.fit, lambda data: cross_val_score(ox.SLIM(), data)):
        with pytest.raises(ox.InvalidConfig, match="Use tune"):
            run(ox.Interactions(X))
