"""Logs and catalogues from real databases."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oxicuda_py as ox
from oxicuda_py.data.interactions import events_of
from oxicuda_py.errors import InvalidConfig, InvalidData

LOG = "SELECT customer, sku, stars AS rating, at AS time FROM orders"
FIT = "fit --backend numpy -o m.npz"


@pytest.mark.parametrize("ending", ["", ";", " -- all of them", "; -- all\n"])
def test_a_query_gives_the_log_that_a_file_gives(shop, ratings, ending):
    found, expected = (
        ox.read_interactions(shop.url, query=LOG + ending),
        ox.read_interactions(ratings),
    )
    assert_array_equal(found.item_ids, expected.item_ids)
    assert "007" in found.item_ids
    assert_array_equal(found.matrix.toarray(), expected.matrix.toarray())
    assert_array_equal(events_of(found).times, events_of(expected).times)


def test_the_order_of_a_query_is_the_order_of_events(shop):
    for order, pick in (("ASC", "max"), ("DESC", "min")):
        query = f"SELECT 'a' AS customer, 'b' AS sku, stars rating FROM orders ORDER BY 3 {order}"
        last = ox.read_interactions(shop.url, query=query).matrix.sum()
        assert [(last,)] == shop(f"SELECT {pick}(stars) FROM orders")


def test_a_model_keeps_its_query_and_still_reads_files(shop, oxicuda):
    oxicuda(FIT, shop.url, "--query", LOG, "--half-life", "30d")
    lists = oxicuda("recommend --backend numpy m.npz", shop.url).rows
    assert lists == oxicuda("recommend --backend numpy m.npz ratings.csv").rows
    shop("INSERT INTO orders VALUES ('u1', '011', 5, 1700600000)")
    assert "+1 events" in oxicuda("update m.npz", shop.url).err
    assert "721 events" in oxicuda("refit --backend numpy m.npz", shop.url).err
    assert oxicuda("evaluate --backend numpy --json m.npz", shop.url).json
    oxicuda("refit --backend numpy --force m.npz ratings.csv")
    model = ox.load("m.npz").set_params(backend="numpy")
    assert len(model.recommend(shop.url, users="u1", k=3).items) == 3
    assert ox.refit(model, shop.url).refitted_["events"] == 721
    assert b"hunter2" not in Path("m.npz").read_bytes()
    assert "://" not in str(model.item_model_.contents)


def test_tune_reads_a_database_and_judges_on_a_file(shop, oxicuda):
    shop("DELETE FROM orders WHERE at > 1700400000")
    lines = Path("ratings.csv").read_text().splitlines()
    Path("later.csv").write_text("\n".join(lines[::6]))
    tune = "tune --backend numpy --model ease --l2 10 -k 3 -o m.npz --validation later.csv"
    assert "hunter2" not in "".join(oxicuda(tune, shop.url, "--query", LOG))
    assert ox.load("m.npz").item_model_.reading["query"] == LOG


def test_a_refit_reads_the_catalogue_again(shop, oxicuda):
    oxicuda(FIT, shop.url, "--query", LOG, "--items-query", "SELECT * FROM products")
    shop("UPDATE products SET title = 'Jam', stock = CAST(sku = '002' AS integer)")
    in_python = ox.refit(ox.load("m.npz").set_params(backend="numpy"), shop.url, force=True)
    oxicuda("refit --backend numpy --force m.npz", shop.url)
    for model in (in_python, ox.load("m.npz")):
        assert model.recommend(items=["001"], available="stock").names == ["Jam"]


def test_a_catalogue_from_a_database_joins_a_log_from_a_file(shop, oxicuda):
    words = "ratings.csv", "--items-query", "SELECT * FROM products"
    assert "--items" in oxicuda(FIT, *words, status=1).err
    assert "--items-query" in oxicuda(FIT, "ratings.csv", "--items", shop.url, status=1).err
    oxicuda(FIT, *words, "--items", shop.url)
    oxicuda("refit --backend numpy m.npz ratings.csv")
    assert ox.load("m.npz").recommend(items=["001"], candidates=["002"]).names == ["Tea 2"]


def test_the_types_of_postgresql(postgres):
    postgres("CREATE TYPE sort AS ENUM ('tea')")
    uuid = "2afd4b0a-9cca-49ee-8776-747698794f25"
    query = (
        f"SELECT '{uuid}'::uuid AS customer, 7::numeric(10) AS sku, 4.50::numeric AS rating, "
        "'2024-01-31 12:00+02'::timestamptz AS time, 'tea'::sort AS sort, 4.5::money AS price, "
        "'{a,b}'::varchar[] AS tags, '{}'::jsonb AS extra, NULL AS extra"
    )
    data = ox.read_interactions(
        postgres.url, query=query, feature_columns=["sort", "price", "tags"]
    )
    assert (data.user_ids[0], data.item_ids[0], data.matrix.sum()) == (uuid, "7", 4.5)
    assert events_of(data).times[0] == np.datetime64("2024-01-31T10:00")
    table = ox.data.interactions.reading_of(data).item_table
    assert [table.texts(name)[0] for name in table.columns] == ["tea", "4.50", "a|b"]


def test_the_loose_types_of_sqlite(sqlite):
    sqlite(
        "CREATE TABLE log (customer, sku, rating)",
        "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000) "
        "INSERT INTO log SELECT NULL, 5, 1 FROM n",
        "INSERT INTO log VALUES (17850.0, 5, 1.2345678), ('007', 9007199254740993, '2'), "
        "(x'00ff', 5, 3), ('.5', 5.0, 4)",
    )
    data = ox.read_interactions(sqlite.url, query="SELECT * FROM log")
    assert data.user_ids.tolist() == [".5", "007", "00ff", "17850"]
    assert data.item_ids.tolist() == [5, 9007199254740993]
    assert_array_equal(data.matrix.data, np.float32([4, 2, 3, 1.2345678]))


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders RETURNING customer, sku",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT * FROM orders; COMMIT; DELETE FROM orders",
        "SELECT 1) AS a; COMMIT; DELETE FROM orders; COMMIT; SELECT * FROM (SELECT 1",
        "VACUUM INTO 'copy.db'",
        "SELECT * FROM wipe()",
    ],
)
def test_a_query_changes_nothing(shop, query):
    if not shop.is_sqlite:
        shop(
            "CREATE FUNCTION wipe() RETURNS SETOF orders LANGUAGE sql "
            "AS 'DELETE FROM orders RETURNING *'"
        )
    with pytest.raises(InvalidData, match="must be one SELECT"):
        ox.read_interactions(shop.url, query=query)
    assert shop("SELECT count(*) FROM orders") == [(720,)]
    assert not Path("copy.db").exists()


def test_mistakes_are_named(shop, oxicuda):
    for words, message in (
        ([shop.url], "Say which rows to read: --query"),
        ([shop.url, "--query", "SELECT * FROM odrers"], "odrers"),
        ([shop.url, "--query", LOG + " WHERE at < 0"], "--query gives no rows"),
        (["ratings.csv", "--query", LOG], "--query needs a database"),
        (["sqlite://shop.db", "--query", LOG], "sqlite:///PATH"),
        (["sqlite:///absent.db", "--query", LOG], "absent.db cannot be opened"),
    ):
        assert message in oxicuda(FIT, *words, status=1).err
    assert not Path("absent.db").exists()


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(InvalidConfig, match=r"pip install 'oxicuda_py\[sql\]'"):
        ox.read_interactions("sqlite:///shop.db", query=LOG)
