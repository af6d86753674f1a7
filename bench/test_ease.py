"""EASE on Gowalla: the published accuracy, and the time and memory that it takes."""

import pytest

import oxicuda_py as ox
from bench import datasets
from bench.measure import peak_memory, timed

LAMBDA_L2 = 80
PUBLISHED = {"recall": 0.1765, "ndcg": 0.1467}  # by BARS, at k = 20
MEMORY_TARGET = 10e9


def fit_and_evaluate(folder, n_threads):
    train, test = (
        ox.read_interactions(folder / name, binary=True) for name in ("train.txt", "test.txt")
    )
    model = ox.EASE(lambda_l2=LAMBDA_L2, backend="cpu", n_threads=n_threads)
    _, seconds = timed(model.fit, train)
    return seconds, ox.evaluate(model, train, test, k=20)


def test_ease_on_gowalla(benchmark, record, n_threads):
    if not (paths := datasets.paths("gowalla")):
        pytest.skip("OXICUDA_DATA does not name a folder with gowalla/ in it")
    job = (fit_and_evaluate, paths[0].parent, n_threads)
    (seconds, metrics), peak = benchmark.pedantic(peak_memory, job, rounds=1)
    accuracy = {name: round(metrics[name], 4) for name in PUBLISHED}
    costs = {"seconds": round(seconds, 1), "peak_bytes": peak}
    record("ease", {"data": "Gowalla", "lambda_l2": LAMBDA_L2, **accuracy, **costs})
    assert {name: metrics[name] for name in PUBLISHED} == pytest.approx(PUBLISHED, abs=0.0005)
    assert peak < MEMORY_TARGET
