"""Record a release: the files that it wrote, and the results that they must give.

Run `python -m tests.released.freeze FOLDER` once, with that release installed. Never edit a folder
afterwards.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import oxicuda_py as ox
from oxicuda_py.cli import main
from oxicuda_py.training import batching, checkpoint

CHECKPOINTED = {"lambda_l1": 0.5, "lambda_l2": 8.0, "top_k": 12}
WEIGHTED = {"lambda_l2": 8.0, "user_normalization": 0.5, "item_normalization": 0.25}
TRENDING = {"rarity_shift": 0.1, "half_life": "36h", "popularity_blend": 0.5, "fill_popular": True}
MODELS = {
    "slim": (ox.SLIM, {"lambda_l1": 0.5, "lambda_l2": 8.0}, {"binary": True, "threshold": 2}),
    "slim_ratings": (
        ox.SLIM,
        {"lambda_l1": 3, "lambda_l2": 1, "max_neighbors": 9},
        {"duplicates": "sum"},
    ),
    "ease": (ox.EASE, {"lambda_l2": 20.0}, {"binary": True}),
    "ease_pruned": (ox.EASE, {"lambda_l2": 500, "top_k": 5}, {"duplicates": "mean"}),
    "slim_trending": (
        ox.SLIM,
        WEIGHTED | TRENDING | {"lambda_l1": 0.01, "row_top_k": 9},
        {"rating_column": False},
    ),
    "ease_trending": (ox.EASE, WEIGHTED | TRENDING, {"duplicates": "max"}),
}

# These are made by the command, from the files that `write_shop` writes.
_READING = "--separator ; --user-column Kunde --time-column Tag --time-format dmy --skip-missing"
_ORDER = "--fade 0.5 --order-window 3 --two-hops 2 --half-life 5d --popularity-blend 0.5"
COMMANDS = {
    "shop": f"fit {_READING} --skip-returns --binary --repeats --repeat-weight 0.5 {_ORDER} "
    "--items items.csv --feature-column Description --l2 8",
    "shop_quantities": f"fit {_READING} --no-skip-returns --duplicates sum",
    "shop_kinds": f"fit {_READING} --model ease --event-values view=1,buy=4 --min-item-count 5",
    "shop_tuned": f"tune {_READING} --skip-returns --binary --repeats --items items.csv",
}


def log():
    """Made by arithmetic alone, so that no library's random numbers can change it."""
    n = np.arange(700)
    users = n * 37 % 61
    items = (users % 4 * 10 + n * n * 7 // 13 % 17) % 40
    columns = {"user": users, "item": [f"{item:03}" for item in items], "rating": 1 + n * 11 % 5}
    return pd.DataFrame(columns | {"timestamp": 1_700_000_000 + 3600 * n})


def write_shop():
    """An export with guests, returns and repeats, and a catalogue with two new products."""
    rows, n = log(), np.arange(700)
    orders = {
        "Kunde": rows["user"].astype(str).mask(n % 23 == 0),
        "sku": rows["item"],
        "Quantity": np.where(n % 31, rows["rating"], -1),
        "Tag": pd.to_datetime(rows["timestamp"], unit="s").dt.strftime("%d/%m/%Y"),
        "action": np.where(n % 3, "view", "buy"),
        "Description": "thing " + rows["item"].str[-1],
    }
    pd.DataFrame(orders).to_csv("orders.csv", sep=";", index=False)
    n = np.arange(42)
    items = {"sku": [f"{i:03}" for i in n], "name": [f"range{i // 4} size{i % 3}" for i in n]}
    pd.DataFrame(items | {"stock": n % 5, "category": n % 4}).to_csv("items.csv", index=False)


def lists_of(path, *flags):
    """What the command serves from a model file, and the files of `write_shop`."""
    assert main(["recommend", str(path), "orders.csv", "-k", "8", "-o", "lists.csv", *flags]) == 0
    return pd.read_csv("lists.csv", dtype={"item": str})


def results_of(model):
    best = model.recommend(log(), k=8)
    return {
        "weights": model.weights_.toarray() if hasattr(model.weights_, "nnz") else model.weights_,
        "indices": best.indices,
        "scores": best.scores,
        "new_user": model.recommend(items=[], k=8).indices,
        "popular": model.recommend(items=[], k=8, no_signal="popular").indices,
    }


def _stop_halfway(fraction):
    if fraction > 0.3:
        raise KeyboardInterrupt


def freeze(folder):
    folder.mkdir()
    for name, (kind, parameters, rule) in MODELS.items():
        model = kind(backend="cpu", **parameters).fit(ox.read_interactions(log(), **rule))
        model.save(folder / f"{name}.npz")
        np.savez_compressed(folder / f"{name}.results.npz", **results_of(model))

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_shop()
        for name, command in COMMANDS.items():
            assert main([*command.split(), "orders.csv", "-o", str(folder / f"{name}.npz")]) == 0
            lists_of(folder / f"{name}.npz").to_csv(folder / f"{name}.lists.csv.gz", index=False)

    model = ox.SLIM(backend="cpu", solver="residual", n_threads=1, **CHECKPOINTED)
    np.savez_compressed(folder / "checkpoint.results.npz", **results_of(model.fit(log())))
    checkpoint.SAVE_SECONDS = batching.WORK_PER_OVERHEAD = 0
    with contextlib.suppress(KeyboardInterrupt):
        model.fit(log(), checkpoint=folder / "checkpoint", progress=_stop_halfway)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).resolve())
