"""A password reaches the driver, and nothing else."""

import traceback
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.errors import RecsysError

QUERY = "SELECT 'ann' AS customer, 'tea' AS sku"
PASSWORDS = [
    "hunter3",
    "hunt%40er3",
    "hunt%zzer3",
    "hunt@er3",
    "hunt/er3",
    "hunt er3",
    'hunt"?#&er3',
]
URLS = [
    "postgresql://shop:{password}@{server}/postgres",
    "postgresql://shop@{server}/postgres?password={password}&sslmode=disable",
    "postgresql://shop@{server}/postgres?pasword={password}",
    "postgresql://shop:{password}@[{server}/postgres",
    "postgresq://shop:{password}@{server}/postgres",
    "postgresql+psycopg://shop:{password}@{server}/postgres",
    "postgresql:/shop:{password}@{server}/postgres",
    "postgresql//shop:{password}@{server}/postgres",
    "jdbc:postgresql://{server}/postgres?user=shop&password={password}",
    "shop:{password}@{server}/postgres",
    "host=127.0.0.1 password={password}",
    "sqlite:///absent/shop.db?password={password}",
]


def is_secret(text):
    return "hunt" not in text and "er3" not in text


@pytest.mark.parametrize("template", URLS)
def test_no_traceback_holds_a_password(server, template):
    lists = pd.DataFrame({"item": ["tea"], "score": [1.0]})
    for url in (template.format(password=each, server=server) for each in PASSWORDS):
        for call, arguments, options in (
            (ox.read_interactions, [url], {"query": QUERY}),
            (ox.read_interactions, [url], {}),
            (ox.read_interactions, [Path(url)], {"query": QUERY}),
            (ox.read_interactions, [["ratings.csv", url]], {}),
            (ox.write_table, [lists, url], {"table": "lists"}),
            (ox.write_table, [lists, url], {}),
            (ox.load, [url], {}),
        ):
            with pytest.raises(RecsysError) as caught:
                call(*arguments, **options)
            assert is_secret("".join(traceback.format_exception(caught.value))), url


@pytest.mark.parametrize("template", URLS[:2] + URLS[4:5])
def test_no_message_of_the_command_holds_a_password(server, oxicuda, template):
    oxicuda("fit --backend numpy ratings.csv -o m.npz")
    url = template.format(password="hunt er3", server=server)
    for line, status in (
        ("fit -o m.npz --query SELECT", 1),
        ("fit ratings.csv -o", 1),
        ("fit ratings.csv -o m.npz --checkpoint", 1),
        ("evaluate ratings.csv --test", 1),
        ("recommend", 1),
        ("recommend m.npz ratings.csv --table lists -o", 1),
        ("similar m.npz", 1),
        ("export m.npz", 2),
        ("", 2),
    ):
        message = oxicuda(line, url, status=status).err
        assert is_secret(message) and "127.0.0.1" in message, message


def test_any_password_works_whether_it_is_encoded_or_not(postgres, server):
    password = 'p@s/s:w %zz#?&"é'
    postgres(f"CREATE ROLE reader LOGIN PASSWORD '{password}'")
    for text in (password, quote(password, safe="")):
        for url in (
            f"postgresql://reader:{text}@{server}/postgres",
            f"postgres://{server}/postgres?user=reader&password={text}&sslmode=disable",
        ):
            assert ox.read_interactions(url, query=QUERY).user_ids.tolist() == ["ann"]


def test_a_wrong_password_is_called_that(server):
    with pytest.raises(RecsysError, match=r'shop:\*\*\*@.*authentication failed for user "shop"'):
        ox.read_interactions(f"postgresql://shop:wrong@{server}/postgres", query=QUERY)
