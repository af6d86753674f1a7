"""`oxicuda demo`."""

import shlex
from typing import Any

import oxicuda_py as ox
from oxicuda_py.cli.inputs import describe, new_model, read_data
from oxicuda_py.cli.messages import printable
from oxicuda_py.cli.options import (
    FileLayout,
    Machine,
    ModelOptions,
    OptionalDataFile,
    Tunables,
    Values,
)
from oxicuda_py.cli.outputs import print_table
from oxicuda_py.cli.report import print_report
from oxicuda_py.cli.training import timed_fit

CATALOGUE_ITEMS = 10_000
# Fair on binary data of many sizes, where the library's defaults overfit.
PENALTIES = Tunables(lambda_l1=0.5, lambda_l2=100.0)
LIST_LENGTH = 20
USERS_SHOWN = ITEMS_SHOWN = REASONS_SHOWN = 3


def demo(
    file: OptionalDataFile = None,
    *,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Show the whole path: read, split, fit, evaluate, recommend and explain.

    Without FILE, it generates a catalogue.
    """
    model = new_model(ModelOptions(), machine, PENALTIES)
    data = read_data(file, layout, Values(binary=True)) if file else _generated()
    print(printable(f"Data: {file or 'a generated catalogue'}, {describe(data)}"))
    train, test = ox.split(data)
    print(f"Split: {test.matrix.nnz:,} entries held out at random", flush=True)
    print(f"Fit: {timed_fit(model, train)}\n\nAccuracy on the held-out entries", flush=True)
    print_report("SLIM", ox.evaluate(model, train, test, LIST_LENGTH, baselines=True))
    print("\nRecommendations")
    _print_recommendations(model, train)
    name, by_time = (
        printable(shlex.join(map(str, file or ())) or "ratings.csv"),
        " --split time" * (data.times is not None),
    )
    print(f"\nNext:\n  oxicuda tune {name}{by_time} -o model.npz")
    print(f"  oxicuda recommend model.npz {name} -o recommendations.csv")


def _generated() -> "ox.Interactions":
    from oxicuda_py.data.synthetic import catalogue

    matrix = catalogue(CATALOGUE_ITEMS)
    n_users, n_items = matrix.shape
    user_ids, item_ids = [f"user{n}" for n in range(n_users)], [f"item{n}" for n in range(n_items)]
    return ox.Interactions(matrix, user_ids, item_ids)


def _print_recommendations(model: Any, train: "ox.Interactions") -> None:
    import numpy as np

    by_activity = np.argsort(np.diff(train.matrix.indptr), kind="stable")
    active = by_activity[len(by_activity) * 3 // 4 :][:USERS_SHOWN]
    best = model.recommend(train, ITEMS_SHOWN, users=train.user_ids[active], no_signal="popular")
    rows = [["user", "item", "score", "because of"]]
    for user, _, item, score in best.to_frame().itertuples(index=False):
        parts = model.explain(train, item, user=user).head(REASONS_SHOWN)
        reasons = [f"{part.item} ({part.contribution:+.3f})" for part in parts.itertuples()]
        rows.append([user, item, f"{score:.3f}", ", ".join(reasons) or "its popularity"])
    print_table(rows)
