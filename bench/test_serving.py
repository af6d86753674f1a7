"""One request beside plain NumPy, filters for a million users, and the metrics beside ranx's."""

import json
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench import datasets
from bench.measure import in_turns, rounded, timed
from oxicuda_py.data.synthetic import catalogue

K, N_REQUESTS = 10, 500
# By the number of candidates. Both sides must look each one up, which narrows the gap.
REQUEST_TARGETS = {None: (2, 2.5), 1000: (1.5, 2.5)}
MOST_BYTES_PER_PAIR = 64


def plain_numpy(W, position_of, history, candidates):
    seen = [position_of[item] for item in history]
    scores = np.zeros(W.shape[1], np.float32)
    for item in seen:
        row = slice(W.indptr[item], W.indptr[item + 1])
        scores[W.indices[row]] += W.data[row]
    scores[seen] = -np.inf
    if candidates is not None:
        scores = scores[[position_of[item] for item in candidates]]
    best = np.argpartition(-scores, K)[:K]
    return scores[best[np.argsort(-scores[best])]]


@pytest.mark.parametrize("n_candidates", [None, 1000])
@pytest.mark.parametrize(("l1", "l2"), [(1, 10), (0.000149, 149.29)])
def test_one_request(record, target, l1, l2, n_candidates):
    X, rng = datasets.load("gowalla"), np.random.default_rng(0)
    data = ox.Interactions(X, item_ids=[str(item) for item in range(X.shape[1])])
    model, ids = ox.SLIM(lambda_l1=l1, lambda_l2=l2, backend="cpu").fit(data), data.item_ids
    requests = [
        (
            ids[X[[user]].indices].tolist(),
            n_candidates and rng.choice(ids, n_candidates, False).tolist(),
        )
        for user in rng.choice(X.shape[0], N_REQUESTS)
    ]
    # A server gets ids that equal the model's, and are not the same objects.
    requests = json.loads(json.dumps(requests))
    loop = partial(plain_numpy, model.weights_, {item: n for n, item in enumerate(ids)})

    def ours():
        return [model.recommend(items=h, k=K, candidates=c).scores for h, c in requests]

    def theirs():
        return [loop(*request) for request in requests]

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    seconds, their_seconds = in_turns([partial(timed, ours), partial(timed, theirs)])
    row = {"model": f"λ₁ = {l1:g}, λ₂ = {l2:g}", "candidates": f"{n_candidates or len(ids):,}"}
    row |= {
        "microseconds": rounded(1e6 * seconds / N_REQUESTS),
        "speedup": rounded(their_seconds / seconds),
    }
    record("request", row)
    what = f"One request ({l1:g}, {l2:g}) of {row['candidates']} items: speed-up over a loop"
    target(what, their_seconds / seconds, *REQUEST_TARGETS[n_candidates])


@pytest.mark.parametrize("per_user", [10, 40])
def test_filters_for_a_million_users(record, n_threads, per_user):
    X, rng = catalogue(100_000), np.random.default_rng(0)
    model = ox.SLIM(lambda_l1=1, lambda_l2=10, backend="cpu", n_threads=n_threads).fit(X)
    histories = ox.Interactions(sp.vstack([X] * 5))
    users = np.arange(histories.shape[0]).repeat(per_user // 2)
    pairs = (
        sp.coo_array(
            (np.ones(len(users)), (users, rng.integers(100_000, size=len(users)))), histories.shape
        )
        for _ in range(2)
    )
    filters = dict(zip(("candidates", "exclude"), map(ox.Interactions, pairs), strict=True))
    result, seconds = timed(partial(model.recommend, histories, K, **filters))
    tracemalloc.start()
    model.recommend(histories, K, **filters)
    peak = tracemalloc.get_traced_memory()[1] - result.indices.nbytes - result.scores.nbytes
    tracemalloc.stop()
    n_pairs = 2 * len(users)
    record(
        "filters",
        {"pairs": n_pairs, "seconds": rounded(seconds), "bytes_per_pair": round(peak / n_pairs)},
    )
    assert peak / n_pairs <= MOST_BYTES_PER_PAIR


@pytest.mark.parametrize("k", [1, 5, 20])
def test_the_metrics_are_those_of_ranx(k):
    ranx = pytest.importorskip("ranx")
    train, test = ox.split(datasets.load("ml-100k"))
    lists = ox.SLIM(lambda_l2=100).fit(train).recommend(train, 20).to_frame()
    ours = ox.evaluate(lists, train, test, k, details=True).per_user

    def by_user(frame, values):
        groups = frame.assign(value=values).groupby("user")
        return {
            str(u): dict(zip(map(str, g["item"]), g["value"].tolist(), strict=True))
            for u, g in groups
        }

    relevant, run = (
        ranx.Qrels(by_user(test.to_frame(), 1)),
        ranx.Run(by_user(lists, 1 / lists["rank"])),
    )
    ranx.evaluate(relevant, run, [f"{metric}@{k}" for metric in ours], make_comparable=True)
    few_relevant = np.diff(test.matrix.indptr)[ours.index] <= k
    for metric, values in ours.items():
        theirs = np.array([run.scores[f"{metric}@{k}"][str(user)] for user in ours.index])
        compared = few_relevant if metric == "map" else slice(None)
        np.testing.assert_allclose(values.to_numpy()[compared], theirs[compared], atol=1e-12)
