"""A model reads later logs as its own was read, wherever that suits them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.data.interactions import reading_of, under_rule
from oxicuda_py.io import read_for_model
from oxicuda_py.models.training_data import join
from tests.data.samples import BODY, CLEAN, EXPECTED
from tests.data.views import entries, seen, times

ORDERS = pd.DataFrame(
    [
        ("ann", "1", "tea", 12, "01/02/2024"),
        ("ann", "1", "jam", 2, "01/02/2024"),
        (None, "2", "jam", 1, "02/02/2024"),
        ("bob", "3", "tea", 600, "03/02/2024"),
        ("ann", "4", "tea", -1, "04/02/2024"),
        ("cat", "5", "jam", -3, "05/02/2024"),
    ],
    columns=["Email", "order_id", "Ware", "Quantity", "Day"],
)
BOUGHT = {("ann", "tea"), ("ann", "jam"), ("bob", "tea")}
COLUMNS = {"user_column": "Email", "item_column": "Ware", "time_format": "dmy"}
RECIPE = COLUMNS | {"time_column": "Day", "skip_missing": True, "skip_returns": True}


@pytest.fixture
def orders():
    return ox.read_interactions(ORDERS, binary=True, **RECIPE)


@pytest.fixture
def follow(tmp_path):
    def read_like(data, content, **given):
        (path := tmp_path / "next.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_for_model(path, data.rule, reading_of(data).options, **given)

    return read_like


def test_the_recipe_has_what_was_given_and_outlasts_every_change():
    given = RECIPE | {"user_column": np.int64(0), "item_column": "ware", "min_item_count": 1}
    data = ox.read_interactions(ORDERS, **given)
    changed = [*ox.split(data, "time"), data.select(users="ann"), join(data, data)]
    changed += [under_rule(data, ox.ValueRule(binary=True)), ox.read_interactions(data)]
    for each in (data, *changed):
        assert json.loads(json.dumps(reading_of(each).options)) == RECIPE | {"min_item_count": 1}


def test_a_saved_model_reads_frames_by_its_recipe(orders, tmp_path):
    ox.EASE(half_life=3).fit(orders).save(tmp_path / "model.npz")
    model = ox.load(tmp_path / "model.npz")
    assert model.item_model_.reading == RECIPE
    np.testing.assert_array_equal(model.predict(ORDERS), model.predict(orders))
    own = ORDERS[3:4]
    assert model.recommend(ORDERS, allow_seen=True, candidates=own).to_frame().shape[0] == 1
    assert model.predict(ORDERS, pairs=own) == model.predict(orders, pairs=[("bob", "tea")])
    assert ox.evaluate(model, ORDERS, own, allow_seen=True, baselines=True).metrics["recall"] == 1


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", "~"), {"separator": "~"}),
        (BODY.replace(",", "~").replace("\n", "~2024-01-31 10:00\n"), {"separator": "~"}),
        (CLEAN.replace(",", " "), {"separator": " "}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "~").encode("utf-16"), {"encoding": "utf-16", "separator": "~"}),
        ("Export 7,of 9\n3,4\n" + BODY, {"skip_rows": 2}),
        ("0,1,2\n" + BODY, {"header": True}),
        ("Kunde,Artikel,Note\n" + BODY, {"user_column": 0, "item_column": 1, "rating_column": 2}),
        (
            "".join(f"{i},{r},{u},x\n" for (u, i), r in EXPECTED.items()),
            {"user_column": 2, "item_column": 0, "rating_column": 1},
        ),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    ],
)
def test_a_recipe_reads_its_own_log_and_leaves_a_plain_one_alone(read, follow, text, options):
    data = read(text, **options)
    for log in (text, CLEAN, BODY):
        assert entries(follow(data, log)) == EXPECTED


@pytest.mark.parametrize("time_format", ["dmy", "%d/%m/%Y"])
@pytest.mark.parametrize("day", ["13/02/2024", "02/13/2024", "2024-02-13", "13 Feb 2024"])
def test_another_spelling_of_dates_is_read_as_without_a_recipe(read, follow, time_format, day):
    data = read("user,item,date\nu,a,01/02/2024\n", time_format=time_format)
    assert times(follow(data, f"user,item,date\nu,a,{day}\n")) == {
        ("u", "a"): "2024-02-13T00:00:00"
    }
    with pytest.raises(ox.InvalidData, match="Line 3: the time is 'x'"):
        follow(data, f"user,item,date\nu,a,{day}\nu,b,x\n")


def test_an_argument_overrules_the_recipe_and_minimum_counts_are_for_fits(follow):
    data, text = ox.read_interactions(ORDERS, min_user_count=2, **RECIPE), ORDERS.to_csv()
    assert seen(follow(data, text)) == BOUGHT
    assert follow(data, text, for_fit=True).user_ids.tolist() == ["ann"]
    changed = follow(data, text, for_fit=True, user_column="order_id", min_user_count=0)
    assert changed.user_ids.tolist() == ["1", "2", "3"]
    assert follow(changed, text, for_fit=True).user_ids.tolist() == ["1", "2", "3"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rating_column": "Quantity"},
        {"duplicates": "sum"},
        {"skip_returns": True},
        {"skip_returns": True, "rating_column": False},
        {"threshold": 1},
        {"threshold": 1, "binary": True},
    ],
)
def test_returns_are_no_purchases_and_erase_none(follow, options):
    data = ox.read_interactions(ORDERS, **COLUMNS, **options)
    for each in (data, follow(data, ORDERS.to_csv())):
        assert (set(entries(each)), len(each.to_frame(events=True))) == (BOUGHT, 3)


def test_quantities_and_returns_count_only_when_asked():
    def value(**options):
        return entries(ox.read_interactions(ORDERS, **COLUMNS, **options))["ann", "tea"]

    assert value() == value(skip_returns=False) == 1
    assert value(rating_column="Quantity") == value(threshold=2) == value(duplicates="sum") == 12
    assert value(rating_column="Quantity", skip_returns=False) == -1
    net = ox.read_interactions(ORDERS, **COLUMNS, threshold=1, duplicates="sum")
    assert entries(net)["ann", "tea"] == 11
    with pytest.raises(ox.InvalidConfig, match="a column of quantities"):
        ox.read_interactions([("u", "a")], skip_returns=True)


def test_a_recipe_for_lists_does_not_hide_a_fault_in_a_table(read, follow):
    lists = "1 10 5\n2 20 3\n"
    data = read(lists, format="lists")
    assert entries(follow(data, lists)) == entries(data)
    with pytest.raises(ox.InvalidData, match="Line 6 has 2 fields"):
        follow(data, CLEAN + "u4,b\n")


def test_a_model_of_an_earlier_release_reads_its_log_as_that_did():
    recipe = ox.ItemModel.load(Path(__file__).parents[1] / "released/0.3.0/slim.npz").reading
    orders = ORDERS.rename(columns={"Email": "user", "Ware": "item"})
    data = read_for_model(orders, ox.ValueRule(), recipe)
    assert (entries(data)["ann", "tea"], entries(data)["bob", "tea"], data.times) == (-1, 600, None)
