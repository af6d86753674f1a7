"""A shop's export is read as an expert would read it, or a remedy that works is named."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import reading_of
from oxicuda_py.io import read_filter, read_lists, read_pairs, read_user_list
from tests.data.views import entries, seen, times

BOUGHT = {("7", "tea"): 1, ("7", "pot"): 1, ("8", "tea"): 1}
WHEN = dict.fromkeys(BOUGHT, "2024-01-13T17:15:00")
ROWS = [("1001", "7", "tea", 500), ("1001", "7", "pot", 1), ("1002", "8", "tea", 2)]
EXPORTS = {
    "shopify": (
        "Name,Email,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Id,Location",
        "#{order},{user},,2024-01-13 12:15:00 -0500,{n},A thing,{item},5{order},Web",
    ),
    "woocommerce": (
        "order_id,order_date,customer_id,billing_email,product_id,quantity,line_total",
        "{order},2024-01-13 17:15,{user},a@b.example,{item},{n},4.50",
    ),
    "square": (
        "Date,Time,Time Zone,Item,Qty,SKU,Transaction ID,Location,Event Type,Customer ID,Count",
        "01/13/2024,5:15 PM,Eastern,{item},{n}.0,,T{order},Shop,Payment,{user},{n}",
    ),
    "odoo": (
        "Order Reference,Customer,Order Date,Order Lines/Product,Order Lines/Quantity",
        "S{order},{user},2024-01-13 17:15:00,{item},{n}",
    ),
    "dunnhumby": (
        "basket_id,household_id,product_id,quantity,sales_value,week,transaction_timestamp",
        "{order},{user},{item},{n},2.5,1,2024-01-13 17:15:00",
    ),
    "ta-feng": (
        "TRANSACTION_DT,CUSTOMER_ID,AGE_GROUP,PIN_CODE,PRODUCT_SUBCLASS,PRODUCT_ID,AMOUNT,ASSET",
        "1/13/2024 17:15,{user},45-49,115,110411,{item},{n},24",
    ),
    "h&m": (
        "t_dat,customer_id,article_id,price,sales_channel_id",
        "2024-01-13 17:15,{user},{item},0.05,2",
    ),
    "instacart": (
        "order_id,user_id,product_id,add_to_cart_order,reordered,purchased_at",
        "{order},{user},{item},{n},0,1705166100",
    ),
    "retailrocket": (
        "timestamp,visitorid,event,itemid,transactionid",
        "1705166100000,{user},view,{item},",
    ),
    "rees46": (
        "event_time,event_type,product_id,category_id,brand,price,user_id,user_session",
        "2024-01-13 17:15:00 UTC,view,{item},2103807459595387724,acme,35.79,{user},s{order}",
    ),
}


def export(shop, rows=ROWS):
    header, line = EXPORTS[shop]
    lines = [line.format(order=o, user=u, item=i, n=n) for o, u, i, n in rows]
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize("shop", EXPORTS)
def test_an_export_needs_no_option(read, shop):
    rows = [*ROWS, ("1003", "", "jam", 1), ("1004", "NULL", "jam", 1)]
    data = read(export(shop, rows))
    assert (entries(data), times(data), data.n_skipped_rows) == (BOUGHT, WHEN, 2)


@pytest.mark.parametrize("shop", list(EXPORTS)[:6])
def test_a_return_is_no_event(read, shop):
    last = -1 if shop == "square" else 0  # Its rows have kinds, and some kinds have no quantity.
    data = read(export(shop, [*ROWS, ("1005", "7", "tea", -500), ("1006", "8", "jam", last)]))
    assert (entries(data), seen(data)) == (BOUGHT, set(BOUGHT))
    assert data.choices.about("returns") == "2 rows of returns left out"


def test_the_choices_name_each_column_and_what_overrules_it(read):
    data = read(export("odoo", [*ROWS, ("1003", "", "jam", 1)]))
    assert [(each.subject, each.overruled_by) for each in data.choices] == [
        ("user", "user_column"),
        ("item", "item_column"),
        ("quantity", "rating_column"),
        ("time", "time_column"),
        ("basket", "basket_column"),
        ("guests", "skip_missing"),
    ]
    assert data.choices.about("user") == "'Customer' ('7')"
    assert reading_of(data).roles["quantity"] == "Order Lines/Quantity"


def test_a_view_needs_no_quantity(read):
    text = "user,item,event,quantity\nu,a,view,0\nu,b,view,\nu,c,buy,2\nu,d,buy,-2\n"
    assert entries(read(text, event_values={"view": 1, "buy": 3})) == {
        ("u", "a"): 1,
        ("u", "b"): 1,
        ("u", "c"): 3,
    }


@pytest.mark.parametrize("guest", ["0", "guest", "None"])
def test_the_id_that_all_guests_share_is_no_customer(read, guest):
    text = "customer,sku\nann,tea\nbob,tea\n" + "".join(f"{guest},p{n}\n" for n in range(9))
    assert read(text).user_ids.tolist() == ["ann", "bob"]


@pytest.mark.parametrize("order", ["", "S1001"])
def test_rows_without_a_customer_or_a_date_continue_their_order(read, order):
    header, first, _, last = export("odoo").splitlines()
    guest = "S9,,2024-01-14 10:00:00,jam,1\n,,,bun,1"
    data = read("\n".join([header, first, f"{order},,,pot,1", guest, last, ",,,Total,504\n"]))
    assert (entries(data), times(data), data.n_skipped_rows) == (BOUGHT, WHEN, 2)


@pytest.mark.parametrize("total", ["Total,,10.5", "Grand Total,3,10.5", ",Total,10.5"])
def test_a_row_of_totals_is_no_customer_and_no_product(read, total):
    assert entries(read(f"user,item,rating\nu,a,5\n{total}\n")) == {("u", "a"): 5}


@pytest.mark.parametrize(
    ("names", "user"),
    [("session_id,customer_email", "b"), ("order_id,session_id", "b"), ("InvoiceNo,shop", "a")],
)
def test_a_person_comes_before_a_session_and_that_before_an_order(read, names, user):
    assert seen(read(f"{names},item\na,b,tea\n")) == {(user, "tea")}


def test_among_several_columns_of_times_the_error_asks(read):
    text = "user,item,bought,shipped,birthday\nu,a,2024-01-13,2024-01-15,1980-01-01\n"
    with pytest.raises(ox.InvalidData, match=r"time_column='bought' or time_column='shipped'\.$"):
        read(text)
    with pytest.raises(ox.InvalidData, match="'created_at' or time_column='bought'"):
        read(text.replace("birthday", "created_at"))
    assert times(read(text, time_column="shipped")) == {("u", "a"): "2024-01-15T00:00:00"}


def test_a_time_of_day_is_never_put_in_1900(read):
    for column in ("Date", "Time"):
        assert times(read(export("square"), time_column=column)) == WHEN
    with pytest.raises(ox.InvalidConfig, match="has no date"):
        read(export("square"), time_column="Time", time_format="%I:%M %p")
    with pytest.raises(ox.InvalidData, match="times of day"):
        read("user,item,time\nu,a,17:15\n", time_column="time")


def test_an_offset_holds_for_its_own_row_alone(read):
    data = read("user,item,time\nu,a,2024-01-13 18:15+01:00\nu,b,2024-01-13 17:15\n")
    assert set(times(data).values()) == {"2024-01-13T17:15:00"}


def test_a_whole_number_is_one_id_however_it_was_saved(read):
    assert entries(read("user,item\n7,tea\n7.0,pot\n8.0,tea\n")) == BOUGHT
    assert read("user,item\nu,1\nu,1.0\nu,1.1\n").item_ids.tolist() == ["1", "1.0", "1.1"]
    for ids in ([7, 8], ["7", "8"], ["7.0", "8.0"]):
        assert IdIndex(ids).find(["8.0", "7", "7.5", "07"]).tolist() == [1, 0, -1, -1]
        assert IdIndex(ids).find([8.0, 7]).tolist() == [1, 0]
        with pytest.raises(ox.InvalidData, match="digits were lost"):
            IdIndex(ids).find(["7", "9.78E+12"])
    with pytest.raises(ox.InvalidData, match=r"item id '9.78045E\+12'.*as text"):
        read("user,item\nu1,9.78045E+12\n")


def test_baskets_have_no_user(read):
    text = "tea,milk\nscone,jam,tea\nmilk,sugar,bun,tea,jam\nbun,jam\n"
    with pytest.raises(ox.InvalidData, match="format='baskets'"):
        read(text)
    lines = enumerate(text.splitlines(), 1)
    assert seen(read(text, format="baskets")) == {(n, i) for n, x in lines for i in x.split(",")}


def test_nested_ids_and_a_column_for_each_product_get_a_remedy_that_works(read):
    events = [{"event": "Viewed", "properties": {"user_id": u, "product_id": i}} for u, i in BOUGHT]
    with pytest.raises(ox.InvalidData, match="json_normalize"):
        read("".join(json.dumps(event) + "\n" for event in events), "log.jsonl")
    assert entries(ox.read_interactions(pd.json_normalize(events))) == BOUGHT
    wide = pd.DataFrame({"user": ["7", "8"], "tea": [True, True], "pot": [True, False]})
    with pytest.raises(ox.InvalidData, match="melt"):
        ox.read_interactions(wide)
    assert entries(ox.read_interactions(wide.melt("user", var_name="item"))) == BOUGHT


def test_several_items_in_a_cell_are_not_one_item(read):
    for options in ({}, {"item_column": "products"}):
        with pytest.raises(ox.InvalidData, match="explode"):
            read('order_id,products\n1,"tea,pot"\n2,tea\n', **options)


def test_a_file_cut_inside_its_last_cell_is_refused(read):
    text = "user,item,time\nu,a,1705166100\nu,b,1705166100"
    assert read(text).shape == (1, 2)
    with pytest.raises(ox.InvalidData, match="cut inside its last line"):
        read(text[:-4])


@pytest.mark.parametrize("time_column", [None, False])
def test_what_two_exports_share_counts_once(tmp_path, time_column):
    days = [f"{n},u{n % 2},p{n},2024-01-0{n}\n" for n in (1, 2, 2, 3, 4)]
    for name, lines in {"a.csv": days[:4], "b.txt": days[1:], "b (1).csv": days[1:]}.items():
        (tmp_path / name).write_text("order_id,user,item,date\n" + "".join(lines))
    data = ox.read_interactions(tmp_path, time_column=time_column, duplicates="sum")
    assert entries(data) == {("u1", "p1"): 1, ("u0", "p2"): 2, ("u1", "p3"): 1, ("u0", "p4"): 1}


def test_a_file_beside_its_gzip_counts_once(tmp_path):
    text = b"user,item\nu,a\nu,a\nu,b\n"
    (tmp_path / "a.csv").write_bytes(text)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    (tmp_path / "b.csv").write_bytes(b"user,item\nu,b\n")
    data = ox.read_interactions(tmp_path, duplicates="sum")
    assert entries(data) == {("u", "a"): 2, ("u", "b"): 2}


def test_links_are_followed_and_our_own_outputs_are_no_part_of_a_log(tmp_path):
    orders, archive = tmp_path / "orders", tmp_path / "archive"
    for folder, rows in ((orders, ROWS[:2]), (archive, ROWS[2:])):
        folder.mkdir()
        (folder / "day.csv").write_text(export("odoo", rows))
    try:
        (orders / "older").symlink_to(archive)
    except OSError:
        pytest.skip("this user may not make links")
    (archive / "loop").symlink_to(orders)
    (orders / "lists.csv").write_text("user,rank,item,score\n7,1,jam,0.5\n")
    ox.EASE(backend="numpy").fit(orders).save(orders / "model.npz")
    assert entries(ox.read_interactions(orders)) == BOUGHT
    (orders / "gone.csv").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ox.InvalidData, match=r"gone\.csv: It is a link to nothing"):
        ox.read_interactions(orders)


@pytest.mark.parametrize("int96", [False, True])
def test_dates_far_ahead_do_not_break_parquet(tmp_path, int96):
    last = pa.array(np.array(["9999-12-31"], "datetime64[us]"))
    beyond = pa.array([2**31 - 1], pa.date32())
    table = pa.table({"user": [1], "item": [2], "ends": last, "never": beyond})
    pq.write_table(table, path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=int96)
    assert ox.read_interactions(path).times is None
    assert times(ox.read_interactions(path, time_column="ends")) == {(1, 2): "9999-12-31T00:00:00"}


def test_a_log_is_read_like_a_models(read, tmp_path):
    text = "Kunde;Ware;Note;Text\nu;a;5;tea\nu;b;2;pot\nv;a;4;tea\n"
    columns = {"user_column": "Kunde", "item_column": "Ware", "rating_column": "Note"}
    data = read(text, threshold=4, binary=True, feature_columns="Text", **columns)
    model = ox.EASE(backend="numpy").fit(data)
    for like in (model, model.item_model_):
        again = read(text, like=like)
        assert entries(again) == entries(data)
        assert reading_of(again).item_table.texts("Text").tolist() == ["tea", "pot", None]
    assert entries(read(text, like=model, binary=False)) == {("u", "a"): 5, ("v", "a"): 4}


def test_filters_users_pairs_and_lists_come_from_files_and_frames_alike(tmp_path):
    frame = pd.DataFrame({"user": ["v", "u"], "item": ["b", "a"], "rank": [1, 2]})
    frame.to_csv(tmp_path / "own.csv", index=False)
    frame.to_parquet(tmp_path / "own.parquet")
    users, items, pairs = IdIndex(["u", "v"]), IdIndex(["a", "b"]), {("v", "b"), ("u", "a")}
    for source in (frame, *tmp_path.iterdir()):
        assert seen(read_filter(source, {}, items, users)) == pairs
        assert seen(read_pairs(source, {}, users, items)) == pairs
        assert list(read_user_list(source, {}, users)) == ["v", "u"]
        lists, order = read_lists(source, {})
        assert (entries(lists), order) == ({("v", "b"): 1, ("u", "a"): 2}, "rank")


def test_items_counted_from_one_are_not_served_as_the_next():
    model = ox.EASE(backend="numpy").fit(np.eye(3) + 1)
    with pytest.raises(ox.InvalidData, match="Subtract 1"):
        model.recommend(pd.DataFrame({"user": 0, "item": [1, 3]}))
