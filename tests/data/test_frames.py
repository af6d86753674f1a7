"""DataFrames, Arrow tables, Parquet and .npz files."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from tests.data.views import entries, times

FRAME = pd.DataFrame({"movieId": ["07", "7", "07"], "userId": [5, 5, 3], "rating": [4.5, 3, 1]})
EXPECTED = {(5, "07"): 4.5, (5, "7"): 3, (3, "07"): 1}


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(object),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype("category"),
        FRAME.astype({"userId": float, "rating": str}),
        FRAME.astype({"userId": "uint8", "rating": "float16"}),
        FRAME.assign(movieId=["07", 7, "07"]),
        FRAME.assign(movieId=pd.Categorical(FRAME.movieId, ["unused", "7", "07"])),
        FRAME.reindex([0, 1, 9, 2]),
        FRAME.set_index(["userId", "movieId"]),
        FRAME[["userId", "movieId", "rating"]].set_axis(range(3), axis=1),
        pa.Table.from_pandas(FRAME),
        pa.Table.from_pandas(FRAME.astype("category")),
    ],
)
def test_every_dtype_reads_alike(frame):
    before = frame.copy() if isinstance(frame, pd.DataFrame) else frame
    data = ox.read_interactions(frame)
    assert entries(data) == EXPECTED
    assert (data.user_ids.tolist(), data.item_ids.tolist()) == ([3, 5], ["07", "7"])
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([2**63 - 2, 2**63 - 1], [2**63 - 2, 2**63 - 1]),
        (np.array([1, 2**63], np.uint64), ["1", str(2**63)]),
        ([uuid.UUID(int=1), uuid.UUID(int=2)], [str(uuid.UUID(int=n)) for n in (1, 2)]),
        ([" a", "a"], [" a", "a"]),
        ([7, "7"], ["7"]),
    ],
)
def test_ids_are_exact(ids, expected):
    assert (
        ox.read_interactions(pd.DataFrame({"user": 1, "item": ids})).item_ids.tolist() == expected
    )


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"rating": [1, np.nan, 2]}, "Row 1 .*the rating is missing"),
        ({"rating": [1, 2, np.inf]}, "Row 2 .*the rating is 'inf'"),
        ({"rating": [1, "x", 2]}, "Row 1 .*the rating is 'x'"),
        ({"rating": [[1], [2], [3]]}, "not numbers"),
        ({"userId": [None] * 3}, "3 rows with no user"),
        ({"userId": [1.5, 1, 2]}, "fraction"),
        ({"userId": [2.0**60, 1, 2]}, "rounded"),
        ({"movieId": [["a"], ["b"], ["c"]]}, "explode"),
        ({"time": pd.to_datetime(["2024-01-01", None, "2024-01-01"])}, "Row 1 .*time is missing"),
    ],
)
def test_faulty_cells_are_named(changes, complaint):
    with pytest.raises(ox.RecsysError, match=complaint):
        ox.read_interactions(FRAME.assign(**changes))


def test_an_empty_frame_has_no_users():
    for frame in (FRAME[:0], pd.DataFrame(), pa.Table.from_pandas(FRAME[:0])):
        with pytest.raises(ox.InvalidNumUsers):
            ox.read_interactions(frame)


def test_times_become_utc():
    local = pd.Timestamp("2024-01-31 01:00", tz="Europe/Paris")
    for value in (local, local.date(), int(local.timestamp()), local.isoformat()):
        assert (
            times(ox.read_interactions(FRAME.assign(time=value)))[5, "7"] == "2024-01-31T00:00:00"
        )


def test_parquet_files_and_folders(tmp_path):
    frame = FRAME.assign(tags=[["a"], [], ["b"]], shop=["x", "y", "x"])
    frame.to_parquet(tmp_path / "export")
    frame.to_parquet(tmp_path / "parts", partition_cols=["shop"])
    assert entries(ox.read_interactions(tmp_path / "export")) == EXPECTED
    assert entries(ox.read_interactions(tmp_path / "parts")) == EXPECTED
    with (tmp_path / "export").open("rb") as stream:
        assert entries(ox.read_interactions(stream)) == EXPECTED


def test_npz_files_are_checked_like_any_matrix(tmp_path):
    path = tmp_path / "x.npz"
    sp.save_npz(path, sp.csc_array([[0, 5], [2, 0]]))
    assert entries(ox.read_interactions(path, threshold=3)) == {(0, 1): 5}
    np.savez(path, format="csc", shape=(2, 2), data=[1, 1], indices=[0, 10**9], indptr=[0, 1, 2])
    with pytest.raises(ox.InvalidData, match="indices must be"):
        ox.read_interactions(path)
    np.savez(path, format="coo", shape=(10**12, 2), data=[1], row=[0], col=[0])
    with pytest.raises(ox.InvalidNumUsers, match="limit"):
        ox.read_interactions(path)
