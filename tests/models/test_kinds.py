"""A target among kinds of event: what is read, scored, tuned, judged and saved."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from oxicuda_py.cli import main
from tests import logs

WEIGHTS = {"kind_weights": {"cart": 2, "buy": -0.5}, "own_weights": {"view": 0.3, "cart": -1}}


@pytest.fixture(scope="module")
def log():
    return logs.browsing()


def dense_by_kind(log, model, fade):
    """Each kind's histories as a users × items array, in plain Python."""
    users, items = np.unique(log["user"]), pd.Index(model.item_ids_)
    found = {kind: np.zeros((len(users), len(items))) for kind in set(log["event"])}
    for row, (_, own) in enumerate(log.groupby("user")):
        ages = own["timestamp"].rank(method="dense", ascending=False) - 1
        for item, kind, age in {*zip(own["item"], own["event"], ages, strict=True)}:
            cell = row, items.get_loc(item)
            found[kind][cell] = 1 if fade is None else found[kind][cell] + (1 + age) ** -fade
    return found


def test_the_kind_that_is_named_like_a_purchase_is_the_target(log):
    data = ox.read_interactions(log.replace({"event": {"buy": "Order Completed"}}))
    assert data.rule.target_event == "order completed"
    assert "order completed" in data.choices.about("target")
    assert data.matrix.nnz == len(log.drop_duplicates(["user", "item"])) == data.matrix.sum()
    assert len(data.to_frame(events=True).query("event == 'cart'")) == sum(log["event"] == "cart")
    assert ox.read_interactions(log, target_event="CART").rule.target_event == "cart"
    assert ox.read_interactions(log, target_event=False).rule == ox.ValueRule()
    assert ox.read_interactions(log[log["event"] != "buy"]).rule == ox.ValueRule()


def test_a_target_that_cannot_be_told_or_found_is_refused(log):
    with pytest.raises(ox.InvalidData, match="target_event='purchase'"):
        ox.read_interactions(log.replace({"event": {"cart": "purchase"}}))
    with pytest.raises(ox.InvalidData, match=r"no event of the kind 'bye'.*'view'"):
        ox.read_interactions(log, target_event="bye")
    with pytest.raises(ox.InvalidData, match="event_column"):
        ox.read_interactions(log.drop(columns="event"), target_event="buy")


@pytest.mark.parametrize("fade", [None, 0.5])
@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_scores_follow_the_formula(log, kind, fade):
    model = kind(fade=fade, **WEIGHTS).fit(log)
    ones, histories = dense_by_kind(log, model, None), dense_by_kind(log, model, fade)
    weights, expected = model.weights_ @ np.eye(len(model.item_ids_)), 0
    for name, own in WEIGHTS["own_weights"].items():
        converted, n_users = (ones[name] * ones["buy"]).sum(axis=0), ones[name].sum(axis=0)
        rates = (converted / (converted.sum() / n_users.sum()) + 20) / (n_users + 20)
        expected += own * histories[name] * rates
    for name, history in histories.items():
        expected += WEIGHTS["kind_weights"].get(name, 1) * history @ weights
    assert_allclose(model.predict(log), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_every_route_ranks_with_the_same_bits(log, kind, backend):
    data = ox.read_interactions(log[log["user"] < 40])
    model = kind(popularity_blend=2, fade=1, backend="cpu", **WEIGHTS).fit(log)
    model.set_params(backend=backend)
    for filters in ({}, {"candidates": list(range(0, 60, 2))}, {"allow_seen": True}):
        batch = model.recommend(data, 8, **filters)
        for row, user in enumerate(data.user_ids):
            one = model.recommend(data, 8, users=user, **filters)
            assert_array_equal(one.indices, batch.indices[row])
            assert_array_equal(one.scores, batch.scores[row])
    assert_array_equal(batch.scores, -np.sort(-model.predict(data))[:, :8])
    pairs = batch.to_frame()
    assert_array_equal(model.predict(data, pairs=pairs[["user", "item"]]), pairs["score"])


def test_only_the_target_makes_an_item_seen(log):
    model = ox.SLIM().fit(log)
    assert model.recommend(items=[{3: "view"}, {4: "cart"}], k=2).items == [4, 3]
    assert {3, 4}.isdisjoint(model.recommend(items=[{3: "buy"}, {4: "buy"}], k=50).items)
    assert_array_equal(model.predict(items=[3]), model.predict(items={3: "buy"}))
    with pytest.raises(ox.InvalidData, match="'click' is no kind"):
        model.recommend(items={3: "click"})
    with pytest.raises(ox.InvalidData, match="'click'"):
        model.recommend(log.replace({"event": {"view": "click"}}))
    with pytest.raises(ox.InvalidData, match="target_event"):
        model.recommend(ox.read_interactions(log.drop(columns="event")))


@pytest.mark.parametrize("values", [None, {"view": 1, "cart": 3, "buy": 5}])
def test_explanations_and_exports_add_up_to_the_scores(log, values):
    data = ox.read_interactions(log, event_values=values)
    model = ox.SLIM(popularity_blend=2, own_weights={"view": 0.3}).fit(data)
    own = log.loc[log["user"] == 7, ["item", "event"]].drop_duplicates()
    scores, table = model.predict(data, users=7), pd.concat(model.weight_batches())
    for item in (own["item"].iloc[0], 59):
        parts = model.explain(data, item, user=7)
        assert parts["contribution"].sum() == pytest.approx(scores[item], abs=1e-5)
    history, size = own.assign(value=1.0), len(own)
    if values:
        strongest = own.assign(value=own["event"].map(values)).groupby("item")["value"].max()
        history, size = pd.concat([history, strongest.reset_index()]), strongest.sum()
    history = pd.concat([history, pd.DataFrame({"value": [size**0.5]})])
    rows = table.fillna({"item": -1, "event": ""}).merge(history.fillna({"item": -1, "event": ""}))
    sums = (rows["value"] * rows["weight"]).groupby(rows["neighbor"]).sum()
    assert_allclose(sums, scores[sums.index], atol=1e-5)
    assert len(sums) == np.count_nonzero(scores)


def test_without_times_only_targets_are_held_out(log):
    train, test = ox.split(log.drop(columns="timestamp"))
    before, after = (part.to_frame(events=True)["event"] for part in (train, test))
    assert set(after) == {"buy"}
    assert pd.concat([before, after]).value_counts().equals(log["event"].value_counts())


def test_a_model_that_has_seen_the_held_out_purchases_is_refused(log):
    """They add no pair to X, since each was viewed before."""
    train, test = ox.split(timeless := log.drop(columns="timestamp"))
    for parts in ((train, test), (train.to_frame(events=True), test.to_frame(events=True))):
        assert ox.evaluate(ox.SLIM().fit(parts[0]), *parts)["ndcg"] > 0
        with pytest.raises(ox.InvalidData, match="fitted on the test data"):
            ox.evaluate(ox.SLIM().fit(timeless), *parts)


def test_only_targets_are_hits_whether_or_not_the_test_has_kinds(log):
    cut = log["timestamp"].quantile(0.8)
    train, test = log[log["timestamp"] < cut], log[log["timestamp"] >= cut]
    model, purchases = ox.SLIM().fit(train), test[test["event"] == "buy"]
    result = ox.evaluate(model, train, test, details=True)
    assert result.counts["pairs"] == len(purchases)
    assert result.metrics == ox.evaluate(model, train, purchases.drop(columns="event"))
    assert ox.evaluate(model, train, test, next_item=True, details=True).counts["pairs"] == len(
        purchases
    )


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_a_search_values_the_kinds_and_is_judged_beside_their_rates(log, kind):
    timeless = log.drop(columns="timestamp")
    result = ox.backtest(kind(), timeless, 5, tune=True)
    assert result.strongest == "converting"
    assert result.metrics["ndcg"] > 0.97 * result.baselines["converting"].metrics["ndcg"]
    assert result.model.own_weights["cart"] > result.model.own_weights["view"] > 0
    held = ox.tune(kind(own_weights={"view": 0.5}), timeless, k=5)
    assert held.model.own_weights == {"view": 0.5} and "kind_weights" in held.best_params


def test_a_kind_that_means_dislike_comes_out_negative():
    """Each user rejects items of one range, and buys from any other."""
    random, rows = np.random.default_rng(0), []
    for user in range(600):
        liked, disliked = (3 * np.arange(12) + n for n in random.permutation(3)[:2])
        rows += [(user, item, "buy") for item in random.choice(liked, 2, replace=False)]
        rows += [(user, item, "view") for item in random.choice(36, 7)]
        rows += [(user, item, "hide") for item in random.choice(disliked, 5, replace=False)]
    model = ox.tune(ox.SLIM(), pd.DataFrame(rows, columns=["user", "item", "event"]), k=5).model
    assert model.kind_weights["hide"] < 0 < model.kind_weights["buy"]


def test_the_command_keeps_the_kinds_through_a_night(log, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv", index=False)
    assert main(["tune", "log.csv", "-o", "m.npz"]) == 0
    assert "--target-event" in capsys.readouterr().err
    before = ox.ItemModel.load("m.npz").predict(log)
    assert main(["refit", "m.npz", "log.csv"]) == 0
    assert_array_equal(ox.load("m.npz").predict(log), before)
    broken = {
        "no event of the kind 'buy'": log[log["event"] != "buy"],
        "0 'cart' events": log.replace({"event": {"cart": "basket"}}),
        "kinds of event": log.rename(columns={"event": "Ereignis"}),
    }
    for cause, rows in broken.items():
        rows.to_csv("log.csv", index=False)
        assert main(["refit", "m.npz", "log.csv"]) == 1
        assert cause in capsys.readouterr().err
