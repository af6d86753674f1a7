"""Metrics from a device, held to those of the reference's ranking on the host, bit for bit."""

import numpy as np
import pandas as pd
from oxicuda_py.models.device_trials import DeviceJudge, DeviceTrial

import oxicuda_py as ox
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.models.fitter import Exam, HostTrial
from oxicuda_py.sparse.rows import Rows
from tests.handmade import model_with, random_sparse

N_ITEMS = 24
# The exam, and then the parameters of the scores.
CASES = {
    "popular": ({}, {}),
    "drop": ({"no_signal": "drop"}, {"rarity_shift": 0.3}),
    "keep": ({"no_signal": "keep"}, {}),
    "keep, filling ties": ({"no_signal": "keep"}, {"fill_popular": True}),
    "seen items": ({"allow_seen": True}, {"popularity_blend": 3}),
    "trend": ({}, {"half_life": 2, "rarity_shift": -0.2}),
    "trend and blend": ({"k": 3}, {"half_life": 0.01, "popularity_blend": 5}),
    "a pool": ({"k": 4, "pool": np.arange(0, N_ITEMS, 3, dtype=np.int32)}, {}),
    "a short pool": ({"pool": np.arange(4, 7, dtype=np.int32)}, {"popularity_blend": 1}),
    "more than the catalogue": ({"k": 10**6}, {}),
}


def split_log():
    """With dislikes, ratings of 0, new users, and test items that the model does not know."""
    rng = np.random.default_rng(0)

    def log(n, n_users, n_items):
        pairs = {"user": rng.integers(n_users, size=n), "item": rng.integers(n_items, size=n)}
        times = np.datetime64("2024-01-01") + rng.integers(500, size=n).astype("timedelta64[h]")
        ratings = rng.choice([-1, 0, 1, 2, 2, 3, 3, 3], n)
        return ox.read_interactions(pd.DataFrame(pairs | {"rating": ratings, "time": times}))

    return log(250, 66, N_ITEMS), log(300, 72, N_ITEMS + 2)


def check_judging(backend, cases=CASES, dense=False):
    """Dense weights are signed, as EASE's are."""
    train, test = split_log()
    held_out = HeldOut.of(IdIndex(train.item_ids), train.rule, train, test)
    weights = random_sparse((N_ITEMS, N_ITEMS), 0.08, 0, values=(0.3, -0.5 if dense else 0.5, 1))
    algebra = backend.row_algebra
    with algebra.active():
        sent = algebra.to_device(weights.toarray()) if dense else algebra.upload(Rows.of(weights))
    judge = DeviceJudge(backend, train, model_with(weights, data=train).item_popularity_)
    for case in cases:
        asked, scoring = CASES[case]
        exam = Exam(held_out, 7, False, "popular")._replace(**asked)
        on_host = HostTrial(model_with(weights, dense=dense, data=train), train)
        on_device = DeviceTrial(ox.SLIM(), sent, None, judge)
        for trial in (on_host, on_device):
            trial.rescore(scoring)
        assert on_device.measure(exam) == on_host.measure(exam), case
