"""Splitting a log of MovieLens-20M's shape, beside one transpose of it by SciPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import oxicuda_py as ox
from bench.measure import in_turns, rounded, timed

N_ROWS, N_USERS, N_ITEMS = 20_000_000, 138_000, 27_000


@pytest.fixture(scope="module")
def data():
    """Times are whole days, so that a step has several events."""
    rng = np.random.default_rng(0)
    columns = {
        "user": (N_USERS * rng.random(N_ROWS) ** 2).astype(np.int32),
        "item": (N_ITEMS * rng.random(N_ROWS) ** 2).astype(np.int32),
        "time": 1_400_000_000 + 86_400 * rng.integers(100, size=N_ROWS),
    }
    return ox.read_interactions(pd.DataFrame(columns))


@pytest.mark.parametrize("method", ["random", "last", "time", "users"])
def test_twenty_million_rows(data, method, record):
    seconds, transpose = in_turns(
        [partial(timed, ox.split, data, method), partial(timed, data.matrix.tocsc)]
    )
    ratio = seconds / transpose
    row = {"method": method, "seconds": rounded(seconds), "transposes": rounded(ratio, 2)}
    record("splitting", row)
