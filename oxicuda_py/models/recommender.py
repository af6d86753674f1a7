"""All that a fitted item-to-item model does, whatever fitted its weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from oxicuda_py import checks
from oxicuda_py.data.convert import Histories, as_interactions, require_same_kinds, with_ids
from oxicuda_py.data.ids import is_one_id
from oxicuda_py.data.splits import split
from oxicuda_py.errors import (
    DimensionMismatch,
    InvalidConfig,
    warn,
)
from oxicuda_py.host.archive import File
from oxicuda_py.host.memory import require_memory
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.metrics.lists import measure
from oxicuda_py.models import inspection
from oxicuda_py.models.filters import Eligible
from oxicuda_py.models.fitted import FittedState
from oxicuda_py.models.histories import requested_histories
from oxicuda_py.models.pairs import as_pairs, pair_scores
from oxicuda_py.models.popularity import by_popularity
from oxicuda_py.models.ranking import Progress, Ranking
from oxicuda_py.models.recommendations import Recommendations
from oxicuda_py.models.storage import SavedModel, write_model
from oxicuda_py.models.trend import timed_events, updated
from oxicuda_py.models.weights import FLOAT32_MAX
from oxicuda_py.sparse.rows import Floats, Indices

NO_SIGNAL = ("keep", "drop", "popular")

_SMALLEST_POSITIVE = float(np.finfo(np.float32).smallest_subnormal)
_MANY_UNKNOWN = 0.25  # as a share of the events


class Recommender(FittedState):
    """A model that scores items as history @ W.

    Attributes
    ----------
    weights_ : scipy.sparse.csr_array or ndarray of float32, items × items
        ``weights_[i, j]`` is what item i in a history adds to the score of item j, after the shift
        and the lift. It is read-only: to change it, assign another matrix.
    item_ids_ : ndarray
        The id of each row and column of `weights_`.
    item_popularity_ : ndarray of int64
        The training users who gave each item a positive value.
    rule_ : ValueRule
        How the training values were read, and so how histories are.
    backend_ : str
        The backend that fitted the model.
    """

    def predict(
        self,
        histories: Any = None,
        *,
        users: Any = None,
        items: Any = None,
        pairs: Any = None,
        unknown_users: str = "error",
    ) -> Floats:
        """The score of every item, seen or not: histories @ W, and the blend if there is one.

        Parameters
        ----------
        histories, users, items, unknown_users
            As in `recommend`.
        pairs : table or list of (user, item), optional
            Score only these, each user's from their row of `histories`.

        Returns
        -------
        ndarray of float32
            A vector for one history, and users × items for a batch. For `pairs`, a score for each
            in the order given: NaN if the model does not know the item.
        """
        if pairs is not None:
            if histories is None or users is not None or items is not None:
                raise InvalidConfig("pairs names its own users, so give it with histories alone.")
            scoring, asked = self._scoring(), as_pairs(pairs)
            histories_of = partial(self._histories, histories, unknown_users=unknown_users)
            if asked is None:
                return np.empty(0, np.float32)
            return pair_scores(asked, scoring, self._items, histories_of)
        given = self._histories(histories, users, items, unknown_users)
        n_users, n_items = given.values.shape
        require_memory(
            4 * n_users * n_items,
            f"Holding the scores of {n_users:,} users × {n_items:,} items",
            "Use recommend, which keeps only the best, or predict for fewer users at a time.",
        )
        scores = self._scoring().scores(given.values)
        return scores[0] if given.single else scores

    def recommend(
        self,
        histories: Any = None,
        k: int = 10,
        *,
        users: Any = None,
        items: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        allow_seen: bool = False,
        min_score: float | None = None,
        no_signal: str = "keep",
        unknown_users: str = "error",
        progress: Progress = None,
    ) -> Recommendations:
        """The k best items for each history, by descending score and then ascending index.

        Parameters
        ----------
        histories : Interactions, DataFrame, matrix or vector
            Interactions and frames are matched by id, and items that the model does not know are
            skipped and counted. A matrix or vector has a column for each of `item_ids_`.
        k : int, default 10
        users : id or list of ids, optional
            Only these users of `histories`, in this order. One id gives one history.
        items : list of ids, or mapping from id to rating, optional
            One new history, instead of `histories`.
        candidates : list of ids, or items for each user, optional
            Rank only these items. Any that the model does not know are skipped with a warning.
            For each user, give a mapping from user to items, a table of pairs or Interactions.
        exclude : list of ids, or items for each user, optional
            Never recommend these items.
        allow_seen : bool, default False
            Whether the items of a history may be recommended to its user.
        min_score : float, optional
            Drop the results that score less.
        no_signal : {"keep", "drop", "popular"}, default "keep"
            What becomes of results that score 0 or less. "popular" gives their places, and those
            that `min_score` emptied, to the most popular eligible items, with a score of 0.
        unknown_users : {"error", "new"}, default "error"
            What becomes of `users` that `histories` lacks. A new one has an empty history.
        progress : callable, optional
            Called with the fraction done.

        Returns
        -------
        Recommendations
        """
        given = self._histories(histories, users, items, unknown_users)
        ranking = self._ranking(given, k, candidates, exclude, allow_seen, min_score, no_signal)
        return ranking.whole(progress)

    def recommend_batches(
        self,
        histories: Any = None,
        k: int = 10,
        *,
        users: Any = None,
        items: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        allow_seen: bool = False,
        min_score: float | None = None,
        no_signal: str = "keep",
        unknown_users: str = "error",
        progress: Progress = None,
    ) -> Iterator[Recommendations]:
        """The results of `recommend`, for consecutive users, about a million at a time.

        The arguments are those of `recommend`, and are checked before this returns. Each batch
        counts its own `n_weak_users`, and repeats the `n_unknown_items` of the whole.
        """
        given = self._histories(histories, users, items, unknown_users)
        ranking = self._ranking(given, k, candidates, exclude, allow_seen, min_score, no_signal)
        return ranking.blocks(progress)

    def similar_items(
        self, item: Any = None, k: int = 10, *, candidates: Any = None, exclude: Any = None
    ) -> pd.DataFrame:
        """The items whose scores an item raises most.

        Parameters
        ----------
        item : id or list of ids, optional
            By default, every item.
        k : int, default 10
        candidates, exclude
            As in `recommend`, with the item in the place of the user.

        Returns
        -------
        DataFrame
            For one id, `item` and `score`. For several, `item`, `rank`, `neighbor` and `score`. The
            scores are the positive weights in the item's row of `weights_`, best first, so there
            may be fewer than k.
        """
        ids = self.item_ids_
        positions = np.arange(len(ids)) if item is None else self._items.require(item, "item")
        alone = inspection.each_item_alone(ids, positions)
        ranking = self._ranking(alone, k, candidates, exclude, no_signal="drop")
        return inspection.neighbors(ranking, of_one=item is not None and is_one_id(item))

    def explain(
        self, history: Any = None, item: Any = None, *, user: Any = None, items: Any = None
    ) -> pd.DataFrame:
        """The items of a history that are behind the score of `item`.

        Parameters
        ----------
        history : vector, matrix, Interactions or DataFrame
            One history, or several from which `user` picks one.
        item : id
            The item whose score is explained.
        user : id, optional
        items : list of ids, or mapping from id to rating, optional
            A new history, instead of `history`.

        Returns
        -------
        DataFrame
            A row for each history `item` that has a part in the score, largest part first: its
            `value` in the history, its `weight`, and their product, `contribution`. The
            contributions add up to the score. With a blend, a row with no item holds its part.
        """
        target = self._position(item)
        values = self._histories(history, user, items).values
        if values.shape[0] != 1:
            raise DimensionMismatch(
                f"explain takes one history, not {values.shape[0]:,}. Pick one with user=…."
            )
        return inspection.explanation(self._scoring(), self.item_ids_, values, target)

    def weight_batches(self, *, progress: Progress = None) -> Iterator[pd.DataFrame]:
        """Every weight other than zero, in frames of about a million rows.

        Returns
        -------
        iterator of DataFrame
            `item`, `neighbor` and `weight`: what the item in a history adds to the score of the
            neighbor. Rows come in the order of `item_ids_`. With a blend, rows with no item follow:
            what every history adds to that neighbor.
        """
        return inspection.weight_frames(self._scoring(), self.item_ids_, progress)

    def update(self, X: Any) -> Self:
        """Bring what is trending up to date, with no new fit. It needs a `half_life`.

        Parameters
        ----------
        X : Interactions or DataFrame, with times
            The whole log, which is counted afresh, or its latest rows, of which those later than
            the model's latest event are added. Items that the model does not know are skipped.

        Returns
        -------
        self
        """
        self._require_fitted()
        half_life = checks.days("half_life", self.half_life)
        if half_life is None:
            raise InvalidConfig("update needs a half_life. Set one, or let tune find it by time.")
        data = with_ids(X, self.rule_) or as_interactions(X)
        require_same_kinds(data, self.rule_)
        items, times = timed_events(data, self.rule_)
        items = self._items.find(data.item_ids).astype(np.int32)[items]
        known = items >= 0
        if (n_unknown := np.count_nonzero(~known)) > _MANY_UNKNOWN * len(items):
            warn(
                f"{n_unknown:,} of {len(items):,} events are of items that the model does not "
                "know, and cannot recommend. Fit it again to learn them."
            )
        self._trend = updated(self._trend, self._popularity, items[known], times[known], half_life)
        self._trend.warn_if_nothing_is_recent()
        self._forget_derived()
        return self

    def score(self, X: Any, y: None = None) -> float:
        """NDCG@20 on a random fifth of each user's entries in X, given the rest as the history.

        It is for scikit-learn's searches, which hold out users of a matrix. X must be data that the
        model was not fitted on. `tune` and `evaluate` are faster, and can split by time.
        """
        self._require_fitted()
        held_out = HeldOut.of(self._items, self.rule_, *split(X))
        return measure(self._lists(held_out, 20), held_out, 20).metrics["ndcg"]

    def save(self, path: File) -> None:
        """Write the model as .npz, at exactly this path or into a binary file, for `load`.

        A file already there is replaced only once the new one is whole.
        """
        self._require_fitted()
        fitted = {name: getattr(self, name) for name in ("backend_", *self._fitted_extras)}
        parts = (self.rule_, self.item_ids_, self._popularity, self._weights, fitted, self._trend)
        ours: Any = next(cls for cls in type(self).__mro__ if Recommender in cls.__bases__)
        if ours is not type(self):
            warn(
                f"A model file holds no code, so this {type(self).__name__} will load as a plain "
                f"{ours.__name__}, without what the subclass adds. To keep that, use pickle."
            )
        parameters = {name: getattr(self, name) for name in ours._get_param_names()}
        self._scoring()  # a file that could not rank is of no use
        if not isinstance(self.half_life, str):
            parameters["half_life"] = checks.days("half_life", self.half_life)
        write_model(path, SavedModel(ours.__name__, parameters, *parts))

    def _position(self, item: Any) -> int:
        self._require_fitted()
        if item is None or not is_one_id(item):
            raise InvalidConfig(f"item must be the id of one item, not {item!r}.")
        return int(self._items.require(item, "item")[0])

    def _histories(
        self, source: Any, users: Any = None, items: Any = None, unknown_users: str = "error"
    ) -> Histories:
        self._require_fitted()
        histories = requested_histories(
            self._items, self.rule_, source, users, items, unknown_users
        )
        self._scoring().weights.require_finite_scores(histories.values)
        return histories

    def _ranking(
        self,
        histories: Histories,
        k: int,
        candidates: Any = None,
        exclude: Any = None,
        allow_seen: bool = False,
        min_score: float | None = None,
        no_signal: str = "keep",
    ) -> Ranking:
        width = min(checks.whole_number("k", k), len(self._items))
        allow_seen = checks.flag("allow_seen", allow_seen)
        if min_score is not None and not checks.is_finite_number(min_score):
            raise InvalidConfig(f"min_score must be a number or None, not {min_score!r}.")
        floor = -np.inf if min_score is None else min(max(min_score, -FLOAT32_MAX), FLOAT32_MAX)
        if checks.one_of("no_signal", no_signal, NO_SIGNAL) != "keep":
            floor = max(floor, _SMALLEST_POSITIVE)
        eligible = Eligible.of(self._items, candidates, exclude, histories.user_ids)
        engine, fill = self._engine(), None
        fills_zeros = no_signal == "keep" and engine.scoring.fills_popular
        if no_signal == "popular" or fills_zeros:
            scoring, pool = engine.scoring, eligible.pool
            fill = (
                scoring.popular_first if pool is None else by_popularity(scoring.popularity, pool)
            )
        filters = (eligible, allow_seen, float(floor), fill, fills_zeros)
        return Ranking(engine, histories, self.item_ids_, width, *filters)

    def _lists(
        self,
        held_out: HeldOut,
        k: int,
        allow_seen: bool = False,
        no_signal: str = "popular",
        progress: Progress = None,
        pool: Indices | None = None,
    ) -> Iterator[Indices]:
        """The lists by which the model is judged."""
        ranking = self._ranking(held_out.histories, k, allow_seen=allow_seen, no_signal=no_signal)
        ranking = replace(ranking, eligible=Eligible(pool))
        if ranking.fill_order is not None:
            order = held_out.in_order_of(self._scoring().popularity, pool)
            ranking = replace(ranking, fill_order=order)
        return (block.indices for block in ranking.blocks(progress))
