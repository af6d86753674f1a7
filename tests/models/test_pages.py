"""A shop's other pages: the cart, the mailing, and what new customers get."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from oxicuda_py.cli import main
from tests import logs


@pytest.fixture(scope="module")
def orders():
    rows = logs.shop()
    return rows.assign(order_id=rows.groupby(["user", "timestamp"]).ngroup())


def test_the_blend_grows_with_the_root_of_the_history(orders):
    model = ox.SLIM(popularity_blend=3).fit(orders)
    plain = model.item_model_.with_parameters(popularity_blend=0)
    typical = np.exp(np.log(orders.groupby("user")["item"].nunique()).mean())
    shares = model.item_popularity_ / model.item_popularity_.sum()
    for history in ([], [5], [5, 6, 7, 8]):
        added = model.predict(items=history) - plain.predict(items=history)
        assert_allclose(added, 3 * shares * np.sqrt(max(len(history), 1) / typical), atol=1e-6)


@pytest.mark.parametrize("has_times", [True, False])
def test_an_order_is_one_step_whatever_the_times_of_its_lines(orders, has_times):
    model = ox.SLIM(fade=1).fit(orders)
    rows = [(1, 5, 0, "a"), (1, 7, 0, "b"), (1, 6, 9, "a"), (1, 8, 60, "c")]
    history = pd.DataFrame(rows, columns=["user", "item", "timestamp", "order_id"])
    history["timestamp"] += 1_700_000_000
    history = history if has_times else history.drop(columns="timestamp")
    assert_array_equal(model.predict(history)[0], model.predict(items=[[5, 6], 7, 8]))
    lines = ox.read_interactions(history, basket_column=False)
    steps = [[5, 7], 6, 8] if has_times else [5, 7, 6, 8]
    assert_array_equal(model.predict(lines)[0], model.predict(items=steps))
    renamed = ox.read_interactions(history.rename(columns={"order_id": "Bon"}), basket_column="Bon")
    assert_array_equal(model.predict(renamed), model.predict(history))


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_together_fits_a_row_for_each_basket_and_counts_those_of_guests(orders, kind):
    log = orders.assign(user=orders["user"].mask(orders["order_id"] % 3 == 0))
    only_guests = log["order_id"] % 30 == 0
    log = pd.concat([log, log[only_guests].drop_duplicates("order_id").assign(item=99)])
    by_basket = kind().fit(log[["order_id", "item"]].rename(columns={"order_id": "user"}))
    model = kind(together=True).fit(log)
    assert 99 in model.item_ids_ and 99 not in kind().fit(log).item_ids_
    assert_allclose(model.predict(items=[3, 99]), by_basket.predict(items=[3, 99]), atol=1e-4)
    assert_array_equal(ox.refit(model, log).item_popularity_, by_basket.item_popularity_)
    train, test = ox.split(log)
    earlier = log[log["timestamp"] < test.times.min().astype("M8[s]").astype(int)]
    assert kind(together=True).fit(train).item_popularity_.sum() == len(earlier)


def test_a_search_for_baskets_is_judged_and_served_as_one(orders):
    result = ox.backtest(ox.SLIM(), orders, 5, tune=True, together=True)
    assert result.protocol == "together" and result.model.together and not result.model.repeats
    train, test = ox.split(orders)
    assert result.model.item_popularity_.sum() == len(train.to_frame(events=True))
    assert ox.evaluate(result.model, train, test, 5) == result.metrics


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
@pytest.mark.parametrize("log", [logs.shop(), logs.browsing()], ids=["orders", "kinds"])
def test_the_users_for_an_item_are_those_who_score_it_highest(kind, log):
    model, item = kind(fade=0.5, popularity_blend=1).fit(log), 9
    scores = pd.Series(model.predict(log)[:, item]).sort_values(ascending=False, kind="stable")
    buyers = log.loc[(log["item"] == item) & (log.get("event", "buy") == "buy"), "user"]
    for allow_seen, expected in ((None, scores.drop(buyers.unique())), (True, scores)):
        for k in (7, 10_000):
            found = model.recommend_users(log, item, k, allow_seen=allow_seen)
            assert list(found) == ["user", "score"]
            assert_array_equal(found["user"], expected.index[:k])
            assert_array_equal(found["score"], expected[:k])
    with pytest.raises(ox.UnknownId):
        model.recommend_users(log, 12345)


def test_the_command_writes_the_users_for_an_item(orders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders.to_csv("orders.csv", index=False)
    (model := ox.SLIM().fit("orders.csv")).save("m.npz")
    assert main(["users", "m.npz", "orders.csv", "--item", "9", "-k", "4", "-o", "mail.csv"]) == 0
    found = pd.read_csv("mail.csv", dtype={"user": str})
    assert found["user"].tolist() == model.recommend_users("orders.csv", 9, 4)["user"].tolist()


def test_a_report_by_length_of_history_parts_the_users(orders):
    train, test = ox.split(orders, test_fraction=0.6)
    result = ox.evaluate(ox.SLIM().fit(train), train, test, baselines=True)
    lengths = pd.Series(np.diff(train.seen.indptr), train.user_ids)[result.per_user.index]
    bands = pd.cut(lengths, [-1, 0, 1, 4, 19], labels=["0", "1", "2-4", "5-19"])
    expected = result.per_user["ndcg"].groupby(bands, observed=True).mean()
    found = {band: part.metrics["ndcg"] for band, part in result.by_history.items()}
    assert found == pytest.approx(expected.to_dict()) and len(found) > 2
    assert found["0"] == result.baselines["popular"].by_history["0"].metrics["ndcg"]
