"""Tables that describe items, and filters and others' lists, which name them."""

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.io import read_features

ITEMS = {"tags": [["hot", "leaf"], [], ["hot"]], "sku": ["007", "7", "007"], "price": [1.5, 2, 3]}
LOG = pd.DataFrame({"user": list("aabbcd"), "item": ["tea", "jam", "tea", "bun", "jam", "tea"]})
OWN = pd.DataFrame({"user": ["c", "d", "d"], "item": ["tea", "jam", "bun"]})


def described(source, known=(), recipe=None):
    """For each item, what each column says of it."""
    table = read_features(source, recipe or {}, IdIndex(list(known)))
    columns = {name: table.cells(name) for name in table.columns}
    return {i: {n: c[row] for n, c in columns.items()} for row, i in enumerate(table.ids.tolist())}


def test_an_items_rows_are_gathered_and_lists_are_kept(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pd.DataFrame(ITEMS)
    frame.to_parquet(tmp_path / "items.parquet")
    frame.to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    for source in (frame, frame.set_index("sku"), pl.DataFrame(ITEMS), *tmp_path.iterdir()):
        assert described(source) == {
            "007": {"tags": ["hot|leaf", "hot"], "price": ["1.5", "3"]},
            "7": {"tags": [], "price": ["2"]},
        }


@pytest.mark.parametrize(
    ("text", "recipe", "name"),
    [
        ("code;title\n01;Tea\n2; \n", {}, "title"),
        ("Nummer,Farbe\n01,Tea\n2\n", {}, "Farbe"),
        ("Farbe,Ware\nTea,01\n,2\n", {"item_column": "Ware"}, "Farbe"),
        ("id,sku\nTea,01\n,2\n", {}, "id"),
        ("name,Nummer\nTea,01\n,2\n", {}, "name"),
        (",Nummer,name\n1,01,Tea\n2,2,\n", {}, "name"),
        (",name\n01,Tea\n2,\n", {}, "name"),
        ("sku,name\n'01,Tea\n'2,\nTotal,2\n,Pot\n", {}, "name"),
        ("Keys,,Words\nsku,,name\n01,,Tea\n2,,\n", {}, "name"),
        ("01::Tea\n2::\n", {}, "title"),
    ],
)
def test_the_column_of_ids_in_a_file(tmp_path, text, recipe, name):
    (tmp_path / "items.csv").write_text(text)
    found = described(tmp_path / "items.csv", ["01", "2"], recipe)
    assert found == {"01": {name: ["Tea"]}, "2": {name: []}}


@pytest.mark.parametrize("labels", [range(3), range(1, 4), [5, 3, 9], ["a", "b", "c"]])
@pytest.mark.parametrize("name", [None, "code"])
def test_the_ids_may_be_the_index(tmp_path, labels, name):
    frame = pd.DataFrame({"name": ["Tea", "Pot", "Jam"], "stock": [1, 2, 3]}, labels)
    frame.rename_axis(name).to_parquet(tmp_path / "items.parquet")
    for source in (frame.rename_axis(name), tmp_path / "items.parquet"):
        assert described(source, labels)[labels[1]] == {"name": ["Pot"], "stock": ["2"]}


def test_rows_of_a_feature_and_its_value_become_columns():
    rows = [("a", "genre", "folk"), ("a", "genre", "rock"), ("b", "label", "Hill")]
    assert described(pd.DataFrame(rows, columns=["id", "feature", "value"]), "ab") == {
        "a": {"genre": ["folk", "rock"], "label": []},
        "b": {"genre": [], "label": ["Hill"]},
    }


def test_a_catalogue_with_sellers_and_dates_is_no_log():
    table = pd.DataFrame({"id": ["a", "b"], "user_id": [9, 9], "created_at": "2024-01-05"})
    assert list(described(table, "ab")) == ["a", "b"]


def test_a_catalogue_has_an_encoding_of_its_own(tmp_path):
    path, recipe = tmp_path / "items.csv", {"encoding": "cp1252"}
    for encoding in ("utf-8", "cp1252"):
        path.write_text("sku,name\na,Thé\n", encoding)
        assert described(path, "a", recipe) == {"a": {"name": ["Thé"]}}
    with pytest.raises(ox.InvalidData, match="Save it as UTF-8") as caught:
        described(path, "a")
    assert not caught.value.arguments


def fitted(tmp_path, text, items):
    (tmp_path / "items.csv").write_text(text, "utf-8")
    rows = [(f"u{n}", item) for n in range(4) for item in items]
    return ox.EASE(backend="numpy").fit(rows, item_features=tmp_path / "items.csv")


def offered(model, **filters):
    found = model.recommend(items=[], k=20, **filters)
    return dict(zip(found.items, found.names, strict=True))


SHOPIFY = """Handle,Title,Body (HTML),Vendor,Tags,Option1 Value,Variant SKU,Variant Inventory Qty
mug,Mug,"<p>Tall &amp; wide;
blue | black</p>",Acme,"kitchen, gift",Blue,M-1,8
mug,,,,,Black,M-2,0
mug,,,,,,,
cap,Cap,,Acme,Gift,Red,C-1,2
pen,Pen,,Hill,office,Red,P-1,0
"""
WOOCOMMERCE = """ID,Type,SKU,Name,Published,In stock?,Stock,Categories
11,simple,M-1,Mug,1,1,,"Kitchen, Gifts"
12,simple,C-1,Cap,1,backorder,,gifts
13,simple,P-1,Pen,1,0,,Office
"""
PRESTASHOP = """Product ID;Active (0/1);Name *;Categories (x,y,z...);Quantity;Meta title
11;1;Mug;Kitchen,Gifts;4;Buy now
12;1;Cap;Gifts;4;
13;1;Pen;Office;0;Best prices
"""
MERCHANT = """id\ttitle\tlink\tavailability\tproduct_type
11\tMug\thttps://a.example/11\tin_stock\tGifts
12\tCap\thttps://a.example/12\tpreorder\t\uff27IFTS.
13\tPen\thttps://a.example/13\tout_of_stock\tOffice
"""


@pytest.mark.parametrize(
    ("text", "ids", "stock", "category"),
    [
        (SHOPIFY, ["mug", "cap", "pen"], "variant inventory qty", "tags"),
        (SHOPIFY, ["M-1", "C-1", "P-1"], "Variant Inventory Qty", "Tags"),
        (WOOCOMMERCE, ["11", "12", "13"], "in_stock", "categories"),
        (WOOCOMMERCE, ["M-1", "C-1", "P-1"], "In stock?", "Categories"),
        (PRESTASHOP, ["11", "12", "13"], "quantity", "categories"),
        (MERCHANT, ["11", "12", "13"], "availability", "product type"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_shops_catalogue_works_as_it_is(tmp_path, text, ids, stock, category):
    model = fitted(tmp_path, text, ids)
    assert offered(model, available=stock) == {ids[0]: "Mug", ids[1]: "Cap"}
    names = sorted(offered(model, max_per=(category, 1)).values())
    assert names in (["Mug", "Pen"], ["Cap", "Pen"])


def test_a_catalogue_cut_inside_its_last_line_is_refused(tmp_path):
    with pytest.raises(ox.InvalidData, match="cut inside its last line"):
        fitted(tmp_path, WOOCOMMERCE[:-12], ["11", "12"])


def test_a_column_of_stock_without_values_is_refused(tmp_path):
    with pytest.raises(ox.InvalidData, match="'Stock' is empty for every item"):
        offered(fitted(tmp_path, WOOCOMMERCE, ["11", "12"]), available="stock")


def test_a_comma_within_a_name_parts_no_categories(tmp_path):
    text = 'sku,movie_title:token_seq,brand\na,Up,"Acme, Inc."\nb,It,"Hill, Inc."\n'
    assert offered(fitted(tmp_path, text, "ab"), max_per=("brand", 1)) == {"a": "Up", "b": "It"}


def test_names_without_spaces_are_compared_by_pairs_of_characters(tmp_path):
    text = "sku,name\na,不锈钢水壶\nb,草莓果酱\nc,茉莉花绿茶\nnew,有机茉莉花绿茶\n"
    assert fitted(tmp_path, text, "abc").similar_items("new", k=1)["item"].tolist() == ["c"]


def test_bad_ids_are_named():
    assert list(described(pd.DataFrame(ITEMS | {"sku": [7, None, 8]}))) == [7, 8]
    for ids, complaint in (
        ([1.5, 2, 3], "fraction"),
        (["9.78E+12"] * 3, "digits"),
        (ITEMS["tags"], "explode"),
    ):
        with pytest.raises(ox.InvalidData, match=complaint):
            described(pd.DataFrame(ITEMS | {"sku": ids}))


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
