"""The same accuracy sooner: fits with `row_neighbors` and whole searches, beside LensKit."""

from functools import partial
from importlib.util import find_spec
from itertools import product

import pytest

import oxicuda_py as ox
from bench import datasets, peers
from bench.fits import PUBLISHED, fit_oxicuda, held_out_matrix, measured, ndcg, train_and_test
from bench.measure import best_of, in_turns, peak_memory, rounded, timed

# λ₂, near what a search finds on validation data. λ₁ is 0.
TUNED = {"gowalla": 250, "citeulike-a": 50}
WEIGHTING = {"user_normalization": 0.5, "item_normalization": 0.5}
ROW_NEIGHBORS = (25, 50, 100, 200, 400, None)
SPEEDUP_TARGETS, LEAST_SHARE_OF_NDCG = (12, 25), 0.99
# LensKit's `max_nbrs` and `max_iters`, each at two values of λ₂, since a limit moves the best one.
MAX_NBRS, MAX_ITERS = (100, 400, 1600, None), 4
LENSKIT_RIDGES = {"gowalla": (60, 150), "citeulike-a": (20, 45)}
# The NDCG@20 to reach, and the cost in fits of LensKit that must be met and that is aimed for.
SEARCHES = {"gowalla": (0.1647, 0.45, 0.25), "citeulike-a": (0.2377, 2.5, 2)}

needs_lenskit = pytest.mark.skipif(not find_spec("lenskit"), reason="LensKit is not installed")


def lenskit_shortcuts(X, test, l1, ridges, n_threads):
    """Runs in a process of its own."""
    rows = []
    for max_nbrs, l2 in product(MAX_NBRS, ridges):
        limits = {"max_nbrs": max_nbrs, "max_iters": MAX_ITERS}
        weights, seconds = peers.fit_lenskit(X, l1, l2, n_threads, **limits)
        settings = f"`max_nbrs={max_nbrs}`, `max_iters={MAX_ITERS}`, λ₂ = {l2}"
        rows.append((settings, seconds, ndcg(X, weights, test)))
    return rows


def lenskit_seconds(name, n_threads):
    """Runs in a process of its own."""
    return best_of(partial(peers.fit_lenskit, datasets.load(name), *PUBLISHED[name], n_threads))[1]


@needs_lenskit
@pytest.mark.parametrize("name", PUBLISHED)
def test_time_against_accuracy(record, target, n_threads, name):
    test, X = held_out_matrix(name), datasets.load(name)
    fits = {
        k: partial(fit_oxicuda, X, 0, TUNED[name], n_threads, row_neighbors=k, **WEIGHTING)
        for k in ROW_NEIGHBORS
    }
    # Our fits are short enough for one slow spell to cover them, so they run before and after.
    seconds = {k: best_of(fit)[1] for k, fit in fits.items()}
    theirs = measured("lenskit", name, *PUBLISHED[name], n_threads)
    penalties = PUBLISHED[name][0], LENSKIT_RIDGES[name]
    shortcuts = peak_memory(lenskit_shortcuts, X, test, *penalties, n_threads)[0]

    def add(library, settings, seconds, score):
        row = {"data": datasets.title(name), "library": library, "settings": settings}
        row |= {"seconds": rounded(seconds), "speedup": rounded(theirs.seconds / seconds)}
        record("neighbors", row | {"ndcg": round(score, 4)})

    scores = {}
    for k, fit in fits.items():
        weights, again = best_of(fit)
        seconds[k], scores[k] = min(seconds[k], again), ndcg(X, weights, test)
        add("oxicuda_py", f"`row_neighbors={k}`", seconds[k], scores[k])
    add("LensKit", f"No limit, λ₂ = {PUBLISHED[name][1]:.0f}", theirs.seconds, theirs.ndcg)
    for row in shortcuts:
        add("LensKit", *row)

    if name == "gowalla":
        what = "Gowalla with `row_neighbors=100`: speed-up over LensKit"
        target(what, theirs.seconds / seconds[100], *SPEEDUP_TARGETS)
        assert scores[100] >= LEAST_SHARE_OF_NDCG * scores[None]


@needs_lenskit
@pytest.mark.parametrize("name", SEARCHES)
def test_the_cost_of_a_search(record, target, n_threads, name):
    (train, test), (least_ndcg, must, aim) = train_and_test(name), SEARCHES[name]
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    score = ox.evaluate(ox.tune(model, train).model, train, test)["ndcg"]

    def lenskit():
        return peak_memory(lenskit_seconds, name, n_threads)[::-1]

    search = partial(timed, ox.tune, model, train)
    seconds, theirs = in_turns([search, lenskit], least_rounds=2, budget_seconds=45)
    cost = seconds / theirs
    row = {"data": datasets.title(name), "seconds": rounded(seconds), "ndcg": round(score, 4)}
    record("searches", row | {"fits": rounded(cost, 2)})
    target(f"{row['data']}: a search, in fits of LensKit", cost, must, aim, at_most=True)
    assert score >= least_ndcg


@pytest.mark.parametrize(
    ("name", "l1", "l2"), [("ml-1m", 0.00566, 475.9), ("ml-1m", 1, 10), ("ml-100k", 0.01, 1)]
)
def test_dense_data_is_no_slower(record, target, n_threads, name, l1, l2):
    fit = partial(fit_oxicuda, datasets.load(name), l1, l2, n_threads)
    exact, cut = in_turns([fit, partial(fit, row_neighbors=100)], least_rounds=2)
    row = {"data": datasets.title(name), "l1": l1, "l2": l2}
    record("dense", row | {"exact": rounded(exact), "seconds": rounded(cut)})
    what = f"{row['data']} ({l1:g}, {l2:g}): time with `row_neighbors=100` ÷ without"
    target(what, cut / exact, 1, at_most=True)
