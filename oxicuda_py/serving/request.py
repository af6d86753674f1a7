"""A shortcut for the usual request, which gives the same bits as `Ranking` in far fewer calls."""

from typing import Any

import numpy as np

from oxicuda_py.data.histories import fading
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.filters import NO_ITEMS, ItemFilters
from oxicuda_py.serving.rankers import SingleRanker, most_popular
from oxicuda_py.serving.recommendations import Recommendations
from oxicuda_py.serving.scoring import HistoryValues, Scoring
from oxicuda_py.sparse.keys import distinct
from oxicuda_py.sparse.rows import Floats, Indices, Rows


def usual_list(
    model: Contents, scoring: Scoring, items: Any, k: int, filters: ItemFilters, allow_seen: bool
) -> Recommendations | None:
    """For a list of different known items, with at most lists of known items as filters."""
    candidates, exclude, active_within, available, max_per, where = filters
    if not (model.kinds is active_within is available is max_per is where is None):
        return None
    find = model.items.find_known
    if (found := find(items)) is None or len(set(items)) < len(items):
        return None
    excluded = NO_ITEMS if exclude is None else find(exclude)
    pool = None if candidates is None else find(candidates)
    if excluded is None or (pool is None) != (candidates is None):
        return None
    if k > (scoring.n_items if pool is None else len(pool := distinct(pool))):
        return None

    order, values = found.argsort(), np.empty(len(found), np.float32)
    fade = scoring.parameters.fade
    values[:] = 1 if fade is None else fading(len(order) - 1 - order, fade)
    history = _row(found[order], values)
    scoring.require_finite_scores(history, are_counts=True)
    hidden = history
    if allow_seen or len(excluded):
        barred = distinct(excluded if allow_seen else np.concatenate([found, excluded]))
        hidden = _row(barred, np.ones(len(barred), np.float32))
    scored = HistoryValues(history, scoring.blend_factors(history))
    indices, scores = SingleRanker(scoring).top_k(scored, hidden, pool, k)
    if is_weak := scores[-1] <= 0:
        fills_zeros = scoring.parameters.fill_popular and scoring.fitted.is_nonnegative
        if scores[-1] < 0 or not fills_zeros:
            return None
        n_scored, n_tried = np.count_nonzero(scores), k + len(hidden.indices)
        taken = {*indices[:n_scored].tolist(), *hidden.indices.tolist()}
        popular = most_popular(scoring, pool, n_tried)[:n_tried].tolist()
        indices[n_scored:] = [item for item in popular if item not in taken][: k - n_scored]
    return Recommendations(indices, scores, None, model.items.ids, 0, int(is_weak), model.table)


def _row(items: Indices, values: Floats) -> Rows:
    return Rows(np.array([0, len(items)], np.int64), items, values)
