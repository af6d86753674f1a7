"""What a split and a search decide when they are not told, and what a tuned model keeps of it."""

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from tests import logs
from tests.data.views import seen

pytestmark = pytest.mark.filterwarnings("ignore:The best")

SHOP, SESSIONS = logs.shop(), logs.sessions(600)
NO_REPEATS = SHOP.drop_duplicates(["user", "item"])
ONE_TRIAL = {"lambda_l2": 100, "k": 5}


def lists_own_item(model):
    return 3 in model.recommend(items=[3], k=80).items


@pytest.mark.parametrize(
    ("log", "repeats", "arguments", "are_allowed"),
    [
        (SHOP, {}, {}, True),
        (SHOP, {}, {"validation": "last"}, True),
        (SHOP.sort_values("timestamp").drop(columns="timestamp"), {}, {}, True),
        (SHOP, {"repeats": False}, {}, False),
        (SHOP, {}, {"allow_seen": False}, False),
        (NO_REPEATS, {}, {}, False),
        (pd.concat([NO_REPEATS, SHOP[::40]]), {}, {}, False),
        (NO_REPEATS, {}, {"allow_seen": True}, True),
    ],
)
def test_repeats_are_served_as_they_were_tuned(log, repeats, arguments, are_allowed, tmp_path):
    found = ox.tune(ox.EASE(**repeats), log, **ONE_TRIAL, **arguments)
    assert found.choices.about("repeats").startswith("allowed" if are_allowed else "not listed")
    found.model.save(path := tmp_path / "model.npz")
    for model in (found.model, ox.load(path), ox.ItemModel.load(path), ox.refit(path, log)):
        assert lists_own_item(model) == are_allowed


@pytest.mark.parametrize(
    ("log", "method", "protocol"),
    [
        (SHOP, "time", "by user"),
        (SESSIONS, "time", "next item"),
        (SHOP.assign(user=SHOP.groupby(["timestamp", "user"]).ngroup()), "time", "together"),
        (NO_REPEATS.assign(timestamp=1_700_000_000).sort_values("item"), "random", "by user"),
    ],
    ids=["customers", "sessions", "baskets", "the day of the export"],
)
def test_the_log_decides_the_split_and_what_is_predicted(log, method, protocol):
    found = ox.tune(ox.EASE(), log, **ONE_TRIAL)
    assert (found.validation, found.evaluation.protocol) == (method, protocol)
    result = ox.backtest(ox.EASE(), log, 5)
    assert result.protocol == protocol
    for choices in (found.choices, result.choices):
        assert method in choices.about("split")


def test_a_split_keeps_the_future_from_training_and_its_repeats_for_who_may_list_them():
    train, test = ox.split(SHOP)
    assert train.times.max() < test.times.min() and not seen(train) & seen(test)
    later = SHOP[SHOP["timestamp"] > train.times.max().astype("M8[s]").astype(int)]
    for repeats, pairs in ((False, seen(test)), (True, seen(ox.read_interactions(later)))):
        result = ox.evaluate(ox.EASE(repeats=repeats).fit(train), train, test, details=True)
        assert result.counts["pairs"] == len(pairs)


@pytest.mark.parametrize("size", [{}, {"n_test": 2}, {"test_fraction": 0.3}])
@pytest.mark.parametrize("keep_repeats", [None, True, False])
def test_no_basket_is_cut_in_two(size, keep_repeats):
    parts = ox.split(SHOP, "last", keep_repeats=keep_repeats, **size)
    train, test = (part.to_frame(events=True).groupby("user")["time"] for part in parts)
    assert len(test) > 250 and (train.max()[test.min().index] < test.min()).all()


@pytest.mark.parametrize("method", ["random", "last", "users"])
def test_a_moment_conflicts_with_any_other_split(method):
    with pytest.raises(ox.InvalidConfig, match="moment to split at needs"):
        ox.tune(ox.EASE(), SHOP, validation=method, at="2024-04-01")
    with pytest.raises(ox.InvalidConfig, match="moment to split at needs"):
        ox.backtest(ox.EASE(), SHOP, method=method, at="2024-04-01")


def test_what_a_search_chose_is_searched_again_and_what_the_user_set_is_not(tmp_path):
    first = ox.tune(ox.EASE(rarity_shift=0.1), SHOP, k=5)
    first.model.save(path := tmp_path / "model.npz")
    for model in (first.model, ox.load(path), ox.refit(path, SHOP)):
        again = ox.tune(model, SHOP, k=5)
        assert list(again.trials) == list(first.trials) and "rarity_shift" not in again.trials
        assert again.model.get_params() == first.model.get_params()
    assert not ox.tune(first.model, NO_REPEATS, **ONE_TRIAL).model.repeats


def with_a_late_hit():
    """Item 500 has two buyers in the past, and many after the cut. So has user 900 items."""
    start, end = SHOP["timestamp"].min(), SHOP["timestamp"].max()
    rows = [(user, 500, start if user < 2 else end) for user in range(30)]
    rows += [(900, item, start if item < 2 else end) for item in range(30)]
    return pd.concat([SHOP, pd.DataFrame(rows, columns=SHOP.columns)])


@pytest.mark.parametrize("count", ["min_item_count", "min_user_count"])
def test_minimum_counts_hold_for_what_each_fit_sees(count):
    data = ox.read_interactions(with_a_late_hit(), **{count: 5})
    rare = (0, 500) if count == "min_item_count" else (900, 0)
    train, _ = ox.split(data)
    assert rare in seen(data) and rare not in seen(train)
    past = ox.read_interactions(with_a_late_hit().query("timestamp < 1_713_000_000"), **{count: 5})
    judged = ox.backtest(ox.EASE(), data, at=1_713_000_000).model
    assert judged.item_popularity_.sum() == past.matrix.nnz
    assert ox.tune(ox.EASE(), data, **ONE_TRIAL).model.item_popularity_.sum() == data.matrix.nnz


def test_a_table_of_items_brings_back_no_rare_item_but_adds_the_new():
    data = ox.read_interactions(SHOP, min_item_count=20)
    assert data.shape[1] < 80
    model = ox.EASE().fit(data, item_features=logs.catalogue())
    for each in (model, ox.refit(model, SHOP), ox.refit(model, data)):
        assert set(each.item_ids_) == {*data.item_ids, *range(80, 88)}


def test_a_stray_time_is_neither_the_test_nor_the_end_of_the_tuning():
    is_early = SHOP["timestamp"] < 1_713_000_000
    train, test = (
        pd.concat([SHOP[is_early], SHOP[:2].assign(timestamp=4_000_000_000)]),
        SHOP[~is_early],
    )
    model = ox.tune(ox.EASE(half_life=9), train, **ONE_TRIAL).model
    assert np.datetime64(model.item_model_.tuning["until"]) < np.datetime64(1_713_000_000, "s")
    assert ox.evaluate(model, train, test)["hit_rate"] > 0.5
