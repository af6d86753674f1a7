"""The metrics of ranked lists. docs/evaluation.md has the formulas."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.sparse.keys import among, pair_keys, row_range
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

METRICS = ("recall", "ndcg", "precision", "map", "mrr", "hit_rate", "coverage")


def measure(
    blocks: Iterable[Indices],
    held_out: HeldOut,
    k: int | list[int],
    n_trained: int | None = None,
) -> Evaluation:
    """`blocks` have a list for each user of `held_out` in turn, padded with −1.

    Coverage is of the first `n_trained` items, or of all.
    """
    suffixes = {k: ""} if isinstance(k, int) else {each: f"@{each}" for each in k}
    n_users, n_items = held_out.relevant.n_rows, held_out.n_items
    values = {each: np.empty((len(METRICS) - 1, n_users)) for each in suffixes}
    recommended = {each: np.zeros(n_items + 1, bool) for each in suffixes}  # the last is padding
    first = 0
    for lists in blocks:
        users = slice(first, first := first + len(lists))
        hits = _hits(lists, row_range(held_out.relevant, users.start, users.stop), n_items)
        for each in suffixes:
            values[each][:, users] = _by_user(hits[:, :each], held_out.n_relevant[users], each)
            recommended[each][lists[:, :each]] = True
    metrics: dict[str, float] = {}
    columns: dict[str, Any] = {}
    for each, suffix in suffixes.items():
        named = dict(zip((name + suffix for name in METRICS), values[each], strict=False))
        metrics |= {name: _mean(column) for name, column in named.items()}
        metrics[f"coverage{suffix}"] = float(recommended[each][: n_trained or n_items].mean())
        columns |= named
    per_user = pd.DataFrame(columns, pd.Index(held_out.user_ids, name="user"))
    return Evaluation(metrics, per_user, k)


def _mean(values: NDArray[np.float64]) -> float:
    """The sum is exact, so the mean does not depend on the order or the names of the users."""
    return math.fsum(values[values > 0].tolist()) / len(values)


def _hits(lists: Indices, relevant: Rows, n_items: int) -> NDArray[np.bool_]:
    pairs = np.arange(len(lists), dtype=np.int64)[:, np.newaxis] * n_items + lists
    return among(pairs, pair_keys(relevant, n_items)) & (lists >= 0)


def _by_user(hits: NDArray[np.bool_], n_relevant: Offsets, k: int) -> list[Any]:
    """Each metric but coverage, in the order of METRICS."""
    users, places = np.nonzero(hits)
    ranks = places + 1
    hits_so_far = np.cumsum(hits, axis=1, dtype=np.int32)[hits]
    most_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))
    discounts = 1 / np.log2(np.arange(max(hits.shape[1], most_hits.max())) + 2)
    ideal_dcg = np.cumsum(discounts)[most_hits - 1]
    by_user = partial(np.bincount, users, minlength=len(hits))
    n_hits = by_user()
    return [
        n_hits / n_relevant,
        by_user(discounts[places]) / ideal_dcg,
        n_hits / float(k),
        by_user(hits_so_far / ranks) / most_hits,
        by_user((hits_so_far == 1) / ranks),
        n_hits > 0,
    ]
