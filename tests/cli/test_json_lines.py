"""Results as JSON Lines."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from oxicuda_py.errors import InvalidConfig


@pytest.fixture
def named(data):
    items = pd.DataFrame({"item": data.item_ids, "title": [f"Thé {n}" for n in data.item_ids]})
    model = ox.SLIM(backend="numpy").fit(data, item_features=items)
    model.save("m.npz")
    return model


def records(path):
    content = Path(path).read_bytes()
    return list(
        map(json.loads, (gzip.decompress(content) if ".gz" in path else content).splitlines())
    )


@pytest.mark.parametrize("path", ["lists.jsonl", "lists.jsonl.gz"])
def test_a_line_holds_the_list_of_one_user(oxicuda, named, data, path):
    for _ in range(2):
        oxicuda("recommend m.npz ratings.csv --backend numpy -k 3 -o", path)
    lines, expected = records(path), named.recommend(data, 3)
    assert list(lines[0]) == ["user", "items", "scores", "names"]
    assert [line["user"] for line in lines] == data.user_ids.tolist()
    assert [line["items"] for line in lines] == expected.items
    assert [line["names"] for line in lines] == expected.names
    assert (np.float32([line["scores"] for line in lines]) == expected.scores).all()


def test_other_tables_have_their_own_shapes(named):
    ox.write_table(named.similar_items(["007", "012"], 2), "similar.jsonl")
    line, alone = records("similar.jsonl")[0], named.similar_items("007", 2)
    assert line == {
        "item": "007",
        "neighbors": alone["item"].tolist(),
        "scores": pytest.approx(alone["score"].tolist()),
        "name": "Thé 007",
        "names": alone["title"].tolist(),
    }
    ox.write_table(named.weight_batches(), "weights.jsonl")
    assert sum(len(line["weights"]) for line in records("weights.jsonl")) == named.weights_.nnz
    ox.write_table(named.recommend(items=["007"], k=2), "one.jsonl")
    assert [list(line) for line in records("one.jsonl")] == [["items", "scores", "names"]]
    pairs = pd.DataFrame({"user": [1, 1], "item": ["=a", "b"], "score": np.float32([0.1, np.nan])})
    ox.write_table(pairs, "pairs.jsonl")
    assert records("pairs.jsonl") == [
        {"user": 1, "item": "=a", "score": 0.1},
        {"user": 1, "item": "b", "score": None},
    ]


def test_a_list_may_span_frames_and_replace_an_empty_file(named, data):
    frame = named.recommend(data, 3, users=["u1", "u2"]).to_frame()
    ox.write_table(frame[:0], "lists.jsonl.gz")
    ox.write_table([frame[:2], frame[2:]], "lists.jsonl.gz")
    assert [len(line["items"]) for line in records("lists.jsonl.gz")] == [3, 3]


@pytest.mark.parametrize(
    "old",
    [
        '{"user":"a","item":"b"}',
        '{"user":"a","items":["b"]}',
        "[1]",
        "\nnotes",
        '{"item":1,"neighbors":[],"scores":[]}',
    ],
)
def test_it_replaces_only_its_own_kind(named, data, old):
    Path("old.jsonl").write_text(old)
    with pytest.raises(InvalidConfig, match="another kind"):
        ox.write_table(named.recommend(data), "old.jsonl")
    assert Path("old.jsonl").read_text() == old


def test_it_is_no_part_of_the_log_in_its_folder(named, data):
    ox.write_table(named.recommend(data), "lists.jsonl.gz")
    ox.write_table(named.similar_items(), "similar.jsonl")
    assert (ox.read_interactions(".").matrix != data.matrix).nnz == 0
