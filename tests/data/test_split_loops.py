"""The compiled parts of a split, against NumPy and against released splits."""

import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxicuda_py as ox
from oxicuda_py.data.events import Events
from oxicuda_py.data.latest import take_latest
from oxicuda_py.data.marked import marked_events
from oxicuda_py.data.shuffling import shuffled_places


@pytest.mark.parametrize("n", [0, 1, 2, 3, 255, 256, 257, 2**17 + 1])
def test_the_shuffle_is_numpys(n):
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(n)
        assert np.array_equal(shuffled_places(n, np.random.default_rng(seed))[order], np.arange(n))


def assert_takes_as_a_sort_would(keys, eligible, wanted):
    """The first key decides, and distinct lots break its ties."""
    indptr, lots = np.array([0, len(keys)], np.int32), np.arange(len(keys), dtype=np.int32)[::-1]
    undecided, left, taken = eligible.copy(), np.array([wanted]), np.zeros(len(keys), bool)
    for key in (keys, lots.copy()):
        take_latest(indptr, key, undecided, left, taken)
    order = np.lexsort((lots, keys))
    assert set(np.flatnonzero(taken)) == set(order[eligible[order]][::-1][:wanted])
    assert left[0] == 0


KEYS = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)


@settings(deadline=None)
@given(st.lists(st.tuples(KEYS, st.booleans()), min_size=1), st.floats(0, 1))
def test_the_latest_events_whatever_their_keys(events, share):
    keys, eligible = map(np.array, zip(*events, strict=True))
    assert_takes_as_a_sort_would(keys, eligible, round(share * eligible.sum()))


@pytest.mark.parametrize("wanted", [1, 2500, 4999])
def test_the_latest_of_more_events_than_there_are_buckets(wanted):
    keys = (2 ** np.random.default_rng(0).uniform(0, 62, 5000)).astype(np.int64)
    assert_takes_as_a_sort_would(keys, np.ones(5000, bool), wanted)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_marked_events_are_those_that_select_gives(share):
    rng = np.random.default_rng(0)
    users, items = rng.integers(40, size=(2, 100), dtype=np.int32)
    ratings, times = rng.random(100, np.float32), rng.integers(99, size=100).view("datetime64[us]")
    marked = rng.random(100) < share
    for details in [(), (ratings, times)]:
        events = Events.collect(users, items, (40, 40), *details)
        ours, expected = marked_events(events, marked), events.select(marked)
        for name in ("indptr", "items", "ratings", "times", "lines"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name), strict=True)


def checksum_of_split(has_times, method, options):
    """On a log with repeated pairs, equal times and ratings below the threshold."""
    user, item, rating, day = np.random.PCG64(0).random_raw((4, 6000)) >> 8
    columns = {"user": user % 200 * (user % 7) // 6, "item": item % 90, "rating": rating % 6}
    columns |= {"time": 1_700_000_000 + 86_400 * (day % 20)} if has_times else {}
    data = ox.read_interactions(pd.DataFrame(columns).astype(np.int64), threshold=2)
    frames = (part.to_frame(events=True) for part in ox.split(data, method, seed=7, **options))
    return zlib.crc32("".join(frame.to_csv(lineterminator=";") for frame in frames).encode())


RELEASED = [
    (True, "random", {}, 0xEF5B197C),
    (False, "random", {"n_test": 2}, 0x8CA2E9FF),
    (True, "last", {}, 0x3C872BB2),
    (True, "last", {"test_fraction": 0.3, "keep_repeats": True}, 0x49F3ACC1),
    (False, "order", {}, 0x67919159),
    (True, "time", {}, 0x9FEB91F6),
    (True, "users", {}, 0xE21585CA),
]


@pytest.mark.parametrize(("has_times", "method", "options", "checksum"), RELEASED)
def test_a_seed_gives_the_parts_that_it_always_gave(has_times, method, options, checksum):
    assert checksum_of_split(has_times, method, options) == checksum
