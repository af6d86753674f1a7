"""A generated log in which time matters."""

import numpy as np
import pandas as pd


def drifting_log(n=6000):
    """Each item sells for about a week."""
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 60, n)
    items = np.where(rng.random(n) < 0.6, days + rng.normal(10, 4, n), rng.uniform(0, 80, n))
    times = np.datetime64("2024-01-01") + (1440 * days).astype("timedelta64[m]")
    return pd.DataFrame(
        {"user": rng.integers(900, size=n), "item": items.astype(int), "time": times}
    )
