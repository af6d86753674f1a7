"""From a timestamped log to a model that is proven better, an export, and the next day's update.

python examples/shop.py LOG FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import oxicuda_py as ox


def main(log: str, folder: Path) -> None:
    everything = ox.read_interactions(log, binary=True)
    last_day = everything.times.max() - np.timedelta64(1, "D")
    data, next_day = everything.select(end=last_day), everything.select(start=last_day)

    # Tune on the past, and judge once on what followed.
    train, test = ox.split(data, test_fraction=0.1)
    found = ox.tune(ox.SLIM(row_top_k=100), train)
    result = ox.evaluate(found.model, train, test, k=[5, 20], baselines=True)
    print(found.best_params, result.intervals(), result.verdict(), sep="\n")

    # Fit on all of it. Send everyone ten items, and remember which.
    found.model.fit(data).save(folder / "model.npz")
    sent = found.model.recommend(data, k=10).to_frame()
    sent.to_parquet(folder / "today.parquet")

    # The next day: renew the trend with no fit, and send nobody the same again.
    model = ox.load(folder / "model.npz")
    if model.half_life:
        model.update(next_day, rows="new")
    model.recommend(everything, k=10, exclude=sent).to_frame().to_parquet(
        folder / "tomorrow.parquet"
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
