"""What a default search saves by sharing work between its trials, and how good its model is."""

import pytest

import oxicuda_py as ox
from bench import datasets
from bench.measure import timed

ROUNDS = 3
SPEEDUP_TARGET = 2
PUBLISHED_NDCG = 0.1382  # of SLIM on Gowalla, by BARS, at k = 20


def test_the_fits_of_a_search_against_the_same_from_cold(benchmark, record, n_threads):
    data = datasets.load("ml-1m")
    train, validation = ox.split(data)
    settings = {"backend": "cpu", "n_threads": n_threads}
    totals, cold_totals = [], []

    def both_ways():
        trials = ox.tune(ox.SLIM(**settings), train, validation=validation).trials
        totals.append(trials["fit_seconds"].sum())  # the first includes building G
        cold_totals.append(0)
        for trial in trials.itertuples():
            cold = ox.SLIM(lambda_l1=trial.lambda_l1, lambda_l2=trial.lambda_l2, **settings)
            cold_totals[-1] += timed(cold.fit, train)[1]
            ndcg = ox.evaluate(cold, train, validation)["ndcg"]
            assert ndcg == pytest.approx(trial.ndcg, abs=0.0005)
        return len(trials)

    n_trials = benchmark.pedantic(both_ways, rounds=ROUNDS)
    seconds, cold_seconds = min(totals), min(cold_totals)
    record(
        "tuning",
        {
            "data": datasets.title("ml-1m"),
            "trials": n_trials,
            "seconds": round(seconds, 2),
            "cold_seconds": round(cold_seconds, 2),
            "speedup": round(cold_seconds / seconds, 2),
            "target": SPEEDUP_TARGET,
        },
    )
    assert cold_seconds / seconds >= SPEEDUP_TARGET


def test_a_search_on_the_training_file_of_gowalla_beats_the_published_model(
    benchmark, record, n_threads
):
    if not (paths := datasets.paths("gowalla")):
        pytest.skip("OXICUDA_DATA does not name a folder with gowalla/ in it")
    train, test = (
        ox.read_interactions(paths[0].with_name(name), binary=True)
        for name in ("train.txt", "test.txt")
    )
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    result = benchmark.pedantic(ox.tune, (model, train), rounds=1)
    metrics = ox.evaluate(result.model, train, test, k=20)
    record(
        "tuned",
        {
            "data": "Gowalla",
            "trials": len(result.trials),
            "seconds": round(benchmark.stats["min"], 1),
            **result.best_params,
            **{name: round(metrics[name], 4) for name in ("recall", "ndcg")},
        },
    )
    assert metrics["ndcg"] > PUBLISHED_NDCG
