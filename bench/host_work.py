"""What the host does while a GPU fits and searches, and what crosses between them.

`python -m bench.host_work` prints each figure, and fails if one misses its target. It needs no GPU:
bench/replay.py says what stands in for one. The host's work is processor time, over all threads.
"""

import sys
import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import oxicuda_py as ox
from bench.datasets import shaped_like
from bench.replay import replaying, weights_like
from bench.resident_blocks import resident_blocks
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.host.memory import format_bytes
from tests.emulator.array import meter

PENALTIES = {"lambda_l1": 1, "lambda_l2": 10}
# About as many as the CPU backend finds at those penalties, which takes it minutes.
MILLION_WEIGHTS, ML_20M_WEIGHTS = 12_000_000, 19_700_000
MOST_TRANSPOSES, MOST_CROSSING = 3, 1.2
# W stays on the device. What crosses is a few numbers for each item and user, and the lists.
MOST_CROSSING_IN_A_TRIAL = 1
# A first trial, a shift, another weighting from a warm start, and so on.
SEARCH = {
    "lambda_l1": 1,
    "lambda_l2": [10, 20],
    "user_normalization": [0, 0.5],
    "rarity_shift": [0, 0.2],
}
N_TRIALS, VALIDATED_USERS = 6, 5000


class Figure(NamedTuple):
    text: str
    met: bool


def size_of(matrix):
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def host_seconds(function, *args):
    """The result, and the processor time that did not stand in for the device."""
    began = time.process_time() - meter.device_seconds
    result = function(*args)
    return result, time.process_time() - meter.device_seconds - began


def fit_figures(X, weights):
    """The host's time, and then the bytes."""
    transpose = min(host_seconds(X.tocsc)[1] for _ in range(5))
    before = meter.crossed
    model, seconds = host_seconds(ox.SLIM(**PENALTIES, backend="cuda").fit, X)
    crossed, size = meter.crossed - before, size_of(X) + size_of(weights)
    if (model.weights_ != weights).nnz:
        raise AssertionError("W was put together wrongly.")
    return (
        Figure(
            f"host work in a fit: {seconds / transpose:.2f} × X.tocsc(), or {seconds:.2f} s "
            f"against {transpose:.2f} s (at most {MOST_TRANSPOSES} ×)",
            seconds <= MOST_TRANSPOSES * transpose,
        ),
        Figure(
            f"bytes that cross in a fit: {crossed / size:.2f} × X and W, or "
            f"{format_bytes(crossed)} against {format_bytes(size)} (at most {MOST_CROSSING} ×)",
            crossed <= MOST_CROSSING * size,
        ),
    )


class _Enough(Exception):
    """Ends a search before its refit."""


def search_figure(X, weights):
    crossed = [meter.crossed]

    def after_trial(_fraction):
        crossed.append(meter.crossed)
        if len(crossed) > N_TRIALS:
            raise _Enough

    rng = np.random.default_rng(0)
    pairs = tuple(rng.integers(size, size=min(VALIDATED_USERS, X.shape[0])) for size in X.shape)
    validation = sp.csr_array((np.ones(len(pairs[0])), pairs), X.shape)
    with suppress(_Enough):
        ox.tune(ox.SLIM(backend="cuda"), X, validation=validation, progress=after_trial, **SEARCH)
    worst = max(after - before for before, after in pairwise(crossed[1:]))
    return Figure(
        f"bytes that cross in a further trial: {worst / size_of(weights):.2f} × W, or "
        f"{format_bytes(worst)} (at most {MOST_CROSSING_IN_A_TRIAL} ×)",
        worst <= MOST_CROSSING_IN_A_TRIAL * size_of(weights),
    )


def figures_of(X, n_weights):
    """Ones are not sent to a device, so X is also fitted with other values."""
    weights = weights_like(X, n_weights)
    rated = X.copy()
    rated.data = np.random.default_rng(0).integers(1, 6, X.nnz).astype(np.float32)
    with replaying(X, weights):
        for values, matrix in (("Binary", X), ("Ratings", rated)):
            for figure in fit_figures(matrix, weights):
                yield figure._replace(text=f"{values}, {figure.text}")
        figure = search_figure(X, weights)
        yield figure._replace(text=f"Binary, {figure.text}")


def shown(figures):
    """Print them as they come, and say whether all are met."""
    met = True
    for text, is_met in figures:
        print(f"  {'ok    ' if is_met else 'MISSED'} {text}", flush=True)
        met &= is_met
    return met


def main():
    print("A million items", flush=True)
    X = catalogue(1_000_000)
    met = shown(figures_of(X, MILLION_WEIGHTS))
    met &= shown(Figure(str(each), each.met) for each in resident_blocks(X))
    print("Shaped like ML-20M", flush=True)
    met &= shown(figures_of(shaped_like(138_000, 27_000, 20_000_000), ML_20M_WEIGHTS))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
