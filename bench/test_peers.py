"""Whole fits and ranking beside other libraries: in one run, on equal threads, at one answer."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import oxicuda_py as ox
from bench import datasets, peers
from bench.measure import best_of, in_turns, peak_memory, peak_so_far, rounded, timed
from bench.objective import SAME_ANSWER, objective

# The data, λ₁, λ₂, and the speed-ups that must be reached and that are aimed for.
WORK = [
    ("gowalla", 0.000149, 149.29, 4, 10),
    ("citeulike-a", 0.00619, 147.1, 3, 10),
    ("ml-1m", 0.00566, 475.9, 12, 20),
    ("ml-1m", 1, 10, 20, 50),
    ("ml-100k", 0.01, 1, 8, 20),
    ("gowalla", 1, 10, 4, 10),
    ("citeulike-a", 1, 10, 4, 10),
]
# On the first of those: a weighted fit in plain ones, and a whole search in fits of LensKit.
MOST_COST_OF_WEIGHTING, MOST_COST_OF_A_SEARCH = 1.2, 1.5
RANKING_TARGETS, THREAD_TARGETS = (1.5, 5), (1.7, 1.95)
# irspack is far behind LensKit on sparse data of half this size already.
MOST_ITEMS_FOR_IRSPACK = 30_000
SAMPLED_COLUMNS = 64


def fit_oxicuda(X, l1, l2, n_threads, **others):
    model = ox.SLIM(lambda_l1=l1, lambda_l2=l2, backend="cpu", n_threads=n_threads, **others)
    _, seconds = timed(model.fit, X)
    return model.weights_, seconds


def measure(library, X, l1, l2, n_threads):
    """Runs in a process of its own, whose peak memory is then the library's."""
    if library == "oxicuda":
        fit = fit_oxicuda
        fit(X, l1, l2, n_threads)  # loads the compiled code
    else:
        fit = peers.PEERS[library]
    weights, seconds = best_of(partial(fit, X, l1, l2, n_threads))
    peak = peak_so_far()
    sampled = objective(X, weights, l1, l2, sample(X))
    return seconds, peak, objective(X, weights, l1, l2), sampled


def sample(X):
    """Columns at even steps through the order of popularity."""
    by_popularity = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
    return np.array(
        [part[len(part) // 2] for part in np.array_split(by_popularity, SAMPLED_COLUMNS)]
    )


@pytest.mark.parametrize(("name", "l1", "l2", "must", "aim"), WORK)
def test_fit(benchmark, record, n_threads, name, l1, l2, must, aim):
    X = datasets.load(name)
    rivals = set(peers.installed_peers())
    if X.shape[1] > MOST_ITEMS_FOR_IRSPACK:
        rivals.discard("irspack")
    if not rivals:
        pytest.skip("no peer is installed")
    job = (measure, "oxicuda", X, l1, l2, n_threads)
    (seconds, peak, ours, ours_sampled), _ = benchmark.pedantic(peak_memory, job, rounds=1)
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "must": must, "aim": aim}
    row |= {"seconds": rounded(seconds), "peak_bytes": peak, "objective": round(ours, 3)}

    row["peers"] = {}
    for peer in sorted(rivals):
        (their_seconds, peak, theirs, _), _ = peak_memory(measure, peer, X, l1, l2, n_threads)
        costs = {"seconds": rounded(their_seconds), "peak_bytes": peak}
        row["peers"][peer] = costs | {"excess": rounded(ours / theirs - 1, 2)}
    weights, sample_seconds = peers.fit_elastic_net(X, l1, l2, n_threads, sample(X))
    row["peers"]["scikit-learn"] = {
        "seconds": rounded(sample_seconds * X.shape[1] / SAMPLED_COLUMNS, 2),
        "excess": rounded(ours_sampled / objective(X, weights, l1, l2, sample(X)) - 1, 2),
    }
    fastest = min(rivals, key=lambda peer: row["peers"][peer]["seconds"])
    speedup = row["peers"][fastest]["seconds"] / seconds
    counts = row["peers"][fastest]["excess"] <= SAME_ANSWER
    record("fits", row | {"fastest_peer": fastest, "speedup": rounded(speedup) if counts else None})
    assert counts
    assert speedup >= must


@pytest.mark.parametrize(("name", "l1", "l2"), [work[:3] for work in WORK])
def test_two_threads_against_one(benchmark, record, name, l1, l2):
    fit = partial(fit_oxicuda, datasets.load(name), l1, l2)
    fit(2)
    one, two = benchmark.pedantic(in_turns, ([partial(fit, 1), partial(fit, 2)],), rounds=1)
    must, aim = THREAD_TARGETS
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "must": must, "aim": aim}
    record(
        "threads", row | {"one": rounded(one), "two": rounded(two), "speedup": rounded(one / two)}
    )
    assert one / two >= must


def test_the_cost_of_weighting(record, n_threads):
    name, l1, l2, *_ = WORK[0]
    fit = partial(fit_oxicuda, datasets.load(name), l1, l2, n_threads)
    weighting = {"user_normalization": 0.5, "item_normalization": 0.6}
    plain, weighted = in_turns([fit, partial(fit, **weighting)], budget_seconds=50)
    row = {"work": "A fit with β = 0.5 and γ = 0.6", "unit": "plain fits"}
    record("costs", row | {"ratio": rounded(weighted / plain)})
    assert weighted / plain <= MOST_COST_OF_WEIGHTING


@pytest.mark.skipif(not find_spec("lenskit"), reason="LensKit is not installed")
def test_the_cost_of_a_search(record, n_threads):
    name, l1, l2, *_ = WORK[0]
    if not (paths := datasets.paths(name)):
        pytest.skip(f"OXICUDA_DATA does not name a folder with {name}/ in it")
    data = ox.read_interactions(paths[0], binary=True)
    fit_oxicuda(data.matrix[:100], l1, l2, n_threads, solver="residual")  # loads the compiled code
    _, seconds = timed(ox.tune, ox.SLIM(backend="cpu", n_threads=n_threads), data)
    (theirs, *_), _ = peak_memory(measure, "lenskit", data.matrix, l1, l2, n_threads)
    row = {"work": "The default search, with its refit", "unit": "fits of LensKit"}
    record("costs", row | {"ratio": rounded(seconds / theirs)})
    assert seconds / theirs <= MOST_COST_OF_A_SEARCH


@pytest.mark.skipif(not find_spec("implicit"), reason="implicit is not installed")
@pytest.mark.parametrize(("l1", "l2", "top_k"), [(1, 10, None), (0.000149, 149.29, 100)])
def test_the_top_20_of_every_user(benchmark, record, l1, l2, top_k):
    """On one thread, since implicit's item-item model ranks on one."""
    X = datasets.load("gowalla")
    model = ox.SLIM(lambda_l1=l1, lambda_l2=l2, top_k=top_k, backend="cpu").fit(X)
    model.set_params(n_threads=1).recommend(X[:1], k=20)
    ours = benchmark.pedantic(model.recommend, (X, 20), rounds=5)
    seconds = benchmark.stats["min"]
    their_scores, their_seconds = best_of(peers.implicit_ranking(X, model.weights_, 20))

    must, aim = RANKING_TARGETS
    row = {"data": datasets.title("gowalla"), "l1": l1, "l2": l2, "top_k": top_k}
    row |= {"seconds": rounded(seconds), "implicit_seconds": rounded(their_seconds)}
    record("ranking", row | {"speedup": rounded(their_seconds / seconds), "must": must, "aim": aim})
    np.testing.assert_allclose(ours.scores.clip(0), their_scores.clip(0), rtol=1e-5)
    assert their_seconds / seconds >= must
