"""Filters by an item's details, in the library and in the command."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.data.amounts import amounts
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.errors import InvalidConfig, InvalidData, RecsysWarning

PRODUCTS = [
    ("001", "Tea", "4,50", "Acme, Inc.", "yes", "007"),
    ("002", "tea|Gifts", "£5", "Acme", "no", "7"),
    ("003", "JAM", "20.00 USD", "", "TRUE", ""),
    ("004", "Jam", "4", "", "", ""),
    ("004", "Jam", "£1,299.00", "", "", "500 g"),
    ("005", "", "n/a", "", "", ""),
]


@pytest.fixture
def shop(data):
    items = pd.DataFrame(
        PRODUCTS, columns=["item", "Category", "Price", "brand", "organic", "code"]
    )
    model = ox.SLIM(backend="numpy").fit(data, item_features=items)
    model.save("m.npz")
    return model


@pytest.mark.parametrize(
    ("where", "flags", "expected"),
    [
        ({"category": "TEA"}, ["category=TEA"], "12"),
        ({"category": ("gifts", "jam", "milk")}, ["category=gifts, jam,milk"], "234"),
        ({"price": {"min": 5, "max": 20}}, ["price=5..20"], "23"),
        ({"price": {"min": Decimal(5), "max": "20"}}, ["price>=5", "price <= 20"], "23"),
        ({"price": {"min": 1000, "max": None}}, ["price=1000.."], "4"),
        ({"price": {"max": 4.5}}, ["price=..4,50"], "14"),
        ({"price": {"min": 21, "max": 1000}}, ["price=21..1000"], ""),
        ({"price": 4.5}, ["price=4.5"], "1"),
        ({"price": np.array([4, 20])}, ["price=4,20"], "34"),
        ({"category": "tea", "price": {"min": 5}}, ["category=tea", "price>=5"], "2"),
        ({"brand": "acme, inc."}, [r"brand=acme\, inc."], "1"),
        ({"organic": True}, ["organic=true"], "13"),
        ({"organic": False}, ["organic=no"], "2"),
        ({"code": "007"}, ["code=007"], "1"),
        ({"code": 7}, ["code=7"], "2"),
    ],
)
def test_a_condition_ranks_as_its_items_would_as_candidates(
    shop, data, oxicuda, where, flags, expected
):
    items = [f"00{digit}" for digit in expected]
    assert sorted(shop.recommend(items=["000"], where=where).items) == items
    lists = shop.recommend(data, 2, candidates=items).items
    assert shop.recommend(data, 2, where=where).items == lists
    assert next(shop.recommend_batches(data, 2, where=where)).items == lists
    assert shop.similar_items(where=where).equals(shop.similar_items(candidates=items))
    words = [word for flag in flags for word in ("--where", flag)]
    assert (
        sorted(row[1] for row in oxicuda("recommend m.npz --history 000", *words).rows[1:]) == items
    )
    assert {row[0] for row in oxicuda("similar m.npz 000", *words).rows[1:]} <= {*items}


def test_other_filters_and_popular_items_stay_within_it(shop):
    filters = {"where": {"price": {"max": 20}}, "available": "organic", "exclude": ["003"]}
    assert shop.recommend(items=[], no_signal="popular", **filters).items == ["001"]
    assert len(shop.recommend(items=["000"], where={}).items) == 10
    assert shop.recommend(items=["000"], where={"category": []}).items == []


def test_a_value_that_no_item_has_gives_an_empty_list(shop):
    with pytest.warns(RecsysWarning, match="No item has .'tae'.*'tea'"):
        assert shop.recommend(items=["000"], where={"category": "tae"}).items == []


@pytest.mark.parametrize(
    "where",
    [
        "category=tea",
        {"colour": "red"},
        {"category": None},
        {"category": [["tea"]]},
        {"price": {"minimum": 5}},
        {"price": {"min": "five"}},
        {"price": {"min": np.nan}},
        {"price": {"min": 20, "max": 5}},
    ],
)
def test_a_faulty_condition_is_refused(shop, where):
    with pytest.raises(InvalidConfig, match="where"):
        shop.recommend(items=["000"], where=where)


@pytest.mark.parametrize(
    "flags", ["price>5", "price", "price=", "brand!=a", "brand=a brand=b", "price>=1 price=2..3"]
)
def test_a_faulty_flag_shows_the_spellings(shop, oxicuda, flags):
    words = [f"--where={flag}" for flag in flags.split()]
    assert "price=5..20" in oxicuda("similar m.npz", *words, status=1).err


def test_codes_are_not_taken_for_the_numbers_in_them(data):
    codes = ["ABC123", "XYZ123", "123", "2053013555631882655", "2053013555631882656", "1", "Y"]
    items = pd.DataFrame({"item": data.item_ids[1:8], "code": codes})
    model = ox.SLIM(backend="numpy").fit(data, item_features=items)
    for item, code in items.to_numpy():
        for value in (code, int(code) if code.isdigit() else code):
            assert model.recommend(items=["000"], where={"code": value}).items == [item]


def test_a_cell_that_is_no_number_is_named(shop):
    with pytest.raises(InvalidData, match="'code' holds '500 g' for the item '004'"):
        shop.recommend(items=["000"], where={"code": {"min": 1}})


@pytest.mark.parametrize(
    "column",
    [
        {"4,50": 4.5, "1.299": 1299, "1,299": 1.299, "1.234,5 €": 1234.5, "5,- Kč": 5},
        {"4.50": 4.5, "1,299": 1299, "$1.299": 1.299, ".5": 0.5, "Rs. 1,29,999": 129999},
        {"1,299": 1299, "1.299": 1.299, "1.299 €": 1299, "12": 12},
        {"1\u202f299,00 zł": 1299, "CHF 1\u2019299.50": 1299.5, "-$5": -5, "R$ 0,125": 0.125},
        {"1e-05": 0.00001, "15%": 15, "1,2,3": None, "5-10": None, "free": None, "2 kg": None},
    ],
)
def test_prices_are_read_as_shops_write_them(column):
    assert amounts(column) == {text: n for text, n in column.items() if n is not None}


def test_only_the_first_request_parses_the_table(shop, monkeypatch):
    shop.recommend(items=["000"], where={"category": "tea", "price": {"min": 5}})
    monkeypatch.delattr(ItemTable, "cells")
    assert shop.recommend(items=["000"], where={"category": "jam", "price": {"max": 5}}).items == [
        "004"
    ]


def test_one_request_needs_numpy_alone(shop):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['pandas', 'pyarrow', 'scipy', 'numba']));"
        "import oxicuda_py as ox; where = {'category': 'tea', 'price': {'min': 5}};"
        "print(*ox.ItemModel.load('m.npz').recommend(items=['000'], where=where).items)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "002\n"
