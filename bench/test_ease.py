"""EASE's time and memory, and its published accuracy on Gowalla."""

import pytest

import oxicuda_py as ox
from bench import datasets
from bench.fits import train_and_test
from bench.measure import peak_memory, timed

LAMBDA_L2 = 80
PUBLISHED = {"recall": 0.1765, "ndcg": 0.1467}  # by BARS, at k = 20
MEMORY_TARGET = 10e9


def fit_and_evaluate(train, test, n_threads):
    model = ox.EASE(lambda_l2=LAMBDA_L2, backend="cpu", n_threads=n_threads)
    _, seconds = timed(model.fit, train)
    return seconds, ox.evaluate(model, train, test, k=20)


@pytest.mark.parametrize("name", ["citeulike-a", "gowalla"])
def test_ease(request, record, n_threads, name):
    if name == "gowalla" and not request.config.getoption("--long"):
        pytest.skip("it takes many minutes, so it needs --long")
    (seconds, metrics), peak = peak_memory(fit_and_evaluate, *train_and_test(name), n_threads)
    accuracy = {metric: metrics[metric] for metric in PUBLISHED}
    row = {"data": datasets.title(name), "lambda_l2": LAMBDA_L2, "seconds": round(seconds, 1)}
    row |= {"peak_bytes": peak} | {metric: round(value, 4) for metric, value in accuracy.items()}
    record("ease_published" if name == "gowalla" else "ease", row)
    assert peak < MEMORY_TARGET
    if name == "gowalla":
        assert accuracy == pytest.approx(PUBLISHED, abs=0.0005)
