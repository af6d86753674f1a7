"""Tables that describe items, and filters and others' lists, which name them."""

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.io import read_item_table

ITEMS = {"tags": [["hot", "leaf"], [], ["hot"]], "sku": ["007", "7", "007"], "price": [1.5, 2, 3]}
LOG = pd.DataFrame({"user": list("aabbcd"), "item": ["tea", "jam", "tea", "bun", "jam", "tea"]})
OWN = pd.DataFrame({"user": ["c", "d", "d"], "item": ["tea", "jam", "bun"]})


def test_the_ids_come_first_and_lists_are_kept(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pd.DataFrame(ITEMS)
    frame.to_parquet(tmp_path / "items.parquet")
    frame.to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    for source in (frame, frame.set_index("sku"), pl.DataFrame(ITEMS), *tmp_path.iterdir()):
        table = read_item_table(source)
        assert (list(table), table.to_dict("list")) == (["sku", "tags", "price"], ITEMS)


@pytest.mark.parametrize(
    ("text", "recipe", "known", "names"),
    [
        ("code;title\n01;Tea\n2; \n", {}, None, ["code", "title"]),
        ("Nummer,Farbe\n01,Tea\n2\n", {}, None, ["Nummer", "Farbe"]),
        ("Farbe,Ware\nTea,01\n,2\n", {"item_column": "Ware"}, None, ["Ware", "Farbe"]),
        ("id,sku\nTea,01\n,2\n", {}, IdIndex(["01"]), ["sku", "id"]),
        ("Keys,,Words\nsku,,name\n01,,Tea\n2,,\n", {}, None, ["sku", "name"]),
        ("01::Tea\n2::\n", {}, None, ["item", "title"]),
    ],
)
def test_the_column_of_ids_in_a_file(tmp_path, text, recipe, known, names):
    (tmp_path / "items.csv").write_text(text)
    table = read_item_table(tmp_path / "items.csv", recipe, known)
    assert (list(table), table.fillna("-").to_numpy().tolist()) == (
        names,
        [["01", "Tea"], ["2", "-"]],
    )


def test_bad_ids_are_named():
    with pytest.warns(ox.RecsysWarning, match="Row 1 .* has no item in 'sku'"):
        table = read_item_table(pd.DataFrame(ITEMS | {"sku": [7, None, 8]}))
    assert table["sku"].tolist() == [7, 8]
    for ids, complaint in (([1.5, 2, 3], "fraction"), (ITEMS["tags"], "explode")):
        with pytest.raises(ox.InvalidData, match=complaint):
            read_item_table(pd.DataFrame(ITEMS | {"sku": ids}))


def test_a_filter_for_each_user_never_becomes_one_for_all():
    def listed(candidates):
        frame = (
            ox.EASE().fit(LOG).recommend(LOG, users=["c", "d"], candidates=candidates).to_frame()
        )
        return set(zip(frame["user"], frame["item"], strict=True))

    pl = pytest.importorskip("polars")
    series = OWN.set_index("user")["item"]
    for own in (OWN, series, series.rename(None), series.to_frame()):
        assert listed(own) == {("c", "tea"), ("d", "jam"), ("d", "bun")}
    unclear = OWN.rename(columns={"user": "query"})
    for own in (unclear, pl.DataFrame(unclear), series.rename_axis(None), series.rename_axis("q")):
        with pytest.raises(ox.InvalidData, match="holds ids of users"):
            listed(own)
    with pytest.raises(ox.InvalidData, match="explode"):
        listed(pl.DataFrame(OWN).group_by("user").agg("item"))
    assert listed(OWN["item"][1:]) == {("c", "bun"), ("d", "jam"), ("d", "bun")}


@pytest.mark.parametrize("scores", [[1, 1 + 1e-12], [1e-60, 2e-60], [1e50, 2e50]])
@pytest.mark.parametrize("kind", [np.float64, str])
def test_scores_rank_in_full_precision(scores, kind):
    lists = pd.DataFrame({"user": "d", "item": ["bun", "jam"], "score": map(kind, scores)})
    assert ox.evaluate(lists, LOG, [("d", "jam")], k=1)["recall"] == 1
