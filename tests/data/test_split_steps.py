"""Each user's latest steps, against a plain sort."""

import numpy as np
import pandas as pd
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oxicuda_py as ox

TIMES = st.integers(-3, 3) | st.integers(-(2**62), 2**62)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), TIMES), min_size=5), st.integers(1, 4))
def test_the_latest_are_whole_steps_and_never_the_first(rows, n_test):
    users, times = np.array(rows).T
    expected = []
    for item, (user, time) in enumerate(rows):
        own = times[users == user]
        if time > own.min() and np.count_nonzero(own > time) < n_test:
            expected.append(item)
    assume(expected)
    log = pd.DataFrame({"user": users, "item": range(len(rows)), "time": times.astype("M8[us]")})
    _, test = ox.split(log, "last", n_test=n_test)
    assert sorted(test.matrix.indices) == expected
