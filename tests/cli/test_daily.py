import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import oxicuda_py as ox
from tests.logs import DAY, catalogue, shop
from tests.manual import BLOCK, DOCS, commands, examples, write_orders

LOG, TABLE = shop(), catalogue()


@pytest.fixture
def fitted(oxicuda):
    LOG.to_csv("log.csv", index=False)
    TABLE.assign(name="=" + TABLE["name"]).to_csv("items.csv", index=False)
    oxicuda("fit log.csv --items items.csv --l2 40 -o m.npz")
    return ox.load("m.npz")


def test_refit_reports_and_replaces_the_model(oxicuda, fitted):
    today = LOG[:30].assign(item=200, timestamp=LOG["timestamp"].max() + DAY)
    today.to_csv("today.csv", index=False)
    before = Path("m.npz").read_bytes()
    assert "pass --force" in oxicuda("refit m.npz today.csv", status=1).err
    assert Path("m.npz").read_bytes() == before
    outcome = oxicuda("refit m.npz log.csv today.csv --json --binary")
    assert "events (+30)" in outcome.err and "1 new item: '200'." in outcome.err
    assert outcome.json["new_items"] == ["200"] and 0 < outcome.json["moved"] < 1
    model = ox.load("m.npz")
    assert (model.lambda_l2, len(model.item_ids_), model.rule_.binary) == (40, 89, True)
    assert "overwrite" in oxicuda("refit m.npz log.csv -o log.csv", status=1).err


def test_the_filters_are_those_of_the_library(oxicuda, fitted):
    flags = "--active-within 5d --available in_stock --max-per category=1"
    filters = {"active_within": 5, "available": "in_stock", "max_per": ("category", 1)}
    rows = oxicuda(f"recommend m.npz log.csv {flags}").rows
    assert [row[2] for row in rows[1:]] == fitted.recommend(LOG, **filters).to_frame()[
        "item"
    ].tolist()
    assert len(oxicuda(f"similar m.npz 1 {flags}").rows) == 1 + 3
    assert "category=2" in oxicuda("similar m.npz --max-per 2", status=1).err


@pytest.mark.parametrize(
    "line",
    [
        "recommend m.npz --history 1",
        "similar m.npz 1",
        "similar m.npz",
        "explain m.npz --history 2 --item 3",
        "score m.npz log.csv --pairs log.csv",
        "export m.npz",
    ],
)
def test_the_models_names_are_those_that_titles_gives(oxicuda, fitted, line):
    pd.read_csv("items.csv")[["item", "name"]].to_csv("names.csv", index=False)
    rows = oxicuda(line).rows
    assert rows == oxicuda(f"{line} --titles names.csv").rows
    assert rows[0][-1] == "name" and rows[1][-1].startswith("'=model")


def test_recommend_follows_the_models_repeats(oxicuda, fitted):
    def lists_own_item(flag=""):
        return "3" in [row[1] for row in oxicuda(f"recommend m.npz --history 3 {flag}").rows]

    fitted.set_params(repeat_weight=5).save("m.npz")
    assert not lists_own_item() and lists_own_item("--allow-seen")
    fitted.set_params(repeats=True).save("m.npz")
    assert lists_own_item() and not lists_own_item("--no-allow-seen")
    assert "warning" not in oxicuda("recommend m.npz --history 3").err


def exported_files():
    """Online Retail or, without it, a small shop that exports in the same form."""
    if folder := os.environ.get("OXICUDA_DATA"):
        return sorted(Path(folder, "online-retail").iterdir())[-60:]
    write_orders("export")
    return sorted(Path("export").iterdir())


def test_the_guide_to_running_it_every_night(oxicuda):
    blocks = BLOCK.findall((DOCS / "guides" / "every-night.md").read_text("utf-8"))
    once, nightly, in_python = (text for excuse, _, text in blocks if excuse)
    *earlier, today = exported_files()
    lines = pd.concat(pd.read_csv(file, dtype=str) for file in (*earlier, today)).dropna()
    products = lines.drop_duplicates("StockCode")[["StockCode", "Description"]]
    products.to_csv("catalogue.csv", index=False)
    Path("orders").mkdir()
    for file in earlier:
        shutil.copy(file, "orders")
    oxicuda("", *commands(once)[0])
    tuned = ox.load("model.npz")
    shutil.copy(today, "orders")
    notes = [oxicuda("", *words).err for words in commands(nightly)]
    assert "events (+" in notes[0] and "(+0)" not in notes[0]
    exec(in_python, names := {})
    assert names["model"].get_params() == tuned.get_params() and tuned.repeats
    assert names["model"].refitted_["moved"] == 0

    lists, similar = (pd.read_csv(name, dtype=str) for name in ("lists.csv", "similar.csv"))
    assert list(lists) == ["user", "rank", "item", "score", "Description"]
    assert list(similar)[-2:] == ["item_Description", "Description"]
    assert lists["Description"].notna().all()
    log = ox.read_interactions("orders").to_frame(events=True)
    recent = log[log["time"] >= log["time"].max() - pd.Timedelta("30D")]
    assert set(lists["item"]) <= set(recent["item"])

    serving = examples(DOCS / "guides" / "serving.md")
    exec(next(example for example in serving if "def handle" in example), names)
    user = recent["user"].iloc[0]
    baskets = log[log["user"] == user].groupby("time")["item"].agg(list).tolist()
    answer = pd.DataFrame(names["handle"]({"baskets": baskets}))
    exported = lists[lists["user"] == user][["item", "Description"]]
    assert len(answer) == 10
    assert answer[["id", "name"]].to_numpy().tolist() == exported.to_numpy().tolist()
