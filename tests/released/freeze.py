"""Record a release: its surface, files that it wrote, and the results that they must give.

Run `python -m tests.released.freeze FOLDER` once, with that release installed. Never edit a folder
afterwards.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import oxicuda_py as ox
from oxicuda_py.training import batching, checkpoint
from tests.released import surface

CHECKPOINTED = {"lambda_l1": 0.5, "lambda_l2": 8.0, "top_k": 12}
WEIGHTED = {"lambda_l2": 8.0, "user_normalization": 0.5, "item_normalization": 0.25}
TRENDING = {"rarity_shift": 0.1, "half_life": "36h", "popularity_blend": 0.5, "fill_popular": True}
MODELS = {
    "slim": (ox.SLIM, {"lambda_l1": 0.5, "lambda_l2": 8.0}, {"binary": True, "threshold": 2}),
    "slim_ratings": (ox.SLIM, {"lambda_l1": 3, "max_neighbors": 9}, {"duplicates": "sum"}),
    "ease": (ox.EASE, {"lambda_l2": 20.0}, {"binary": True}),
    "ease_pruned": (ox.EASE, {"top_k": 5}, {"duplicates": "mean"}),
    "slim_trending": (ox.SLIM, WEIGHTED | TRENDING | {"row_top_k": 9}, {"rating_column": False}),
    "ease_trending": (ox.EASE, WEIGHTED | TRENDING, {"duplicates": "max"}),
}


def log():
    """Made by arithmetic alone, so that no library's random numbers can change it."""
    n = np.arange(700)
    users = n * 37 % 61
    items = (users % 4 * 10 + n * n * 7 // 13 % 17) % 40
    columns = {"user": users, "item": [f"{item:03}" for item in items], "rating": 1 + n * 11 % 5}
    return pd.DataFrame(columns | {"timestamp": 1_700_000_000 + 3600 * n})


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
    entries = sorted(surface.describe().items())
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries)
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, (kind, parameters, rule) in MODELS.items():
        model = kind(backend="cpu", **parameters).fit(ox.read_interactions(log(), **rule))
        model.save(folder / f"{name}.npz")
        np.savez_compressed(folder / f"{name}.results.npz", **results_of(model))

    model = ox.SLIM(backend="cpu", solver="residual", n_threads=1, **CHECKPOINTED)
    np.savez_compressed(folder / "checkpoint.results.npz", **results_of(model.fit(log())))
    checkpoint.SAVE_SECONDS = batching.WORK_PER_OVERHEAD = 0
    with contextlib.suppress(KeyboardInterrupt):
        model.fit(log(), checkpoint=folder / "checkpoint", progress=_stop_halfway)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
