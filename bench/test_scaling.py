"""Large generated catalogues, and what a warm start saves."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench import datasets
from bench.measure import best_of, in_turns, peak_memory, peak_so_far, rounded, timed
from bench.objective import SAME_ANSWER, objective, relative_steps
from oxicuda_py.data.synthetic import catalogue

SMALL, LARGE, HUGE = 100_000, 1_000_000, 10_000_000
# For ten times the size.
MOST_FIT_GROWTH, MOST_RANKING_GROWTH = 18, 30
MEMORY_TARGET = 4e9
# What must be met, and what is aimed for.
HUGE_GROWTH_TARGETS, HUGE_GB_TARGETS = (13, 11), (12, 8)


def fit_and_recommend(X, settings):
    """Runs in a process of its own."""
    model = ox.SLIM(**settings, backend="cpu", solver="residual")
    model.fit(catalogue(20_000)).recommend(catalogue(20_000))  # loads the compiled code
    _, fit_seconds = best_of(partial(timed, model.fit, X))
    _, ranking_seconds = best_of(partial(timed, model.recommend, X, 10))
    row = {
        "items": X.shape[1],
        "users": X.shape[0],
        "entries": X.nnz,
        "weights": model.weights_.nnz,
    }
    row |= {"seconds": rounded(fit_seconds), "ranking_seconds": rounded(ranking_seconds)}
    row["peak_bytes"] = peak_so_far()
    assert_solved(X, model)
    return row


def fit_with_neighbors(path, n_threads):
    """Runs in a process of its own."""
    X = sp.load_npz(path)
    model = ox.SLIM(
        lambda_l1=1, lambda_l2=10, row_neighbors=100, backend="cpu", n_threads=n_threads
    )
    model.fit(catalogue(20_000))  # loads the compiled code
    row = {"seconds": rounded(timed(model.fit, X)[1]), "peak_bytes": peak_so_far()}
    assert model.converged_.all()
    assert_stationary(X, model)
    return row | {"items": X.shape[1], "entries": X.nnz, "weights": model.weights_.nnz}


def assert_stationary(X, model):
    """In float64, none of the positive weights of a few columns would move."""
    columns = [0, 30, 1000, 30_000]
    weights = model.weights_[:, columns].toarray().astype(np.float64)
    errors = -weights
    errors[columns, range(len(columns))] = 1
    gradients = X.T @ (X @ errors) - model.lambda_l1 - model.lambda_l2 * weights
    curvatures = np.bincount(X.indices, minlength=X.shape[1]) + model.lambda_l2
    steps = np.maximum(gradients / curvatures[:, np.newaxis], -weights)
    assert np.abs(steps[weights > 0]).max() < model.tol * max(1, weights.max())


def assert_solved(X, model):
    assert model.converged_.all()
    if model.top_k is None:  # pruned weights are no longer optimal
        columns = np.unique(np.geomspace(1, X.shape[1], 16).astype(int) - 1)
        steps = relative_steps(X, model.weights_, model.lambda_l1, model.lambda_l2, columns)
        assert steps.max() < model.tol


def test_ten_million_items(record, target, n_threads, tmp_path):
    rows, path = [], tmp_path / "catalogue.npz"
    for n_items in (LARGE, HUGE):
        # In a file, X takes none of this process's memory during the fit.
        sp.save_npz(path, catalogue(n_items), compressed=False)
        rows.append(peak_memory(fit_with_neighbors, path, n_threads)[0])
        path.unlink()
        record("large_neighbors", rows[-1])
    (large, huge), what = rows, "Ten million items with `row_neighbors=100`"
    try:
        target(f"{what}: peak GB", huge["peak_bytes"] / 1e9, *HUGE_GB_TARGETS, at_most=True)
    finally:
        growth = huge["seconds"] / large["seconds"]
        target(f"{what}: time ÷ a million's", growth, *HUGE_GROWTH_TARGETS, at_most=True)


def test_ten_times_the_catalogue(record, n_threads):
    settings = {"lambda_l1": 1, "lambda_l2": 10, "n_threads": n_threads}

    def run(n_items):
        row, _ = peak_memory(fit_and_recommend, catalogue(n_items), settings)
        record("scaling", {"catalogue": "Popularity ∝ rank^−0.8", "l1": 1, **row})
        return row

    small, large = run(SMALL), run(LARGE)
    assert large["seconds"] <= MOST_FIT_GROWTH * small["seconds"]
    assert large["ranking_seconds"] <= MOST_RANKING_GROWTH * small["ranking_seconds"]
    assert large["peak_bytes"] < MEMORY_TARGET


def test_an_item_that_all_have_and_a_user_who_has_a_tenth(record, n_threads):
    n_items = SMALL // 2
    X = catalogue(n_items)
    heavy_user = np.random.default_rng(0).permutation(n_items) < n_items // 10
    X = sp.vstack([X, heavy_user[np.newaxis]])
    X = sp.csr_array(sp.hstack([np.ones((X.shape[0], 1)), X]), dtype=np.float32)
    settings = {"lambda_l1": 0.01, "lambda_l2": 10, "top_k": 100, "n_threads": n_threads}
    row, _ = peak_memory(fit_and_recommend, X, settings)
    title = "rank^−0.8, an item that all have, a user with a tenth of the items, `top_k=100`"
    record("scaling", {"catalogue": title, "l1": 0.01, **row})
    assert row["peak_bytes"] < MEMORY_TARGET


@pytest.mark.parametrize(
    ("name", "l1", "l2"), [("ml-1m", 1, 10), ("gowalla", 1, 10), ("movietweetings", 0.01, 1)]
)
def test_a_warm_start_after_1_percent_of_new_interactions(record, n_threads, name, l1, l2):
    today = datasets.load(name)
    yesterday = today.copy()
    yesterday.data[np.random.default_rng(0).random(today.nnz) < 0.01] = 0
    old, cold, warm = (
        ox.SLIM(lambda_l1=l1, lambda_l2=l2, backend="cpu", n_threads=n_threads) for _ in range(3)
    )
    old.fit(yesterday)
    runs = [partial(timed, cold.fit, today), partial(timed, partial(warm.fit, init=old), today)]
    cold_seconds, warm_seconds = in_turns(runs)
    excess = objective(today, warm.weights_, l1, l2) / objective(today, cold.weights_, l1, l2) - 1
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "excess": rounded(excess, 2)}
    row |= {"cold_seconds": rounded(cold_seconds), "seconds": rounded(warm_seconds)}
    record("warm", row | {"updates": rounded(warm.n_updates_.sum() / cold.n_updates_.sum(), 2)})
    assert excess <= SAME_ANSWER
