"""A log in several files reads as it does in one, and JSON Lines as a table."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oxicuda_py as ox
from oxicuda_py.data.interactions import events_of
from oxicuda_py.io import files
from oxicuda_py.models.training_data import join
from tests.data.views import entries, seen, times

IDS = ["007", "7", "a,b", 'say "hi"', "é", "x y", "2024-01-31", "10", "9"]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "tsv": lambda frame, path: frame.rename(columns=str.upper).to_csv(path, index=False, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            pq.write_table(pa.table(content), folder / name)
    return folder


@pytest.mark.parametrize("seed", range(12))
def test_a_log_reads_alike_in_one_file_and_in_many(tmp_path, seed):
    random = np.random.default_rng(seed)
    log = pd.DataFrame({name: random.choice(IDS, 60) for name in ("user", "item")})
    log["rating"] = random.integers(1, 10, 60) / 2
    if seed % 2:
        log["time"] = 1_700_000_000 + random.integers(0, 9, 60)
    log.to_csv(tmp_path / "whole.csv", index=False)
    (folder := tmp_path / "parts").mkdir()
    paths = []
    for number, rows in enumerate(np.split(np.arange(60), np.sort(random.integers(0, 61, 11)))):
        suffix = random.choice(list(WRITERS))
        paths.append(folder / f"day{number}.{suffix}")
        WRITERS[suffix](log.iloc[rows, random.permutation(log.shape[1])], paths[-1])
    whole = ox.read_interactions(tmp_path / "whole.csv")
    for source in (folder, paths, tuple(map(str, paths)), f"{folder}/day*", [folder, paths[0]]):
        data = ox.read_interactions(source)
        pd.testing.assert_frame_equal(data.to_frame(events=True), whole.to_frame(events=True))
        np.testing.assert_array_equal(events_of(data).lines, events_of(whole).lines)


def test_all_files_decide_the_order_of_a_date(tmp_path):
    files = {"1.csv": "user,item,date\nu,a,01/02/2024\n", "2.csv": "user,item,date\nu,b,13/02/2024"}
    assert times(ox.read_interactions(saved(tmp_path, files)))["u", "a"] == "2024-02-01T00:00:00"


@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        ({"1": "u,a\nu,b\n", "2": "", "3": "v,a\n"}, {("u", "a"), ("u", "b"), ("v", "a")}),
        ({"1": "u a b c\nv a\n", "2": "w b\nx a b c d e\n"}, 10),
    ],
)
def test_files_without_headers(tmp_path, files, pairs):
    found = seen(ox.read_interactions(saved(tmp_path, files)))
    assert pairs in (found, len(found))


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ("user,item,rating\nv,b,1\nv,c,x\n", "Line 3: the rating is 'x'"),
        ("user,item,rating\nv,b,1\nv,c\n", "Line 3 has 2 fields"),
        ("user,item\nv,b\n", "It has no columns named 'rating'"),
        ("v,b,1\n", "Its columns cannot be matched"),
        ("v a b c\nw a\nx a b d e f\n", "Its lines look like lists"),
    ],
)
def test_an_error_names_its_file(tmp_path, second, complaint):
    saved(tmp_path, {"a.csv": "user,item,rating\nu,a,5\n", "b.csv": second})
    with pytest.raises(ox.InvalidData, match=f"^{tmp_path}/b.csv: {complaint}"):
        ox.read_interactions(tmp_path)


def test_what_lies_beside_the_parts(tmp_path):
    for source, complaint in ((tmp_path, "no tables"), (tmp_path / "*.csv", "No file matches")):
        with pytest.raises(ox.InvalidData, match=complaint):
            ox.read_interactions(source)
    beside = dict.fromkeys(["_SUCCESS", ".a.crc", "schema.json", "README.txt", "_tmp/b.csv"], "?")
    saved(tmp_path, {"a.parquet": {"user": [1], "item": [2]}, **beside})
    assert seen(ox.read_interactions(tmp_path)) == {(1, 2)}
    with pytest.raises(ox.InvalidData, match=r"day2\.xlsx: .*Save the sheet as CSV"):
        ox.read_interactions(saved(tmp_path, {"day2.xlsx": "?"}))


def test_the_types_of_parts_are_widened(tmp_path):
    day, moment = dt.date(2024, 1, 1), dt.datetime(2024, 1, 2, 9, 30)
    parts = {
        "a.parquet": {"user": [2**60 + 1], "item": [7], "rating": [4], "time": [day]},
        "b.parquet": {"user": [5.0], "item": ["007"], "rating": [3.5], "time": [moment]},
    }
    data = ox.read_interactions(saved(tmp_path, parts))
    assert entries(data) == {(str(2**60 + 1), "7"): 4, ("5", "007"): 3.5}
    assert times(data)["5", "007"] == "2024-01-02T09:30:00"


@pytest.mark.parametrize(("users", "ids"), [(["7", "8"], [7, 8]), (["007", "7"], ["007", "7"])])
def test_the_keys_of_folders_are_columns(tmp_path, users, ids):
    parts = {f"user={user}/date=2024-01-31/0.parquet": {"item": ["a"]} for user in users}
    for source in (saved(tmp_path / "user=x", parts), tmp_path / "user=x/*/*/*.parquet"):
        assert times(ox.read_interactions(source)) == {(u, "a"): "2024-01-31T00:00:00" for u in ids}


def test_a_key_that_the_files_hold_too_keeps_its_type(tmp_path):
    log = pytest.importorskip("polars").DataFrame({"user": ["7", "8"], "item": ["x", "y"]})
    log.write_parquet(tmp_path / "log", partition_by=["user"])
    assert seen(ox.read_interactions(tmp_path / "log")) == {("7", "x"), ("8", "y")}


@pytest.mark.parametrize("block", [50, 1 << 20])
def test_json_lines_keep_ids_as_they_are_written(read, monkeypatch, block):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    rows = [("A", "0104", 5), ("A", "2024-01-31", 4.5), ("B", 104, "3"), ("B", 2**70, 1)]
    records = [
        {"reviewerID": u, "asin": i, "overall": r, "more": [i, {}], "text": "\ud83d"}
        for u, i, r in rows
    ]
    text = "".join(f"{json.dumps(record)}\n\n" for record in records)
    for name in ("reviews.json", "reviews"):
        assert entries(read(text, name)) == {(u, str(i)): float(r) for u, i, r in rows}
    with pytest.raises(ox.InvalidData, match="Line 9 is not a whole JSON object"):
        read(text + '{"reviewerID": \n', "reviews.jsonl")


def test_a_shops_daily_exports(data_folder):
    data = ox.read_interactions(data_folder / "online-retail")
    assert data.rule == ox.ValueRule(binary=True)
    assert (data.shape, len(events_of(data))) == ((4_339, 3_665), 397_924)


def test_joined_logs_keep_the_order_of_their_rows():
    rows = [("v", "c"), ("u", "b"), ("v", "a"), ("w", "d"), ("v", "c"), ("u", "a")]
    joined, whole = (
        join(*map(ox.read_interactions, (rows[:3], rows[3:]))),
        ox.read_interactions(rows),
    )
    pd.testing.assert_frame_equal(joined.to_frame(events=True), whole.to_frame(events=True))
    np.testing.assert_array_equal(events_of(joined).lines, events_of(whole).lines)
