"""Tables of results in real databases."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.errors import InvalidConfig, InvalidData

ITEMS = "SELECT item FROM lists ORDER BY rank"


def lists(*items, user="ann"):
    ranks = range(1, len(items) + 1)
    return pd.DataFrame({"user": user, "rank": ranks, "item": items, "score": 0.5})


def test_the_command_writes_what_it_prints(sql, oxicuda):
    oxicuda("fit --backend numpy ratings.csv -o m.npz")
    for name, command in enumerate(
        ("recommend --backend numpy m.npz ratings.csv", "similar m.npz 007", "export m.npz")
    ):
        header, *rows = oxicuda(command).rows
        for _ in range(2):
            assert "hunter2" not in oxicuda(command, "-o", sql.url, "--table", name).err
        found = pd.DataFrame(sql(f'SELECT * FROM "{name}"'), columns=header)
        expected = pd.DataFrame(rows, columns=header).astype({header[-1]: float})
        assert found["item"].tolist() == expected["item"].tolist()
        assert found[header[-1]].tolist() == pytest.approx(expected[header[-1]].tolist())
    assert "--table" in oxicuda("export m.npz -o", sql.url, status=1).err
    for output in ([], ["-o", "weights.csv"]):
        assert "needs a database" in oxicuda("export m.npz --table t", *output, status=1).err


def test_the_users_for_an_item_go_to_a_table(sql, oxicuda):
    oxicuda("fit --backend numpy ratings.csv -o m.npz")
    command = "users m.npz ratings.csv --item 007"
    oxicuda(command, "-o", sql.url, "--table", "mailing")
    assert sql('SELECT "user" FROM mailing') == [(user,) for user, _ in oxicuda(command).rows[1:]]


def test_names_and_ids_are_never_sql(sql):
    frame = lists("007", "=1'); --").assign(**{'a "title"': ["1.0", None]})
    for _ in range(2):
        ox.write_table(frame, sql.url, table='My "lists"; DROP')
    found = sql('SELECT item, "a ""title""" FROM "My ""lists""; DROP"')
    assert found == [("007", "1.0"), ("=1'); --", None)]


def test_indexes_views_and_further_columns_stay(sql):
    ox.write_table(lists("tea"), sql.url, table="lists")
    sql(
        'CREATE UNIQUE INDEX places ON lists ("user", rank)',
        "CREATE VIEW best AS SELECT item FROM lists WHERE rank = 1",
        "ALTER TABLE lists ADD COLUMN shown integer DEFAULT 7",
    )
    ox.write_table(lists("jam").assign(title="Jam"), sql.url, table="lists")
    assert sql("SELECT * FROM best") == [("jam",)]
    with pytest.raises(InvalidData, match=r"(?i)unique.*left as it was"):
        ox.write_table([lists("milk"), lists("milk")], sql.url, table="lists")
    assert sql("SELECT item, shown, title FROM lists") == [("jam", 7, "Jam")]


def test_grants_and_types_stay_in_a_schema_of_postgresql(postgres):
    uuid = "2afd4b0a-9cca-49ee-8776-747698794f25"
    postgres(
        "CREATE SCHEMA web",
        'CREATE TABLE web.lists ("user" uuid, rank smallint, item varchar(3), score numeric)',
        "GRANT SELECT ON web.lists TO PUBLIC",
    )
    ox.write_table(lists("tea", user=uuid), postgres.url, table="web.lists")
    with pytest.raises(InvalidData, match="too long"):
        ox.write_table(lists("scone", user=uuid), postgres.url, table="web.lists")
    granted = "has_table_privilege('public', 'web.lists', 'SELECT')"
    assert postgres(f'SELECT "user"::text, item, {granted} FROM web.lists') == [(uuid, "tea", True)]


def test_a_column_of_numbers_takes_only_ids_that_it_keeps(sql):
    sql('CREATE TABLE lists ("user" text, rank integer, item integer, score real)')
    ox.write_table(lists("7", user=1), sql.url, table="lists")
    with pytest.raises(InvalidData, match="would change the id '008'"):
        ox.write_table(lists("008"), sql.url, table="lists")
    assert sql('SELECT "user", item FROM lists') == [("1", 7)]


def test_a_failure_halfway_or_no_results_leave_the_old_lists(sql):
    def failing():
        yield lists("jam")
        assert sql(ITEMS) == [("tea",)]
        raise KeyboardInterrupt

    ox.write_table(lists("tea"), sql.url, table="lists")
    with pytest.raises(KeyboardInterrupt):
        ox.write_table(failing(), sql.url, table="lists")
    with pytest.raises(InvalidData, match="no results"):
        ox.write_table(lists("jam")[:0], sql.url, table="lists")
    assert sql(ITEMS) == [("tea",)]


def test_readers_see_whole_lists_while_two_writers_replace_them(sql):
    def write(item):
        for _ in range(4):
            ox.write_table(lists(*[item] * 3000), sql.url, table="lists")

    write("tea")
    seen = set()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, item) for item in ("jam", "milk")]
        # Two copies of SQLite in one process do not see each other's locks, so this uses ours.
        query = "SELECT item AS customer, CAST(count(*) AS text) AS sku FROM lists GROUP BY item"
        while not (seen and all(writer.done() for writer in writers)):
            data = ox.read_interactions(sql.url, query=query)
            seen.add((len(data.user_ids), *data.item_ids))
    assert [writer.result() for writer in writers] == [None, None]
    assert seen == {(1, "3000")}


def test_an_open_snapshot_keeps_the_old_lists(postgres):
    ox.write_table(lists("tea"), postgres.url, table="lists")
    with closing(postgres.connect()) as reader, reader.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert cursor.execute(ITEMS).fetchall() == [("tea",)]
        ox.write_table(lists("jam"), postgres.url, table="lists")
        assert cursor.execute(ITEMS).fetchall() == [("tea",)]
    assert postgres(ITEMS) == [("jam",)]


def test_a_view_or_another_kind_of_table_is_never_replaced(shop):
    ox.write_table(lists("tea"), shop.url, table="lists")
    shop(
        "CREATE VIEW shown AS SELECT * FROM lists",
        'CREATE TABLE reviews AS SELECT customer "user", sku item, stars score, at FROM orders',
    )
    for frame, table in (
        (lists("jam"), "orders"),
        (lists("jam"), "ORDERS" if shop.is_sqlite else "public.orders"),
        (lists("jam"), "shown"),
        (lists("jam").drop(columns="user"), "lists"),
        (lists("jam").drop(columns="rank"), "reviews"),
    ):
        with pytest.raises(InvalidConfig, match="another kind of table"):
            ox.write_table(frame, shop.url, table=table)
    assert shop(ITEMS) == [("tea",)]
    assert shop("SELECT count(*) FROM orders") == [(720,)]


def test_a_file_that_is_no_database_stays(ratings):
    before = ratings.read_bytes()
    with pytest.raises((InvalidConfig, InvalidData), match="not a database"):
        ox.write_table(lists("tea"), "sqlite:///ratings.csv", table="lists")
    assert Path("ratings.csv").read_bytes() == before
