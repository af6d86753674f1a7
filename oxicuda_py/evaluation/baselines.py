"""What a model must beat: the most popular items, of all time or of late."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.splits import split
from oxicuda_py.errors import InvalidData
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.ranges import half_lives
from oxicuda_py.serving.popularity import fill_in_order, item_popularity
from oxicuda_py.serving.trend import Trend, current_popularity
from oxicuda_py.sparse.keys import row_range
from oxicuda_py.sparse.rows import Indices, Rows

BASELINES = ("popular", "recent")
_RESULTS_PER_BLOCK = 1 << 18


def popularity_of(name: str, data: Interactions, k: int, allow_seen: bool) -> NDArray[np.number]:
    if name == "recent" and data.times is None:
        raise InvalidData(
            "The baseline 'recent' needs times, and the data has none. Use 'popular'."
        )
    return _popularity(data, _best_half_life(data, k, allow_seen) if name == "recent" else None)


def popular_lists(
    popularity: NDArray[np.number], held_out: HeldOut, k: int, allow_seen: bool
) -> Iterator[Indices]:
    order, seen = held_out.in_order_of(popularity), held_out.histories.seen
    width = min(k, len(order))
    step = max(1, _RESULTS_PER_BLOCK // width)
    for first in range(0, seen.n_rows, step):
        hidden = row_range(seen, first, min(first + step, seen.n_rows))
        lists = np.full((hidden.n_rows, width), -1, np.int32)
        fill_in_order(lists, order, Rows.empty(len(lists)) if allow_seen else hidden, len(order))
        yield lists


def _popularity(data: Interactions, half_life: float | None) -> NDArray[np.number]:
    trend = None if half_life is None else Trend.of_log(events_of(data), data.rule, half_life)
    return current_popularity(item_popularity(data.matrix), trend)


def _best_half_life(data: Interactions, k: int, allow_seen: bool) -> float | None:
    """By the last fifth of the training data, as `tune` would choose a model's."""
    values, likeliest = half_lives(data)
    try:
        past, future = split(data, "time", keep_repeats=allow_seen)
        held_out = HeldOut.of(IdIndex(data.item_ids), data.rule, past, future)

        def ndcg(half_life: float | None) -> float:
            lists = popular_lists(_popularity(past, half_life), held_out, k, allow_seen)
            return measure(lists, held_out, k).metrics["ndcg"]

        return max(values[::-1], key=ndcg)
    except InvalidData:  # too little to hold any out
        return values[likeliest]
