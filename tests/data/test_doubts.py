"""Files that could be misread are read as meant, or the doubt is named."""

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.data import matrices
from oxicuda_py.io import files
from tests.data.views import entries, seen

NUMBERED = "user,item\n" + "".join(f"{user},p{user % 7}\n" for user in range(1, 40))
SHOP = "user,item,Event Type\nu,a,purchase\nu,a,view\nu,b, View\nv,a,CART\nv,b,remove\n"
KINDS = {"view": 1, "Cart": 3, "purchase": 5, "remove": 0}


@pytest.mark.parametrize(
    "time",
    ["2014-04-07T10:5{}:09.277Z", "2{}/04/2014", "139686866{}", "139686866{}000", "2014042{}"],
)
@pytest.mark.parametrize(("line", "column"), [("{u},{t},{i}\n", 1), ("{t},{u},{i}\n", 0)])
def test_times_in_the_place_of_ids(read, time, line, column):
    pairs = [("1", "214536502"), ("1", "214536500"), ("2", "214536502")]
    text = "".join(line.format(u=u, i=i, t=time.format(n)) for n, (u, i) in enumerate(pairs))
    with pytest.raises(ox.InvalidData, match=f"holds times.*time_column={column}"):
        read(text)
    assert seen(read(text, time_column=column)) == set(pairs)


def test_long_ids_are_not_taken_for_times(read):
    assert read("1396868661,a,5\n1396868661,b,4\n1396868662,a,3\n").shape == (2, 2)
    assert read("u,10-12-345,5\nu,11-10-999,4\n").shape == (1, 2)


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N", "nan", "None"])
def test_a_missing_user_among_numbers(read, word):
    text = NUMBERED + "".join(f"{word},p{item}\n" for item in range(7))
    with pytest.raises(ox.InvalidData, match=r"Line 41: the user is missing.*skip_missing=True"):
        read(text, skip_missing=False)
    data = read(text + ",p1\n5,\n")
    assert data.choices.about("guests") == "8 rows with no user left out"
    assert (entries(data), data.n_skipped_rows) == (entries(read(NUMBERED)), 9)
    assert data.user_ids.tolist() == read(NUMBERED).user_ids.tolist()


def test_missing_ids_in_a_frame_are_skipped_and_the_rest_stay_numbers():
    data = ox.read_interactions(
        pd.DataFrame({"user": [1, None, 2], "item": [7, 8, 9]}), skip_missing=True
    )
    assert (seen(data), data.n_skipped_rows) == ({(1, 7), (2, 9)}, 1)


def test_empty_ratings_matter_only_where_ratings_do(read):
    text = "user,item,rating\nu,a,5\nu,b,\nv,a,NA\n"
    data = read(text, binary=True)
    assert entries(data) == {("u", "a"): 1, ("u", "b"): 1, ("v", "a"): 1}
    assert seen(ox.read_interactions([("u", "a", 5), ("u", "b", None)], binary=True)) < seen(data)
    with pytest.raises(ox.InvalidData, match="Line 3: the rating is missing"):
        read(text, binary=True, threshold=3)
    with pytest.raises(ox.InvalidData, match="Some ratings are empty"):
        ox.SLIM().fit([("u", "a", 2), ("u", "b", 1)]).recommend(data)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{n // 3},{100 + n},{1 + n % 5},2005-09-06\n" for n in range(30)) + "7,8,4\n",
        "".join(f"{n // 3},{100 + n},{1 + n % 5}\n" for n in range(30)) + "7,8,4,1\n",
        "user,item\n" + "".join(f"{n // 3},{100 + n},4.5,1396868661\n" for n in range(30)),
        "".join(f"{n // 3},{100 + n},4,5,2005-09-06\n" for n in range(30)),
        "17:\n1488844,3,2005-09-06\n822109,5,2005-05-13\n822109,4,2005-10-19\n",
    ],
)
def test_no_hint_or_reading_turns_ratings_and_dates_into_items(read, text):
    with pytest.raises(ox.InvalidData) as caught:
        read(text)
    assert "lists" not in str(caught.value)
    if "2005" in text:
        with pytest.raises(ox.InvalidData, match=r"not lists of items|name the item"):
            read(text, format="lists")


@pytest.mark.parametrize("block", [7, 90])
def test_the_limit_on_a_line_is_exact(read, monkeypatch, block):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 100)
    assert read("u,a\nu," + "x" * 98 + "\n").shape == (1, 2)
    with pytest.raises(ox.InvalidData, match="limit of 100"):
        read("u,a\nu," + "x" * 99 + "\n")


def test_kinds_of_event_become_ratings(read):
    expected = {("u", "a"): 5, ("u", "b"): 1, ("v", "a"): 3}
    for text in (SHOP, SHOP.partition("\n")[2]):
        assert entries(read(text, event_values=KINDS)) == expected
    assert entries(read(SHOP, event_values=KINDS, binary=True)) == dict.fromkeys(expected, 1)
    assert entries(read(SHOP, event_values=KINDS, duplicates="sum"))["u", "a"] == 6
    assert entries(read(SHOP, event_values=KINDS, duplicates="last"))["u", "a"] == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SHOP, {"event_values": {"view": 1}}, "Line 2: the kind of event is 'purchase'"),
        (NUMBERED, {"event_values": KINDS}, "No column holds the kinds"),
        ("u 1 2 3\nv 2\nw 3 4\n", {"event_values": KINDS}, "needs a table"),
        (SHOP, {"event_values": ["view"]}, "must give a number"),
        (SHOP, {"event_values": {"view": 1, "View": 2}}, "two values"),
        (SHOP, {"event_values": KINDS, "rating_column": 2}, "leave out rating_column"),
    ],
)
def test_bad_kinds_of_event(read, text, options, message):
    with pytest.raises(ox.RecsysError, match=message):
        read(text, **options)


def test_a_model_keeps_its_kinds_of_event(read, tmp_path):
    data = read(SHOP, event_values=KINDS)
    ox.SLIM().fit(data).save(tmp_path / "model.npz")
    model, rows = ox.load(tmp_path / "model.npz"), [line.split(",") for line in SHOP.splitlines()]
    assert model.predict(rows).tolist() == model.predict(data).tolist()
    steps = [{"a": "Purchase"}, {"a": "view", "b": 1}]
    assert model.predict(items=steps).tolist() == model.predict(data)[0].tolist()
    assert ox.evaluate(model, rows, [("v", "b")], allow_seen=True)["recall"] == 1
    with pytest.raises(ox.InvalidData, match="was not read so"):
        model.predict(read(SHOP))


@pytest.mark.parametrize(
    "names",
    ["location_id,Product Name", "Location,Book-Title", "Venue,Title"],
)
def test_a_place_beside_a_product_is_not_taken_for_the_item(read, names):
    with pytest.raises(ox.InvalidData, match="Several columns could be the item"):
        read(f"user,{names}\nu,a,b\n")


@pytest.mark.parametrize(
    "names", ["Location,city", "business_id,title", "sku,Location", "Lineitem sku,Location"]
)
def test_the_item_beside_other_columns(read, names):
    assert seen(read(f"user,{names}\nu,a,b\n")) == {("u", "a")}


@pytest.mark.parametrize(
    "scale",
    [
        [10_000, 35_000, 45_000, 70_000],
        [31_000, 35_000, 45_000, 59_000],
        [35_000, 36_000, 45_000, 10**7],
    ],
)
def test_a_number_as_a_moment_is_on_the_logs_scale(scale):
    data = ox.read_interactions(pd.DataFrame({"user": 1, "item": range(4), "time": scale}))
    for end in (5, 40_000, 65_000, 10**6):
        assert data.select(end=end).matrix.nnz == sum(time < end for time in scale)
    assert ox.split(data, "time", at=40_000)[0].matrix.nnz == 2


@pytest.mark.parametrize(("asked", "spelled"), [(17850, "017850"), (42, "0042"), ("ann", "Ann")])
def test_an_unknown_id_is_shown_as_the_data_spells_it(read, asked, spelled):
    data = read(f"{NUMBERED}{spelled},p1\nx,p1\n")
    with pytest.raises(ox.UnknownId, match=f"which has '{spelled}'"):
        data.select(users=asked)


@pytest.mark.filterwarnings("ignore:Changing the sparsity")
def test_the_matrix_cannot_part_from_the_events(read):
    data = read("u,a,4,1706711400\nv,b,2,1706711400\n")
    for array in (data.matrix.data, data.matrix.indices, data.times, data.seen.data):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = array[1]
    for place in ((0, 0), (0, 1)):
        with pytest.raises(ValueError, match=r"read-only|WRITE"):
            data.matrix[place] = 9
    assert entries(data) == {("u", "a"): 4, ("v", "b"): 2}


def test_a_dense_array_is_counted_before_it_is_converted(monkeypatch):
    monkeypatch.setattr(matrices, "MAX_ENTRIES", 10**7)
    monkeypatch.setattr(matrices, "_real_numbers", None)
    with pytest.raises(ox.InvalidData, match="the limit is 10,000,000"):
        ox.Interactions(np.broadcast_to(np.float16(1), (10**5, 10**5)))
