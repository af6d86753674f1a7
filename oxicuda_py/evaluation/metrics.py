"""Ranking metrics, by ranking the whole catalogue for each user. docs/evaluation.md has them."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py import checks
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.models.popularity import PopularityRanker, among, owners
from oxicuda_py.models.ranking import Progress, Ranking, RankingEngine
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.sparse.rows import Indices, Offsets

METRICS = ("recall", "ndcg", "precision", "map", "mrr", "hit_rate", "coverage")


def evaluate(
    model: Recommender, train: Any, test: Any, k: int = 20, *, progress: Progress = None
) -> dict[str, float]:
    """How well the model's top k, from each user's `train` history, predict their `test` items.

    The whole catalogue is ranked, less the items that the user has seen. Each metric is averaged
    over the users who have a relevant test item, which is one with a positive value under the
    model's rule. A threshold that `test` was read with replaces the model's.

    Parameters
    ----------
    model : fitted SLIM or EASE
    train, test : Interactions, DataFrame or matrix
        Users and items are matched by id. A test item that the model does not know is a miss, and
        a test user who is not in `train` has an empty history.
    k : int, default 20
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    dict
        "recall", "ndcg", "precision", "map", "mrr", "hit_rate" and "coverage", each from 0 to 1.
    """
    held_out = _held_out(model, train, test, k)
    held_out.warn_if_mostly_unreachable(stacklevel=3)
    return measure(model, held_out, k, progress)


def evaluate_popularity(model: Recommender, train: Any, test: Any, k: int = 20) -> dict[str, float]:
    """What `evaluate` gives for recommending the model's most popular training items instead."""
    held_out = _held_out(model, train, test, k)
    engine = RankingEngine(select_backend("numpy"), PopularityRanker(model.item_popularity_), None)
    width = min(k, len(model.item_ids_))
    return _measure(Ranking(engine, held_out.histories, model.item_ids_, width), held_out, k, None)


def measure(
    model: Recommender, held_out: HeldOut, k: int, progress: Progress = None
) -> dict[str, float]:
    return _measure(model._ranking(held_out.histories, k), held_out, k, progress)


def require_recommender(model: Any) -> None:
    if not isinstance(model, Recommender):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise InvalidConfig(f"model must be a SLIM or an EASE, such as SLIM(), not {given}.")


def _held_out(model: Recommender, train: Any, test: Any, k: int) -> HeldOut:
    require_recommender(model)
    checks.whole_number("k", k)
    model._require_fitted()
    held_out = HeldOut.of(model._items, model.rule_, train, test)
    model._weights.require_finite_scores(held_out.histories.values)
    return held_out


def _measure(ranking: Ranking, held_out: HeldOut, k: int, progress: Progress) -> dict[str, float]:
    totals = np.zeros(len(METRICS) - 1)
    recommended = np.zeros(len(ranking.item_ids), bool)
    first = 0
    for block in ranking.blocks(progress):
        lists = block.indices
        users = slice(first, first + len(lists))
        totals += _sums(_hits(lists, held_out.relevant[users]), held_out.n_relevant[users], int(k))
        recommended[lists[lists >= 0]] = True
        first = users.stop
    values = [*(totals / ranking.n_users), recommended.mean()]
    return {name: float(value) for name, value in zip(METRICS, values, strict=True)}


def _hits(lists: Indices, relevant: sp.csr_array) -> NDArray[np.bool_]:
    n_users, n_items = relevant.shape
    pairs = np.arange(n_users, dtype=np.int64)[:, np.newaxis] * n_items + lists
    relevant_pairs = owners(np.diff(relevant.indptr)) * n_items + relevant.indices
    return among(pairs, relevant_pairs) & (lists >= 0)


def _sums(hits: NDArray[np.bool_], n_relevant: Offsets, k: int) -> list[float]:
    """Each metric but coverage, in the order of METRICS, summed over these users."""
    users, places = np.nonzero(hits)
    ranks = places + 1
    hits_so_far = np.cumsum(hits, axis=1, dtype=np.int32)[hits]
    most_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(most_hits.max()) + 2))[most_hits - 1]
    first_ranks = ranks[hits_so_far == 1]
    return [
        np.sum(1 / n_relevant[users]),
        np.sum(1 / np.log2(ranks + 1) / ideal_dcg[users]),
        len(ranks) / k,
        np.sum(hits_so_far / ranks / most_hits[users]),
        np.sum(1 / first_ranks),
        len(first_ranks),
    ]
