import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oxicuda_py as ox
from oxicuda_py.data.rule import DUPLICATE_RULES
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
    log = frame if method == "random" else frame.drop_duplicates(["user", "item"])
    data = ox.read_interactions(log, **rule)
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
def test_the_seed_alone_decides_a_draw_and_nothing_else(frame, method):
    def held_out(source, seed):
        return entries(
            ox.split(ox.read_interactions(source, duplicates="max"), method, seed=seed)[1]
        )

    assert held_out(frame, 1) == held_out(frame[::-1], 1)
    assert (held_out(frame, 1) != held_out(frame, 2)) == (method == "random")


def test_a_share_of_each_user_is_held_out(frame):
    data = ox.read_interactions(frame)
    lengths = np.diff(data.matrix.indptr)
    held = np.diff(ox.split(data, "random", test_fraction=0.3)[1].matrix.indptr)
    assert np.all(np.abs(held - 0.3 * lengths) < 1)
    assert held.sum() / lengths[lengths > 1].sum() == pytest.approx(0.3, abs=0.01)
    assert np.all((held < lengths) | (lengths == 0))
    two_each = np.diff(ox.split(data, "random", n_test=2)[1].matrix.indptr)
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
    data = ox.read_interactions(frame.drop_duplicates(["user", "item"]))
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
        ({"method": "random", "keep_repeats": True}, "no repeats to predict"),
        ({"n_test": 0}, "n_test"),
        ({"seed": None}, "seed"),
        ({"method": "random", "at": "2024-01-01"}, "method='time'"),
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


def logs(**limits):
    row = st.tuples(*(st.integers(0, top) for top in (2, 4, 5, 20)))
    rows = st.lists(row, min_size=12, max_size=30, **limits)
    return rows.map(lambda rows: pd.DataFrame(rows, columns=["user", "item", "rating", "time"]))


RULES = st.fixed_dictionaries(
    {"duplicates": st.sampled_from(DUPLICATE_RULES), "binary": st.booleans()},
    optional={"threshold": st.just(2)},
)
quickly = settings(max_examples=120, derandomize=True, deadline=None)


def split_or_skip(log, rule, *arguments, **options):
    try:
        return ox.split(ox.read_interactions(log, **rule), *arguments, **options)
    except ox.InvalidData:
        assume(False)


def values_of(log, rule):
    """What X holds for these rows, by pandas alone."""
    ratings = log.sort_values("time", kind="stable").groupby(["user", "item"])["rating"]
    merged = ratings.agg(rule["duplicates"])
    kept = merged[(merged >= rule.get("threshold", 0)) & (rule["binary"] | (merged != 0))]
    return pytest.approx({pair: 1 if rule["binary"] else value for pair, value in kept.items()})


def pairs_of(log):
    return set(zip(log["user"], log["item"], strict=True))


@quickly
@given(logs(), RULES, st.integers(5, 15), st.booleans())
def test_the_training_part_by_time_is_the_log_as_it_stood(log, rule, cut, keep_repeats):
    train, test = split_or_skip(log, rule, "time", at=cut, keep_repeats=keep_repeats)
    before, after = log[log["time"] < cut], log[log["time"] >= cut]
    assert (entries(train), seen(train)) == (values_of(before, rule), pairs_of(before))
    if not keep_repeats:
        after = after[[(u, i) not in seen(train) for u, i in after[["user", "item"]].to_numpy()]]
    assert (entries(test), seen(test)) == (values_of(after, rule), pairs_of(after))


@quickly
@given(logs(unique_by=lambda row: (row[0], row[3])), RULES, st.integers(1, 2), st.booleans())
def test_leave_last_out_hides_nothing_earlier_and_shows_nothing_later(log, rule, n, keep_repeats):
    first_times = ox.read_interactions(log, binary=True, duplicates="first")
    train, test = split_or_skip(log, rule, "last", n_test=n, keep_repeats=keep_repeats)
    held_out = ox.read_interactions(test, binary=True, duplicates="first")
    starts = {}
    for (user, _), time in times(held_out).items():
        starts[user] = min(starts.get(user, time), time)
    seconds = {user: np.datetime64(time, "s").astype(int) for user, time in starts.items()}
    before = log[log["time"] < log["user"].map(seconds).fillna(np.inf)]
    assert (entries(train), seen(train)) == (values_of(before, rule), pairs_of(before))
    if not keep_repeats:
        assert times(held_out).items() <= times(first_times).items()


def test_a_user_whose_last_event_is_a_repeat():
    log = [("u", "a", "2024-01-01"), ("u", "b", "2024-01-02"), ("u", "a", "2024-01-03")]
    train, test = ox.split(ox.read_interactions(log, duplicates="sum"), "last")
    assert (entries(train), entries(test)) == ({("u", "a"): 1}, {("u", "b"): 1})
    train, test = ox.split(log, "last", keep_repeats=True)
    assert (seen(train), seen(test)) == ({("u", "a"), ("u", "b")}, {("u", "a")})
    with pytest.raises(ox.InvalidData, match="only repeat"):
        ox.split(log, at="2024-01-03", keep_repeats=False)
    assert seen(ox.split(log, at="2024-01-03")[1]) == {("u", "a")}
