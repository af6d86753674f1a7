"""A shop's days: a server's start, items with no events, and a refit beside a new search."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import oxicuda_py as ox
from bench import datasets
from bench.conftest import real
from bench.measure import best_of, in_turns, rounded, timed

K = 20
TEST_DAYS, N_DRAWS = 20, 5


def test_start_to_first_answer(record, target, tmp_path):
    X = datasets.load("gowalla")
    data = ox.Interactions(X, item_ids=[f"item-{item}" for item in range(X.shape[1])])
    model = ox.SLIM(lambda_l1=1, lambda_l2=10, row_top_k=32, rarity_shift=0.1)
    model.fit(data).set_params(fade=0.5).save(path := tmp_path / "model.npz")
    history = data.item_ids[X[[0]].indices].tolist()
    serve = f"import oxicuda_py as ox; ox.ItemModel.load({str(path)!r}).recommend(items={history})"
    # An install compiles the modules, as it has those of NumPy. A checkout may not have.
    compileall.compile_dir(Path(ox.__file__).parent, quiet=1)

    def process(program):
        return partial(timed, partial(subprocess.run, [sys.executable, "-c", program], check=True))

    ours, numpy = in_turns([process(serve), process("import numpy")], least_rounds=9)
    row = {"bytes": path.stat().st_size, "seconds": rounded(ours), "numpy_seconds": rounded(numpy)}
    record("start", row)
    target("Start to the first answer, over `import numpy`", ours / numpy, 2.5, 1.5, at_most=True)


def cosine_lists(table, train, new):
    """Each user's best new items by the cosines of TF-IDF, summed over the history."""
    words = table.groupby("item")["attribute"].agg(list)
    F = TfidfVectorizer(analyzer=list).fit_transform(words)
    of_old, of_new = (F[words.index.get_indexer(ids)] for ids in (train.item_ids, new))
    scores = (train.matrix @ of_old) @ of_new.T.toarray()
    best = np.argpartition(-scores, K, axis=1)[:, :K]
    columns = {"user": train.user_ids.repeat(K), "item": new[best.ravel()]}
    return pd.DataFrame(columns | {"score": np.take_along_axis(scores, best, 1).ravel()})


def beauty_with_new_items(seed):
    """The old items' log less each user's last, those last, the new items' log, and the table."""
    log = pd.DataFrame(
        [
            (int(user), int(item))
            for user, *items in map(
                str.split, real("beauty/sequences.txt").read_text().splitlines()
            )
            for item in items
        ],
        columns=["user", "item"],
    )
    # The items are numbered at random, so that equal scores owe nothing to their old order.
    items = np.random.default_rng(seed).permutation(log["item"].unique())
    log["item"] = pd.Index(items).get_indexer(log["item"])
    table = pd.read_csv(real("beauty/attributes.csv"))
    table["item"] = pd.Index(items).get_indexer(table["item"])
    is_new = log["item"] < len(items) // 5
    train, test = ox.split(ox.read_interactions(log[~is_new]), "last")
    of_new = ox.read_interactions(log[is_new & log["user"].isin(train.user_ids)])
    return train, test, of_new, table


def test_new_items_by_their_features(record, target, n_threads):
    """One draw's noise is as large as what the features change for the old items."""
    draws = pd.DataFrame(row for seed in range(N_DRAWS) for row in judged_draw(seed, n_threads))
    for name, rows in draws.groupby("model", sort=False):
        means, worst = rows.mean(numeric_only=True), (rows["old"] / rows["old_without"]).min()
        figures = {key: rounded(value, 4) for key, value in (*means.items(), ("worst", worst))}
        record("features", {"model": name} | figures)
    new, old = means["new"] / means["cosine"], means["old"] / means["old_without"]
    target("Beauty's new items: NDCG@20 over the cosine's", new, 1.25, 1.7)
    target("Beauty's old items: NDCG@20 over that without features", old, 1)


def judged_draw(seed, n_threads):
    train, test, of_new, table = beauty_with_new_items(seed)
    new = np.arange(table["item"].nunique() // 5)
    cosine = ox.evaluate(cosine_lists(table, train, new), train, of_new, K)["ndcg"]
    search = partial(ox.tune, ox.SLIM(n_threads=n_threads), train, validation="last")
    plain = search().model
    without = ox.evaluate(plain, train, test, K)["ndcg"]
    models = {
        "The default weight": ox.refit(plain, train, item_features=table),
        "Tuned with the table": search(item_features=table).model,
    }
    for name, model in models.items():
        lists = model.recommend(train, K, candidates=new).to_frame()
        row = {"model": name, "new": ox.evaluate(lists, train, of_new, K)["ndcg"], "cosine": cosine}
        yield row | {"old": ox.evaluate(model, train, test, K)["ndcg"], "old_without": without}


def test_a_refit_beside_a_new_search(record, target, n_threads):
    days = sorted(real("online-retail").iterdir())
    today, test = days[:-TEST_DAYS], ox.read_interactions(days[-TEST_DAYS:])

    def search(data):
        return ox.tune(ox.SLIM(n_threads=n_threads), data).model

    yesterday = search(ox.read_interactions(today[:-1]))
    data, reading = best_of(partial(timed, partial(ox.read_interactions, today)), 2)
    refitted, seconds = best_of(partial(timed, ox.refit, yesterday, data), 2)
    searched, search_seconds = best_of(partial(timed, search, data), 2)
    ours, theirs = (ox.evaluate(each, data, test, K)["ndcg"] for each in (refitted, searched))
    row = {"reading": reading, "seconds": seconds, "search_seconds": search_seconds}
    row = {key: rounded(value) for key, value in row.items()}
    record("refit", row | {"ndcg": rounded(ours, 4), "search_ndcg": rounded(theirs, 4)})
    with_reading = (reading + seconds) / (reading + search_seconds)
    target("A refit's NDCG@20 over a new search's", ours / theirs, 0.99)
    target("A refit's time over a new search's", seconds / search_seconds, 0.2, at_most=True)
    target("The same, with the reading added to both", with_reading, None, 0.2, at_most=True)
