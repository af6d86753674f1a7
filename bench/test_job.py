"""The whole job that a user waits for: the default search with its final fit."""

from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import oxicuda_py as ox
from bench.fits import train_and_test
from bench.measure import best_of, peak_memory, peak_so_far, rounded, timed
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.native.ranking.ranker import CpuRanker
from oxicuda_py.training.order import Sequences
from oxicuda_py.training.trainer import Trainer

SIZES, JUDGED_USERS = (100_000, 1_000_000), 50_000
PLAIN = {"lambda_l1": 1, "lambda_l2": 10, "row_neighbors": 100}
# What must be met, and what is aimed for. No user sees the serial share, so it has only an aim.
FITS_TARGETS, GROWTH_TARGETS, GB_TARGETS, SERIAL_TARGETS = (18, 6), (13, 8), (9, 5), (None, 0.06)


def write_log(n_items, path):
    """A year of events at random times, and a test part from the year that follows."""
    users, items = catalogue(n_items).nonzero()
    random = np.random.default_rng(0)
    seconds = 1_700_000_000 + random.integers(365 * 86_400, size=len(users))
    is_test = (users < JUDGED_USERS) & (random.random(len(users)) < 0.2)
    log = pd.DataFrame({"user": users, "item": items, "time": seconds + is_test * 365 * 86_400})
    log[~is_test].to_parquet(path / "train.parquet")
    log[is_test].to_parquet(path / "test.parquet")


def whole_job(path, n_threads):
    """Runs in a process of its own."""
    model = partial(ox.SLIM, backend="cpu", n_threads=n_threads)
    data, reading = timed(ox.read_interactions, path / "train.parquet")
    ox.tune(model(), data.select(users=data.user_ids[:2000]))  # It loads the compiled code.
    plain = best_of(lambda: (None, timed(model(**PLAIN).fit, data.matrix)[1]), least_runs=2)[1]
    result, seconds = timed(ox.tune, model(), data)
    row = {"items": data.shape[1], "events": data.matrix.nnz, "peak_bytes": peak_so_far()}
    row |= {"trials": len(result.trials), "weights": result.model.item_model_.n_weights}
    ranking = timed(result.model.recommend, data, 10)[1]
    times = {"reading": reading, "plain": plain, "seconds": seconds, "ranking": ranking}
    ndcg = ox.evaluate(result.model, data, path / "test.parquet")["ndcg"]
    return row | {name: rounded(each) for name, each in times.items()} | {"ndcg": round(ndcg, 4)}


def test_the_whole_job_on_ten_times_the_catalogue(record, target, n_threads, tmp_path):
    rows = []
    for n_items in SIZES:
        peak_memory(write_log, n_items, tmp_path)
        rows.append(peak_memory(whole_job, tmp_path, n_threads)[0])
        record("job", rows[-1])
    (small, large), what = rows, "`tune` on a million items"
    checks = [
        (f"{what}, in plain fits", large["seconds"] / large["plain"], *FITS_TARGETS),
        (f"{what}, over that on 100,000", large["seconds"] / small["seconds"], *GROWTH_TARGETS),
        (f"{what}: peak GB", large["peak_bytes"] / 1e9, *GB_TARGETS),
    ]
    with ExitStack() as stack:  # Each is recorded, whichever fails.
        for check in reversed(checks):
            stack.callback(target, *check, at_most=True)


def test_the_share_of_a_search_that_no_gpu_or_further_core_would_take(record, target, n_threads):
    """On one thread, all but the solves, the ranking and the counting of pairs is that part."""
    train, taken = train_and_test("gowalla")[0], []

    def search(n_threads):
        return timed(ox.tune, ox.SLIM(backend="cpu", n_threads=n_threads), train)

    def serial_seconds():
        taken.clear()
        return search(1)[1] - sum(taken)

    def clocked(function, sign=1):
        """A part that is on one thread, within one that is not, has the sign -1."""

        def call(*arguments, **keywords):
            result, seconds = timed(partial(function, *arguments, **keywords))
            taken.append(sign * seconds)
            return result

        return call

    whole = best_of(partial(search, n_threads), least_runs=2)[1]
    with ExitStack() as patches:
        for owner, name in (
            (Trainer, "fit"),
            (Trainer, "sample"),
            (CpuRanker, "__init__"),
            (CpuRanker, "top_k"),
            (Sequences, "pairs"),
        ):
            patches.enter_context(mock.patch.object(owner, name, clocked(getattr(owner, name))))
        patches.enter_context(mock.patch.object(Sequences, "_work", clocked(Sequences._work, -1)))
        serial = min(serial_seconds() for _ in range(2))
    record("serial", {"seconds": rounded(whole), "serial": rounded(serial)})
    target("Serial host work in a search on Gowalla", serial / whole, *SERIAL_TARGETS, at_most=True)
