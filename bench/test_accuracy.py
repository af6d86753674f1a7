"""A default search on the training part alone, judged once on the test part."""

import numpy as np
import pytest

import oxicuda_py as ox
from bench import datasets
from bench.measure import rounded, timed

PENALTIES_ALONE = {"user_normalization": 0, "item_normalization": 0, "rarity_shift": 0}
NO_TIME = {"half_life": [None], "popularity_blend": 0}
NO_ORDER = {"fade": [None], "order_window": [None], "two_hops": 0}
# Recall@20 and NDCG@20 that must be reached. Elsewhere it is what the penalties alone reach.
TARGETS = {"gowalla": (0.195, 0.1647), "movietweetings": (0, 0.1594), "citeulike-a": (0, 0.2377)}


def parts(name):
    """Train and test."""
    if not (paths := datasets.paths(name)):
        pytest.skip(f"OXICUDA_DATA does not name a folder with {name}/ in it")
    if name == "ml-1m":
        return ox.split(datasets.load(name))
    data = ox.read_interactions(paths[0])
    if data.times is None:
        return data, ox.read_interactions(paths[0].with_stem("test"))
    train, test = ox.split(data, test_fraction=0.1)
    with_history = train.user_ids[np.diff(train.matrix.indptr) > 0]
    return train, test.select(users=with_history)


@pytest.mark.filterwarnings("ignore:The best lambda")
@pytest.mark.parametrize("name", ["gowalla", "movietweetings", "ml-100k", "ml-1m", "citeulike-a"])
def test_a_default_search(record, n_threads, name):
    train, test = parts(name)
    model = ox.SLIM(backend="cpu", n_threads=n_threads)
    for solver in ("gram", "residual"):  # loads the compiled code
        ox.SLIM(backend="cpu", solver=solver).fit(train.matrix[:50, :2000])
    plain = ox.tune(model, train, **PENALTIES_ALONE | NO_TIME | NO_ORDER).model
    result, seconds = timed(lambda: ox.tune(model, train))
    before, after = (ox.evaluate(each, train, test) for each in (plain, result.model))
    popular = ox.evaluate("popular", train, test)
    row = {"data": datasets.title(name), "split": result.validation, "trials": len(result.trials)}
    row |= {"seconds": rounded(seconds), "best": result.best_params}
    scores = {"popular": popular, "plain": before, "tuned": after}
    row |= {key: [round(each[m], 4) for m in ("recall", "ndcg")] for key, each in scores.items()}
    if name == "gowalla":
        exact = ox.SLIM(**result.model.get_params() | {"row_neighbors": None}).fit(train)
        whole = {
            "of": exact.weights_.nnz,
            "whole": round(ox.evaluate(exact, train, test)["ndcg"], 4),
        }
        for pruning in ("row_top_k", "top_k"):
            pruned = ox.SLIM(**exact.get_params() | {pruning: 100}).fit(train)
            kept = {"pruning": f"`{pruning}=100`", "weights": pruned.weights_.nnz}
            kept |= whole
            record("pruning", kept | {"ndcg": round(ox.evaluate(pruned, train, test)["ndcg"], 4)})
    record("accuracy", row)
    if name == "gowalla":
        matrix = ox.Interactions(train.matrix, train.user_ids, train.item_ids)
        bare, seconds = timed(lambda: ox.tune(model, matrix))
        metrics = ox.evaluate(bare.model, matrix, test)
        row = row | {"data": "Gowalla, as a bare matrix", "split": bare.validation, "plain": None}
        row |= {"trials": len(bare.trials), "seconds": rounded(seconds), "best": bare.best_params}
        record("accuracy", row | {"tuned": [round(metrics[m], 4) for m in ("recall", "ndcg")]})
    least_recall, least_ndcg = TARGETS.get(name, (0, before["ndcg"]))
    assert after["recall"] >= least_recall and after["ndcg"] >= least_ndcg
