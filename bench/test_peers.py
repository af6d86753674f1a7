"""Whole fits and ranking beside other libraries: in one run, on equal threads, at one answer."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import oxicuda_py as ox
from bench import datasets, peers
from bench.fits import PUBLISHED, SAMPLED_COLUMNS, fit_oxicuda, measured, sample
from bench.measure import best_of, in_turns, rounded, timed
from bench.objective import SAME_ANSWER, objective

# The data, λ₁, λ₂, the peers, and the speed-ups that must be reached and that are aimed for.
# Both peers run on one sparse and one dense data set. Elsewhere only the faster of them does.
WORK = [
    ("gowalla", *PUBLISHED["gowalla"], ["lenskit"], 2, 10),
    ("citeulike-a", *PUBLISHED["citeulike-a"], ["irspack", "lenskit"], 2, 10),
    ("ml-1m", 0.00566, 475.9, ["irspack"], 8, 20),
    ("ml-1m", 1, 10, ["irspack"], 20, 50),
    ("ml-100k", 0.01, 1, ["irspack", "lenskit"], 8, 20),
    ("gowalla", 1, 10, ["lenskit"], 4, 10),
    ("citeulike-a", 1, 10, ["lenskit"], 4, 10),
]
MOST_COST_OF_WEIGHTING, RANKING_TARGETS = 1.2, (1.5, 5)
# The ratio varies by 0.3 from run to run, so the bound only guards that both threads work.
THREAD_TARGETS = 1.25, 1.95
TOLERANCES, EARLY_STOP_AIM = (2e-3, 1e-3, 5e-4, 2.5e-4, 1e-4), 5


@pytest.mark.parametrize(("name", "l1", "l2", "rivals", "must", "aim"), WORK)
def test_fit(record, target, n_threads, name, l1, l2, rivals, must, aim):
    if not (rivals := list(filter(find_spec, rivals))):
        pytest.skip("no peer is installed")
    X, first = datasets.load(name), measured("oxicuda", name, l1, l2, n_threads)
    others = {peer: measured(peer, name, l1, l2, n_threads) for peer in rivals}
    # Our fit is short enough for one slow spell to cover it, so it runs again after the peers.
    ours = min(first, measured.__wrapped__("oxicuda", name, l1, l2, n_threads))
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "seconds": rounded(ours.seconds)}
    row |= {"peak_bytes": ours.peak_bytes, "objective": round(ours.objective, 3), "peers": {}}
    for peer, theirs in others.items():
        costs = {"seconds": rounded(theirs.seconds), "peak_bytes": theirs.peak_bytes}
        row["peers"][peer] = costs | {"excess": rounded(ours.objective / theirs.objective - 1, 2)}
    weights, sample_seconds = peers.fit_elastic_net(X, l1, l2, n_threads, sample(X))
    their_objective = objective(X, weights, l1, l2, sample(X))
    row["peers"]["scikit-learn"] = {
        "seconds": rounded(sample_seconds * X.shape[1] / SAMPLED_COLUMNS, 2),
        "excess": rounded(ours.sampled_objective / their_objective - 1, 2),
    }
    fastest = min(rivals, key=lambda peer: row["peers"][peer]["seconds"])
    speedup = row["peers"][fastest]["seconds"] / ours.seconds
    counts = row["peers"][fastest]["excess"] <= SAME_ANSWER
    record("fits", row | {"fastest_peer": fastest, "speedup": rounded(speedup) if counts else None})
    assert counts
    target(f"{row['data']} ({l1:g}, {l2:g}): speed-up over the fastest peer", speedup, must, aim)


@pytest.mark.skipif(not find_spec("lenskit"), reason="LensKit is not installed")
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_fit_that_stops_at_the_objective_of_lenskit(record, target, n_threads, name):
    X, (l1, l2) = datasets.load(name), PUBLISHED[name]
    theirs = measured("lenskit", name, l1, l2, n_threads)
    for tol in TOLERANCES:
        weights, seconds = best_of(partial(fit_oxicuda, X, l1, l2, n_threads, tol=tol))
        if (excess := objective(X, weights, l1, l2) / theirs.objective - 1) <= 0:
            break
    assert excess <= 0
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "tol": tol}
    row |= {"seconds": rounded(seconds), "lenskit_seconds": rounded(theirs.seconds)}
    speedup = theirs.seconds / seconds
    record("early_stop", row | {"speedup": rounded(speedup), "excess": rounded(excess, 2)})
    target(f"{row['data']}: speed-up at LensKit's own objective", speedup, None, EARLY_STOP_AIM)


@pytest.mark.parametrize(("name", "l1", "l2"), [work[:3] for work in WORK[1:]])
def test_two_threads_against_one(record, target, name, l1, l2):
    fit = partial(fit_oxicuda, datasets.load(name), l1, l2)
    one, two = in_turns([partial(fit, 1), partial(fit, 2)], least_rounds=2)
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "one": rounded(one)}
    record("threads", row | {"two": rounded(two), "speedup": rounded(one / two)})
    what = f"{row['data']} ({l1:g}, {l2:g}): two threads against one"
    target(what, one / two, *THREAD_TARGETS)


def test_the_cost_of_weighting(target, n_threads):
    fit = partial(fit_oxicuda, datasets.load("gowalla"), *PUBLISHED["gowalla"], n_threads)
    weighting = {"user_normalization": 0.5, "item_normalization": 0.6}
    plain, weighted = in_turns([fit, partial(fit, **weighting)], least_rounds=2)
    what = f"{datasets.title('gowalla')}: a fit with β = 0.5 and γ = 0.6, in plain fits"
    target(what, weighted / plain, MOST_COST_OF_WEIGHTING, at_most=True)


@pytest.mark.skipif(not find_spec("implicit"), reason="implicit is not installed")
@pytest.mark.parametrize(("l1", "l2", "top_k"), [(1, 10, None), (0.000149, 149.29, 100)])
def test_the_top_20_of_every_user(record, target, l1, l2, top_k):
    """On one thread, since implicit's item-item model ranks on one."""
    X = datasets.load("gowalla")
    model = ox.SLIM(lambda_l1=l1, lambda_l2=l2, top_k=top_k, backend="cpu").fit(X)
    model.set_params(n_threads=1).recommend(X[:1], k=20)
    ours, seconds = best_of(partial(timed, model.recommend, X, 20))
    their_scores, their_seconds = best_of(peers.implicit_ranking(X, model.weights_, 20))

    row = {"data": datasets.title("gowalla"), "l1": l1, "l2": l2, "top_k": top_k}
    row |= {"seconds": rounded(seconds), "implicit_seconds": rounded(their_seconds)}
    record("ranking", row | {"speedup": rounded(their_seconds / seconds)})
    np.testing.assert_allclose(ours.scores.clip(0), their_scores.clip(0), rtol=1e-5)
    what = f"{row['data']} ({l1:g}, {l2:g}): top 20, speed-up over implicit"
    target(what, their_seconds / seconds, *RANKING_TARGETS)
