"""The metrics of ranked lists. docs/reference/metrics.md has the formulas."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.queries import BY_USER
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.evaluation.splits import MANY_REPEATS
from oxicuda_py.native.products import find_listed
from oxicuda_py.sparse.keys import owners, places_in_rows
from oxicuda_py.sparse.rows import Indices, Offsets

METRICS = ("recall", "ndcg", "precision", "map", "mrr", "hit_rate", "coverage")
_HISTORY_BANDS = {0: "0", 1: "1", 2: "2-4", 5: "5-19", 20: "20-99", 100: "100+"}


class Hits(NamedTuple):
    """The relevant items that are in the lists, by query and then by rank."""

    queries: Offsets
    ranks: Offsets  # from 1
    entries: Offsets  # their places among all relevant items

    def where(self, keep: NDArray[np.bool_]) -> "Hits":
        return Hits(*(part[keep] for part in self))


def measure(
    blocks: Iterable[Indices],
    held_out: HeldOut,
    k: int | list[int],
    n_trained: int | None = None,
    details: bool = False,
    allow_seen: bool = False,
) -> Evaluation:
    """`blocks` have a list for each query of `held_out` in turn, padded with −1.

    Coverage is of the first `n_trained` items, or of all.
    """
    suffixes = {k: ""} if isinstance(k, int) else {each: f"@{each}" for each in k}
    n_items, found, first = held_out.n_items, [], 0
    recommended = {each: np.zeros(n_items + 1, bool) for each in suffixes}  # The last is padding.
    for lists in blocks:
        found.append(_hits(lists, held_out, first))
        first += len(lists)
        for each in suffixes:
            recommended[each][lists[:, :each]] = True
    hits = Hits(*map(np.concatenate, zip(*found, strict=True)))
    whole = _evaluation(hits, held_out.n_relevant, held_out, k, suffixes)
    metrics: dict[str, float] = {}
    for each, suffix in suffixes.items():
        metrics |= {name + suffix: whole.metrics[name + suffix] for name in METRICS[:-1]}
        metrics[f"coverage{suffix}"] = float(recommended[each][: n_trained or n_items].mean())
    if not details:
        return replace(whole, metrics=metrics)

    def part(is_kept: NDArray[np.bool_], n_relevant: Offsets) -> Evaluation:
        return _evaluation(hits.where(is_kept), n_relevant, held_out, k, suffixes)

    parts, by_history = {}, {}
    if allow_seen and held_out.share_of_repeats >= MANY_REPEATS:
        queries = owners(held_out.relevant.lengths)[held_out.is_repeat]
        n_repeats, is_repeat = np.bincount(queries, None, first), held_out.is_repeat[hits.entries]
        parts["repeats"] = part(is_repeat, n_repeats)
        if (n_new := held_out.n_relevant - n_repeats).any():
            parts["new items"] = part(~is_repeat, n_new)
    bands = np.searchsorted(list(_HISTORY_BANDS), held_out.history_lengths, "right") - 1
    for band, name in enumerate(_HISTORY_BANDS.values()):
        if (is_within := bands == band).any():
            by_history[name] = part(is_within[hits.queries], held_out.n_relevant * is_within)
    return replace(whole, metrics=metrics, parts=parts, by_history=by_history)


def _hits(lists: Indices, held_out: HeldOut, first: int) -> Hits:
    entries = find_listed(np.ascontiguousarray(lists, np.int32), held_out.relevant, first).ravel()
    queries, places = np.divmod(found := np.flatnonzero(entries >= 0), lists.shape[1])
    return Hits(first + queries, places + 1, entries[found])


def _evaluation(
    hits: Hits, n_relevant: Offsets, held_out: HeldOut, k: Any, suffixes: dict[int, str]
) -> Evaluation:
    """Each metric but coverage, over the users who have a relevant item."""
    users, ids = held_out.users
    n_pairs = np.bincount(users, n_relevant).astype(np.int64)
    judged = slice(None) if n_pairs.all() else np.flatnonzero(n_pairs)
    hits, is_by_user = hits._replace(queries=users[hits.queries]), held_out.protocol == BY_USER
    counts = np.ones_like(n_pairs[judged]) if is_by_user else n_pairs[judged]
    metrics, columns = {}, {}
    for each, suffix in suffixes.items():
        sums = (_of_lists if is_by_user else _of_events)(
            hits.where(hits.ranks <= each), np.maximum(n_pairs, 1), each
        )
        for name, values in zip(METRICS, sums, strict=False):
            # Sorted, so that the mean does not depend on the order or the names of the users.
            metrics[name + suffix] = float(np.sort(values[values > 0]).sum() / counts.sum())
            columns[name + suffix] = values[judged] / counts
    per_user = pd.DataFrame(columns, ids[judged], copy=False)
    weights = None if is_by_user else counts
    return Evaluation(metrics, per_user, k, held_out.protocol, weights)


def _of_lists(hits: Hits, n_relevant: Offsets, k: int) -> list[Any]:
    """For each user, the metrics of their one list, in the order of METRICS."""
    by_user = partial(np.bincount, hits.queries, minlength=len(n_relevant))
    n_hits = by_user()
    hits_so_far = places_in_rows(n_hits) + 1
    most_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))
    discounts = 1 / np.log2(np.arange(max(hits.ranks.max(initial=0), most_hits.max())) + 2)
    ideal_dcg = np.cumsum(discounts)[most_hits - 1]
    return [
        n_hits / n_relevant,
        by_user(discounts[hits.ranks - 1]) / ideal_dcg,
        n_hits / float(k),
        by_user(hits_so_far / hits.ranks) / most_hits,
        by_user((hits_so_far == 1) / hits.ranks),
        n_hits > 0,
    ]


def _of_events(hits: Hits, n_relevant: Offsets, k: int) -> list[Any]:
    """For each user, the sums over their events, each judged as the only relevant item."""
    by_user = partial(np.bincount, hits.queries, minlength=len(n_relevant))
    n_hits, reciprocals = by_user(), by_user(1 / hits.ranks)
    gains = by_user(1 / np.log2(hits.ranks + 1))
    return [n_hits, gains, n_hits / float(k), reciprocals, reciprocals, n_hits]
