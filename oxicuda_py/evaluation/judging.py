"""Judging a model, by ranking the whole catalogue for each user."""

from typing import Any

from oxicuda_py import checks
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.metrics.lists import measure
from oxicuda_py.models.popularity import PopularityRanker
from oxicuda_py.models.ranking import Progress, Ranking, RankingEngine
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.models.scoring import Scoring
from oxicuda_py.parameters import ScoringParameters


def evaluate(
    model: Recommender,
    train: Any,
    test: Any,
    k: int = 20,
    *,
    allow_seen: bool = False,
    no_signal: str = "popular",
    progress: Progress = None,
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
    allow_seen : bool, default False
        Whether a user's own items may be recommended, as for repeat purchases. Split with
        ``keep_repeats=True``, so that the test part has them.
    no_signal : {"popular", "drop", "keep"}, default "popular"
        What takes the places for which the model has no positive score, as in `recommend`. With
        "keep" they go to the items that sort first, so the metrics depend on the items' names.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    dict
        "recall", "ndcg", "precision", "map", "mrr", "hit_rate" and "coverage", each from 0 to 1.
    """
    held_out = held_out_for(model, train, test, k, allow_seen)
    return model._measure(held_out, k, allow_seen, no_signal, progress)


def measure_popularity(
    model: Recommender, held_out: HeldOut, k: int, allow_seen: bool = False
) -> dict[str, float]:
    """The metrics of recommending the model's most popular training items instead."""
    popularity, ids = model.item_popularity_, model.item_ids_
    ranker = PopularityRanker(popularity, held_out.in_order_of(popularity))
    plain = Scoring(model._weights, popularity, None, ScoringParameters())
    engine = RankingEngine(select_backend("numpy"), ranker, None, plain)
    ranking = Ranking(engine, held_out.histories, ids, min(k, len(ids)), allow_seen=allow_seen)
    return measure((block.indices for block in ranking.blocks()), held_out, k)


def require_recommender(model: Any) -> None:
    if not isinstance(model, Recommender):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise InvalidConfig(f"model must be a SLIM or an EASE, such as SLIM(), not {given}.")


def held_out_for(
    model: Recommender, train: Any, test: Any, k: int, allow_seen: bool = False
) -> HeldOut:
    require_recommender(model)
    checks.whole_number("k", k)
    model._require_fitted()
    held_out = HeldOut.of(model._items, model.rule_, train, test)
    model._scoring().weights.require_finite_scores(held_out.histories.values)
    held_out.warn_if_mostly_unreachable(checks.flag("allow_seen", allow_seen))
    return held_out
