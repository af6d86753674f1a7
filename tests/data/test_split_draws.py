"""What a split draws, against a plain sort and against released splits."""

import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxicuda_py as ox

TIMES = st.integers(-3, 3) | st.integers(-(2**62), 2**62)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), TIMES), min_size=5), st.integers(1, 4))
def test_the_latest_are_those_of_a_sort_by_time_and_then_by_chance(rows, n_test):
    users, times = np.array(sorted(rows, key=lambda row: row[0])).T
    log = pd.DataFrame({"user": users, "item": range(len(rows)), "time": times.astype("M8[us]")})
    chance = np.argsort(np.random.default_rng(7).permutation(len(log)))
    by_user = log.iloc[np.lexsort((chance, times))].groupby("user")["item"]
    expected = [item for _, items in by_user for item in items.tolist()[1:][-n_test:]]
    _, test = ox.split(log, "last", n_test=n_test, seed=7)
    assert sorted(test.matrix.indices) == sorted(expected)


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
