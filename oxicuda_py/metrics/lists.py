"""The metrics of ranked lists. docs/evaluation.md has the formulas."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.algebra import Array
from oxicuda_py.metrics.evaluation import Evaluation
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.sparse.keys import among, pair_keys
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets

METRICS = ("recall", "ndcg", "precision", "map", "mrr", "hit_rate", "coverage")

_DIGIT = 2**31  # a sum of one for each user fits 64 bits


def measure(
    blocks: Iterable[Indices],
    held_out: HeldOut,
    k: int | Sequence[int],
    n_trained: int | None = None,
) -> Evaluation:
    """`blocks` have a list for each user of `held_out` in turn, padded with −1.

    Coverage is of the first `n_trained` items, or of all.
    """
    suffixes = {k: ""} if isinstance(k, int) else {each: f"@{each}" for each in k}
    n_users, n_items = held_out.relevant.shape
    values = {each: np.empty((len(METRICS) - 1, n_users)) for each in suffixes}
    recommended = {each: np.zeros(n_items + 1, bool) for each in suffixes}  # the last is padding
    first = 0
    for lists in blocks:
        users = slice(first, first := first + len(lists))
        hits = _hits(lists, held_out.relevant[users])
        for each in suffixes:
            values[each][:, users] = _by_user(hits[:, :each], held_out.n_relevant[users], each)
            recommended[each][lists[:, :each]] = True
    metrics: dict[str, float] = {}
    columns: dict[str, Any] = {}
    for each, suffix in suffixes.items():
        named = dict(zip((name + suffix for name in METRICS), values[each], strict=False))
        metrics |= {name: float(summed(column) / n_users) for name, column in named.items()}
        metrics[f"coverage{suffix}"] = float(recommended[each][: n_trained or n_items].mean())
        columns |= named
    return Evaluation(
        metrics, pd.DataFrame(columns, pd.Index(held_out.histories.user_ids, name="user"))
    )


def summed(values: Array) -> Fraction:
    """Of values from 0 to 1, exactly, so that any order and any device give the same."""
    total, unit = Fraction(0), Fraction(1)
    while values.any():
        values, unit = values * float(_DIGIT), unit / _DIGIT
        digits = values.astype(np.int64)
        total += int(digits.sum()) * unit
        values -= digits
    return total


def discounts(places: Offsets) -> Doubles:
    return 1 / np.log2(places + 2)


def best_possible(n_relevant: Offsets, k: int) -> tuple[Offsets, Doubles]:
    """Each user's most hits, and their DCG."""
    most_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))
    return most_hits, np.cumsum(discounts(np.arange(most_hits.max())))[most_hits - 1]


def _hits(lists: Indices, relevant: sp.csr_array) -> NDArray[np.bool_]:
    n_users, n_items = relevant.shape
    pairs = np.arange(n_users, dtype=np.int64)[:, np.newaxis] * n_items + lists
    return among(pairs, pair_keys(relevant, n_items)) & (lists >= 0)


def _by_user(hits: NDArray[np.bool_], n_relevant: Offsets, k: int) -> list[Any]:
    """Each metric but coverage, in the order of METRICS."""
    users, places = np.nonzero(hits)
    ranks = places + 1
    hits_so_far = np.cumsum(hits, axis=1, dtype=np.int32)[hits]
    most_hits, ideal_dcg = best_possible(n_relevant, k)
    by_user = partial(np.bincount, users, minlength=len(hits))
    n_hits = by_user()
    return [
        n_hits / n_relevant,
        by_user(discounts(places)) / ideal_dcg,
        n_hits / float(k),
        by_user(hits_so_far / ranks) / most_hits,
        by_user((hits_so_far == 1) / ranks),
        n_hits > 0,
    ]
