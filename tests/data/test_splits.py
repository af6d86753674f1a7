import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from tests.data.views import entries, seen, times

START = 1_700_000_000


@pytest.fixture(scope="module")
def frame():
    """With repeated pairs, equal times, ratings of 0 and users who have one entry."""
    rng = np.random.default_rng(0)
    n = 4000
    columns = {"user": (600 * rng.random(n) ** 2).astype(int), "item": rng.integers(60, size=n)}
    return pd.DataFrame(columns).assign(
        rating=rng.integers(6, size=n), time=START + 86_400 * rng.integers(50, size=n)
    )


@pytest.mark.parametrize("method", ["random", "last", "time"])
@pytest.mark.parametrize("rule", [{}, {"duplicates": "sum"}, {"threshold": 3, "binary": True}])
def test_the_parts_share_no_pair_and_lose_none(frame, method, rule):
    data = ox.read_interactions(frame, **rule)
    train, test = ox.split(data, method)
    assert not seen(train) & seen(test)
    assert seen(train) | seen(test) == seen(data)
    assert entries(train) | entries(test) == entries(data)
    assert times(train) | times(test) == times(data)
    for part in (train, test):
        assert part.matrix.nnz
        assert part.user_ids is data.user_ids and part.item_ids is data.item_ids
        assert part.rule == data.rule


@pytest.mark.parametrize("method", ["random", "last"])
def test_the_seed_alone_decides(frame, method):
    def held_out(source, seed):
        return entries(
            ox.split(ox.read_interactions(source, duplicates="max"), method, seed=seed)[1]
        )

    assert held_out(frame, 1) == held_out(frame[::-1], 1) != held_out(frame, 2)


def test_a_share_of_each_user_is_held_out(frame):
    data = ox.read_interactions(frame)
    lengths = np.diff(data.matrix.indptr)
    held = np.diff(ox.split(data, test_fraction=0.3)[1].matrix.indptr)
    assert np.all(np.abs(held - 0.3 * lengths) < 1)
    assert held.sum() / lengths[lengths > 1].sum() == pytest.approx(0.3, abs=0.01)
    assert np.all((held < lengths) | (lengths == 0))
    two_each = np.diff(ox.split(data, n_test=2)[1].matrix.indptr)
    assert two_each.tolist() == np.clip(lengths - 1, 0, 2).tolist()


def test_every_entry_is_as_likely_to_be_held_out():
    counts = ox.split(np.ones((2000, 5)))[1].matrix.sum(axis=0)
    assert counts.sum() == 2000
    assert np.all(np.abs(counts - 400) < 70)


def test_leave_last_out_keeps_the_future_from_training():
    rows = [
        ("u", "c", 5, 1),
        ("u", "a", 5, 3),
        ("u", "b", 5, 2),
        ("u", "d", 1, 4),
        ("v", "a", 5, 9),
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    train, test = ox.split(ox.read_interactions(frame, threshold=4), "last")
    assert entries(test) == {("u", "a"): 5}
    assert seen(train) == {("u", "b"), ("u", "c"), ("v", "a")}


def test_a_split_by_time_has_one_moment_for_all(frame):
    data = ox.read_interactions(frame)
    train, test = ox.split(data, "time", test_fraction=0.25)
    assert train.times.max() < test.times.min()
    assert test.matrix.nnz / data.matrix.nnz == pytest.approx(0.25, abs=0.03)
    moment = np.datetime64(START + 10 * 86_400, "s")
    for at in (
        moment,
        str(moment),
        START + 10 * 86_400,
        pd.Timestamp(moment, tz="UTC"),
        moment.item(),
    ):
        train, test = ox.split(data, "time", at=at)
        assert train.times.max() < moment == test.times.min()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"method": "leave"}, "method must be"),
        ({"test_fraction": 20}, "between 0 and 1"),
        ({"test_fraction": 0.1, "n_test": 1}, "only one"),
        ({"n_test": 0}, "n_test"),
        ({"seed": None}, "seed"),
        ({"at": "2024-01-01"}, "method='time'"),
        ({"method": "time", "n_test": 1}, "per user"),
        ({"method": "time", "at": "01/02/2024"}, "such as '2024-01-31'"),
        ({"method": "time", "at": "1999-01-01"}, "run from 2023-11-14"),
    ],
)
def test_bad_arguments_are_named(frame, arguments, complaint):
    with pytest.raises(ox.RecsysError, match=complaint):
        ox.split(frame, **arguments)


def test_data_that_cannot_be_split_says_why():
    with pytest.raises(ox.InvalidData, match="needs times"):
        ox.split(np.ones((3, 3)), "last")
    with pytest.raises(ox.InvalidData, match="No user has two entries"):
        ox.split(np.eye(3))
