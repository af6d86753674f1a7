"""Several k, intervals, baselines, foreign lists and held-out users."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import oxicuda_py as ox
from bench.datasets import shaped_like
from tests.data.views import entries, seen
from tests.evaluation.logs import drifting_log

TRAIN, TEST = ox.split(shaped_like(200, 80, 3000))


@pytest.fixture(scope="module")
def model():
    return ox.SLIM(lambda_l2=30).fit(TRAIN)


def test_several_k_are_each_what_one_gives(model):
    together = ox.evaluate(model, TRAIN, TEST, k=[3, 500])
    apart = {
        f"{name}@{k}": v for k in (3, 500) for name, v in ox.evaluate(model, TRAIN, TEST, k).items()
    }
    assert together == apart


def test_intervals_and_comparisons_are_students(model):
    ours, theirs = (ox.evaluate(each, TRAIN, TEST, details=True) for each in (model, "popular"))
    assert ours.metrics == ox.evaluate(model, TRAIN, TEST)
    assert ours.per_user.index.tolist() == np.flatnonzero(np.diff(TEST.matrix.indptr)).tolist()
    a, b = ours.per_user["ndcg"], theirs.per_user["ndcg"]
    expected = [a.mean(), *stats.ttest_1samp(a, 0).confidence_interval(0.9)]
    assert ours.intervals(0.9).loc["ndcg"].tolist() == pytest.approx(expected)
    paired, shuffled = stats.ttest_rel(a, b), ox.Evaluation(theirs.metrics, theirs.per_user[::-1])
    lead = ours.compare(shuffled).loc["ndcg"]
    assert [lead["low"], lead["high"]] == pytest.approx(list(paired.confidence_interval()))
    assert lead["beyond_noise"] == (paired.pvalue < 0.05)
    assert not ours.compare(ours)["beyond_noise"].any()
    with pytest.raises(ox.InvalidData, match="differ in their k or their users"):
        ours.compare(ox.evaluate(model, TRAIN, TEST.select(users=range(50)), details=True))


def test_one_user_proves_nothing(model):
    one = TEST.select(users=np.diff(TEST.matrix.indptr).argmax())
    ours, theirs = (ox.evaluate(each, TRAIN, one, details=True) for each in (model, "popular"))
    assert ours.intervals().loc["ndcg", ["low", "high"]].tolist() == [0, 1]
    assert not ours.compare(theirs)["beyond_noise"].any()


@pytest.mark.parametrize("order", ["rank", "score"])
def test_a_models_own_lists_score_what_it_does(model, order):
    lists = model.recommend(TRAIN, 20, no_signal="drop").to_frame()[["user", "item", order]]
    shuffled = lists.sample(frac=1, random_state=0) if order == "rank" else lists
    expected = ox.evaluate(model, TRAIN, TEST, k=[5, 20], no_signal="drop")
    assert ox.evaluate(shuffled, TRAIN, TEST, k=[5, 20]) == expected
    assert ox.evaluate(shuffled, TRAIN.matrix, TEST.matrix, k=[5, 20]) == expected


def test_foreign_lists_are_judged_as_they_are():
    train, test = [("u", "a"), ("v", "b")], [("u", "new"), ("v", "a")]
    lists = pd.DataFrame({"User ID": "u", "SKU": ["a", "other", "new"], "Score": [9, 0, -1]})
    with pytest.warns(ox.RecsysWarning, match="1 of 2 test users have no recommendations"):
        metrics = ox.evaluate(lists, train, test, k=3)
    assert (metrics["mrr"], metrics["coverage"]) == (1 / 6, 1 / 2)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (pd.DataFrame({"user": [1], "item": [2]}), {}, "need the columns user, item, and rank or"),
        (pd.DataFrame({"user": 1, "item": 2, "rank": [1, 2]}), {}, "list 2 twice for 1"),
        (pd.DataFrame({"user": [1], "item": [2], "rank": ["top"]}), {}, "Row 0.*'top'"),
        ("recent", {}, "needs times"),
        ("trending", {}, "'popular', 'recent'"),
        ("popular", {"k": []}, "k must be"),
        ("popular", {"k": [5, 0]}, "k must be"),
    ],
)
def test_what_cannot_be_judged_says_why(source, arguments, message):
    with pytest.raises(ox.RecsysError, match=message):
        ox.evaluate(source, TRAIN, TEST, **arguments)


def test_the_recent_baseline_follows_a_drifting_log():
    train, test = ox.split(drifting_log(), "time", test_fraction=0.05)
    recent, popular = (
        ox.evaluate(name, train, test, k=5)["ndcg"] for name in ("recent", "popular")
    )
    assert recent > 3 * popular


def test_held_out_users_are_in_no_training_and_lose_no_entry():
    data = ox.Interactions(shaped_like(200, 80, 3000))
    train, histories, test = ox.split(data, "users", n_test=30, history_fraction=0.5)
    users = [{user for user, _ in seen(part)} for part in (train, histories, test)]
    assert len(users[1]) == 30 and users[2] <= users[1] and not users[0] & users[1]
    assert entries(train) | entries(histories) | entries(test) == entries(data)
    assert sum(part.matrix.nnz for part in (train, histories, test)) == data.matrix.nnz
    assert test.matrix.nnz == pytest.approx(histories.matrix.nnz, rel=0.1)
    train, histories, test = ox.split(data, "users")
    expected = ox.evaluate(ox.EASE(lambda_l2=9).fit(train), histories, test)["ndcg"]
    assert ox.tune(ox.EASE(), data, lambda_l2=9, validation="users").best_score == expected


def test_interactions_as_a_frame_and_by_users_or_period():
    log = drifting_log(500)
    data = ox.read_interactions(log, duplicates="sum")
    assert entries(ox.read_interactions(data.to_frame())) == entries(data)
    assert len(data.to_frame(events=True)) == 500
    users = log["user"].unique()[:99][::-1]
    part = data.select(users=users, start="2024-01-10", end=np.datetime64("2024-02-01"))
    rows = log[
        log["user"].isin(users) & (log["time"] >= "2024-01-10") & (log["time"] < "2024-02-01")
    ]
    assert entries(part) == entries(ox.read_interactions(rows, duplicates="sum"))
    assert part.user_ids.tolist() == users.tolist() and part.item_ids is data.item_ids
    with pytest.raises(ox.InvalidData, match="start needs times"):
        TRAIN.select(start="2024-01-01")


@pytest.mark.filterwarnings("ignore:The best")
def test_the_example_goes_from_a_log_to_the_next_days_export(tmp_path, pytestconfig, capsys):
    drifting_log().to_csv(tmp_path / "log.csv", index=False)
    runpy.run_path(pytestconfig.rootpath / "examples/shop.py")["main"](
        tmp_path / "log.csv", tmp_path
    )
    shown = capsys.readouterr().out
    assert "half_life" in shown and "the strongest baseline, 'recent'" in shown
    today, tomorrow = (
        pd.read_parquet(tmp_path / f"{day}.parquet") for day in ("today", "tomorrow")
    )
    assert len(today) == len(tomorrow) == 10 * today["user"].nunique()
    assert today.merge(tomorrow, on=["user", "item"]).empty
