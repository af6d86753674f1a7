"""The manual's pages, their examples, and small stand-ins for the files that those read."""

import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from tests import logs

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
BLOCK = re.compile(r"(<!-- not run.*\n)?```(python|sh)\n((?s:.*?))```")
# The pages name these products of Online Retail.
CODES = np.array(["22423", "22699", "22697", "23084", *(f"{n}A" for n in range(85000, 85084))])


def commands(block):
    """The arguments of each line of a shell block that calls the command."""
    lines = (shlex.split(line, comments=True) for line in block.splitlines())
    return [words[1:] for words in lines if words[:1] == ["oxicuda"]]


def examples(page):
    """In order: the text of each Python block, and the arguments of each command."""
    for excuse, language, text in BLOCK.findall(page.read_text("utf-8")):
        if not excuse:
            yield from [text] if language == "python" else commands(text)


def products():
    table = logs.catalogue()
    categories = table["category"].map({"c0": "kitchen", "c1": "garden", "c2": "toys"})
    columns = {"sku": CODES, "name": table["name"], "category": categories, "price": table["price"]}
    return pd.DataFrame(columns | {"stock": 12 * (table.index % 7 < 6)})


def order_lines():
    """With guests and returns among them."""
    log = logs.shop().sort_values(["timestamp", "user"], ignore_index=True)
    orders = log.groupby(["timestamp", "user"]).ngroup()
    seconds = log["timestamp"] - log["timestamp"].min()
    columns = {
        "order_id": 536_365 + orders,
        "customer_id": (12_346 + log["user"]).astype("Int64").mask(orders % 30 == 29),
        "sku": CODES[log["item"]],
        "quantity": np.where(log.index % 50, 2, -1),
        "created_at": (pd.Timestamp("2011-01-01") + pd.to_timedelta(seconds, "s")).astype(str),
    }
    return pd.DataFrame(columns)


def write_orders(folder="orders"):
    """A file for each month, with the columns of Online Retail."""
    names = {"order_id": "InvoiceNo", "sku": "StockCode", "name": "Description"}
    names |= {"quantity": "Quantity", "created_at": "InvoiceDate", "price": "UnitPrice"}
    names |= {"customer_id": "CustomerID"}
    lines = order_lines().merge(products(), how="left")[list(names)].rename(columns=names)
    Path(folder).mkdir()
    for month, rows in lines.groupby(lines["InvoiceDate"].str[:7]):
        rows.to_csv(f"{folder}/{month}.csv", index=False)


def write_database():
    with closing(sqlite3.connect("shop.db")) as database:
        order_lines().to_sql("order_lines", database, index=False)
        products().to_sql("products", database, index=False)


def write_ratings():
    rng = np.random.default_rng(0)
    ratings = logs.shop().drop_duplicates(["user", "item"])
    ratings.insert(2, "rating", rng.integers(1, 6, len(ratings)))
    ratings.to_csv("ratings.csv", index=False)
    held_out = rng.random(len(ratings)) < 0.2
    ratings[~held_out].to_csv("train.csv", index=False)
    ratings[held_out].to_csv("test.csv", index=False)


_WRITERS = {
    "orders": write_orders,
    "catalogue.csv": lambda: products().to_csv("catalogue.csv", index=False),
    "shop.db": write_database,
    "ratings.csv|train.csv": write_ratings,
    "clicks.csv": lambda: logs.sessions().to_csv("clicks.csv", index=False),
    "events.csv": lambda: logs.browsing().to_csv("events.csv", index=False),
}


def write_files_of(page):
    """Into the working folder."""
    text = str(list(examples(page)))
    for pattern, write in _WRITERS.items():
        if re.search(pattern, text):
            write()
