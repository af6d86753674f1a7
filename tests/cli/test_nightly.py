"""A night that goes wrong ends with status 1, and leaves yesterday's model in place."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from tests.logs import DAY, catalogue, shop

LOG, TABLE = shop(), catalogue()
ROWS = np.arange(len(LOG))
ORDERS = LOG.assign(quantity=np.where(ROWS % 40, 2, -1))
REVIEWS = LOG.assign(rating=1 + ROWS % 5)
CLICKS = LOG.assign(event=np.where(ROWS % 6, "view", "purchase"))
KINDS = "--event-values view=1,purchase=5"


def refusal(oxicuda, line):
    before = Path("m.npz").read_bytes()
    error = oxicuda(line, status=1).err.splitlines()[-1]
    assert Path("m.npz").read_bytes() == before
    return error


@pytest.mark.parametrize(
    ("log", "flags", "tonight", "cause"),
    [
        (ORDERS, "", LOG, "quantities"),
        (ORDERS, "", ORDERS.rename(columns={"quantity": "Stk"}), "quantit"),
        (ORDERS, "", ORDERS.assign(quantity=None), "quantit"),
        (ORDERS, "", ORDERS.assign(quantity=0), "returns"),
        (REVIEWS, "", LOG, "rating"),
        (REVIEWS, "--threshold 3", LOG, "rating"),
        (REVIEWS, "", REVIEWS.assign(rating=None), "rating"),
        (REVIEWS, "", REVIEWS.assign(rating=0), "entries"),
        (CLICKS, KINDS, LOG, "kind"),
        (LOG, "", LOG[["user", "item"]], "time"),
        (LOG, "", LOG.assign(timestamp=None), "time"),
        (LOG, "", LOG.assign(timestamp=LOG["timestamp"].max() + DAY), "days"),
        (LOG, "", LOG.assign(timestamp=LOG["timestamp"] + 365 * DAY), "days"),
        (LOG, "", LOG[~LOG["timestamp"].between(1_705_000_000, 1_707_000_000)], "days"),
    ],
)
def test_a_log_that_has_lost_something(oxicuda, log, flags, tonight, cause):
    log.to_csv("log.csv", index=False)
    oxicuda(f"fit log.csv -o m.npz {flags}")
    oxicuda("refit m.npz log.csv")
    tonight.to_csv("log.csv", index=False)
    assert cause in refusal(oxicuda, "refit m.npz log.csv")


@pytest.mark.parametrize(
    "tonight",
    [
        TABLE.drop(columns="in_stock"),
        TABLE.rename(columns={"in_stock": "available"}),
        *(TABLE.assign(in_stock=value) for value in (None, 0, "no", "#REF!")),
    ],
)
def test_a_catalogue_that_has_lost_its_stock(oxicuda, tonight):
    LOG.to_csv("log.csv", index=False)
    TABLE.to_csv("items.csv", index=False)
    oxicuda("fit log.csv --items items.csv -o m.npz")
    TABLE.assign(in_stock=TABLE["item"] % 2).to_csv("items.csv", index=False)
    oxicuda("refit m.npz log.csv --items items.csv")
    tonight.to_csv("items.csv", index=False)
    error = refusal(oxicuda, "refit m.npz log.csv --items items.csv")
    assert "'in_stock'" in error and "--force" in error
    oxicuda("refit m.npz log.csv --items items.csv --force")


def test_a_refit_that_is_overtaken_by_a_fit_with_new_settings(oxicuda, model, data, monkeypatch):
    def slow(*arguments, refit=ox.refit, **options):
        ox.SLIM(lambda_l2=7).fit(data).save("m.npz")
        return refit(*arguments, **options)

    monkeypatch.setattr(ox, "refit", slow)
    assert "Another run has replaced" in oxicuda("refit m.npz ratings.csv", status=1).err
    assert ox.load("m.npz").lambda_l2 == 7


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("orders", "lists.csv"),
        ("orders", "old/lists.parquet"),
        ("orders/*.csv", "lists.csv"),
        ("orders/**/*.csv", "old/lists.csv"),
        ("ord*", "lists.csv"),
        ("orders", "model.bin"),
        ("orders/*", "model.npz"),
    ],
)
def test_no_output_becomes_a_part_of_the_log(oxicuda, model, ratings, log, name):
    Path("orders/old").mkdir(parents=True)
    ratings.rename("orders/1.csv")
    command = "recommend" if "lists" in name else "refit"
    assert "would be read as a part" in refusal(oxicuda, f"{command} m.npz {log} -o orders/{name}")
    assert not Path("orders", name).exists()


def test_a_model_may_be_kept_in_the_folder_of_its_log(oxicuda, ratings):
    Path("orders").mkdir()
    ratings.rename("orders/1.csv")
    oxicuda("fit orders -o orders/m.npz")
    oxicuda("recommend orders/m.npz orders/*.csv -o orders/lists.parquet")
    Path("orders/lists.parquet").unlink()
    assert "(+0)" in oxicuda("refit orders/m.npz orders").err


@pytest.mark.parametrize(
    "command",
    ["refit m.npz ratings.csv", "fit ratings.csv --init m.npz", "tune ratings.csv --l1 1 --l2 20"],
)
def test_the_machines_flags_belong_to_the_run(oxicuda, model, command):
    assert (
        " on numpy "
        in oxicuda(f"{command} -o m.npz --threads 1 --memory-limit 1GB --backend numpy").err
    )
    assert ox.load("m.npz").get_params() == model.get_params()


def test_update_asks_what_rows_are_and_then_loses_none(oxicuda, ratings):
    log = pd.read_csv(ratings, dtype=str)
    is_late = (log["time"] == log["time"].max()) & (log["user"] > "u5")
    log[~is_late].to_csv("morning.csv", index=False)
    log[is_late].to_csv("evening.csv", index=False)
    oxicuda("fit morning.csv --half-life 2 -o m.npz")
    assert "--rows 'new'" in refusal(oxicuda, "update m.npz evening.csv")
    assert f"+{is_late.sum()} events" in oxicuda("update m.npz evening.csv --rows new").err
