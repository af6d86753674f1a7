"""What a fit produces, and all that it does: score, filter, rank, explain, save and load."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py import checks
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, is_one_id, listed
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import DimensionMismatch, InvalidConfig, InvalidData, argument, warn
from oxicuda_py.host.archive import File
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import require_memory
from oxicuda_py.parameters import ScoringParameters, checked, declarations
from oxicuda_py.serving import inspection
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.filters import Eligible, ItemFilters
from oxicuda_py.serving.histories import requested_histories
from oxicuda_py.serving.rankers import BatchRanker, SingleRanker, best_places
from oxicuda_py.serving.ranking import Progress, Ranking, lowest_score
from oxicuda_py.serving.recommendations import Recommendations, as_table, names_at
from oxicuda_py.serving.request import usual_list
from oxicuda_py.serving.scoring import HistoryValues, Scoring
from oxicuda_py.serving.storage import check_model_path, read_model, write_model
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.keys import owners
from oxicuda_py.sparse.rows import Floats, Offsets, Rows, read_only

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ItemModel:
    """A fitted model that scores items as history @ W. It never changes.

    Get one from `ItemModel.load`, or as the `item_model_` of a fitted SLIM or EASE. Any number of
    threads may call it. The methods that change something return a new model.
    """

    contents: Contents

    @classmethod
    def load(cls, path: File, *, mapped: bool = False) -> "ItemModel":
        """Read a model file for serving. To fit it again, open it with `oxicuda_py.load`.

        With `mapped`, a path is mapped into memory, so that processes share it. While it is in use,
        replace the file only by renaming another onto it, as `save` does, and never write into it.
        """
        return cls(read_model(path, mapped))

    def save(self, path: File) -> None:
        """Write the model as .npz, at exactly this path or into a binary file.

        It replaces only a model file, and only once the new one is whole.
        """
        _ = self._scoring  # A file that could not rank would be of no use.
        if isinstance(path, str | os.PathLike):
            check_model_path(path)
            if not self.n_weights and Path(path).is_file() and Path(path).stat().st_size:
                raise InvalidData(
                    f"This model has no weights, so it would be no use in place of {path}. Check "
                    f"that users have several items, or lower {argument('lambda_l1')}."
                )
        write_model(path, self.contents)

    @property
    def item_ids(self) -> Ids:
        """The id of each row and column of `weights`."""
        return read_only(self.contents.items.ids)

    @property
    def item_popularity(self) -> Offsets:
        """The training users who gave each item a positive value."""
        return read_only(self.contents.popularity)

    @property
    def current_popularity(self) -> NDArray[np.number]:
        """Each item's recent events given a `half_life`, and otherwise its `item_popularity`."""
        return read_only(self._scoring.popularity)

    @property
    def weights(self) -> Any:
        """What item i in a history adds to the score of item j, as a read-only float32 matrix."""
        return self._scoring.weights.read_only()

    @property
    def n_weights(self) -> int:
        """How many weights the fit stored."""
        return self.contents.weights.size

    @property
    def rule(self) -> ValueRule:
        """How the training values were read, and so how histories are."""
        return self.contents.rule

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The arguments of the SLIM or EASE that fitted it."""
        return MappingProxyType(self.contents.parameters)

    @property
    def reading(self) -> Mapping[str, Any]:
        """The options with which its log was read, beyond the `rule`."""
        return MappingProxyType(self.contents.reading or {})

    @property
    def tuning(self) -> Mapping[str, Any]:
        """How `tune` judged it, if it did: the `protocol`, `metric`, `k` and time `until`."""
        return MappingProxyType(self.contents.tuning or {})

    def allows_seen(self, allow_seen: bool | None = None) -> bool:
        """Whether a call with this argument may recommend the items of a history."""
        if allow_seen is None:
            return self._scoring.parameters.repeats
        return checks.flag("allow_seen", allow_seen)

    def with_parameters(self, **changes: Any) -> "ItemModel":
        """The model with other values for parameters that need no new fit."""
        if fixed := changes.keys() - declarations(ScoringParameters).keys():
            raise InvalidConfig(
                f"{min(fixed)} cannot be changed without a new fit. These can: "
                f"{', '.join(declarations(ScoringParameters))}."
            )
        checked(ScoringParameters(**changes))
        return ItemModel(self.contents._replace(parameters={**self.parameters, **changes}))

    def with_weights(self, matrix: Any) -> "ItemModel":
        """The model with these as its `weights`."""
        weights = self._scoring.as_fitted(Weights.checked(matrix, len(self.contents.items)))
        return ItemModel(self.contents._replace(weights=weights))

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
            scored = self.score_pairs(histories, pairs, unknown_users=unknown_users)
            return np.array(scored["score"], np.float32)
        given = requested_histories(self.contents, histories, users, items, unknown_users)
        if given.single:
            return SingleRanker(self._scoring).scores(self._scoring.values_of(given))
        n_users, n_items = given.events.shape
        require_memory(
            4 * n_users * n_items,
            f"Holding the scores of {n_users:,} users × {n_items:,} items",
            "Use recommend, which keeps only the best, or predict for fewer users at a time.",
        )
        return self._scoring.scores(self._scoring.values_of(given))

    def score_pairs(
        self, histories: Any, pairs: Any, *, unknown_users: str = "error"
    ) -> "pd.DataFrame":
        """The scores that `predict` gives for `pairs`, as a table of `user`, `item` and `score`."""
        from oxicuda_py.data.interactions import events_of
        from oxicuda_py.io import read_pairs
        from oxicuda_py.io.convert import with_ids
        from oxicuda_py.io.requests import given_order

        model, log = self.contents, with_ids(histories, self.rule, self.reading)
        users = IdIndex(log.user_ids if log else [])
        if (asked := read_pairs(pairs, self.reading, users, model.items)) is None:
            return as_table({"user": [], "item": [], "score": np.empty(0, np.float32)})
        given = requested_histories(model, log or histories, asked.user_ids, None, unknown_users)
        events, order = events_of(asked), given_order(asked)
        positions = model.items.find(asked.item_ids)[events.items]
        if (positions < 0).all():
            warn(
                f"The model knows no item of the pairs, such as {listed(asked.item_ids[:1])}. Its "
                f"own are spelled like {listed(model.items.ids[:1])}."
            )
        scores = inspection.pair_scores(
            events, positions, self._scoring, self._scoring.values_of(given)
        )
        ids = {"user": asked.user_ids[events.users], "item": asked.item_ids[events.items]}
        columns = ids | {"score": scores} | names_at(model.table, positions)
        return as_table({name: column[order] for name, column in columns.items()})

    def recommend(
        self,
        histories: Any = None,
        k: int = 10,
        *,
        users: Any = None,
        items: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        active_within: Any = None,
        available: str | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: tuple[str, int] | None = None,
        allow_seen: bool | None = None,
        min_score: float | None = None,
        no_signal: str = "keep",
        unknown_users: str = "error",
        progress: Progress = None,
    ) -> Recommendations:
        """The k best items for each history, by descending score. Of those at 0, popular ones lead.

        Parameters
        ----------
        histories : Interactions, DataFrame, matrix or vector
            Interactions and frames are matched by id, and items that the model does not know are
            skipped and counted. A matrix or vector has a column for each of the model's items.
        k : int, default 10
        users : id or list of ids, optional
            Only these users of `histories`, in this order. One id gives one history.
        items : list of ids, or mapping from id to rating, optional
            One new history, oldest first, instead of `histories`. A list in the list is a basket,
            and a dict in it is one with ratings or kinds of event.
        candidates : list of ids, or items for each user, optional
            Rank only these items. Any that the model does not know are skipped with a warning.
            For each user, give a mapping from user to items, a table of pairs or Interactions.
        exclude : list of ids, or items for each user, optional
            Never recommend these items.
        active_within : float, str or timedelta, optional
            Only items with an event in these days, or such as "36h", up to the model's latest.
        available : str, optional
            Only items for which this column of the table of items says yes, or is above 0.
        where : mapping, optional
            Only items that meet a condition on each of these columns: a value, any of a list, or
            inclusive bounds, as ``{"category": ["tea", "jam"], "price": {"min": 5, "max": 20}}``.
        max_per : (str, int), optional
            At most so many items with one value of that column, such as ``("category", 2)``.
        allow_seen : bool, optional
            Whether the items of a history may be recommended to its user. By default, only if the
            model has `repeats`.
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
        filters = ItemFilters(candidates, exclude, active_within, available, max_per, where)
        is_plain = histories is users is min_score is progress is None
        if is_plain and (no_signal, unknown_users) == ("keep", "error"):
            asked = checks.whole_number("k", k), filters, self.allows_seen(allow_seen)
            if (usual := usual_list(self.contents, self._scoring, items, *asked)) is not None:
                return usual
        given = requested_histories(self.contents, histories, users, items, unknown_users)
        return self._ranking(given, k, filters, allow_seen, min_score, no_signal).whole(progress)

    def recommend_batches(
        self,
        histories: Any = None,
        k: int = 10,
        *,
        users: Any = None,
        items: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        active_within: Any = None,
        available: str | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: tuple[str, int] | None = None,
        allow_seen: bool | None = None,
        min_score: float | None = None,
        no_signal: str = "keep",
        unknown_users: str = "error",
        progress: Progress = None,
    ) -> Iterator[Recommendations]:
        """The results of `recommend`, for consecutive users, about a million at a time.

        The arguments are those of `recommend`, and are checked before this returns. Each batch
        counts its own `n_weak_users`, and repeats the `n_unknown_items` of the whole.
        """
        given = requested_histories(self.contents, histories, users, items, unknown_users)
        filters = ItemFilters(candidates, exclude, active_within, available, max_per, where)
        return self._ranking(given, k, filters, allow_seen, min_score, no_signal).blocks(progress)

    def recommend_users(
        self, histories: Any, item: Any, k: int = 10, *, allow_seen: bool | None = None
    ) -> "pd.DataFrame":
        """The k users for whom an item scores highest, such as the customers to mail about it.

        Parameters
        ----------
        histories, allow_seen
            As in `recommend`. Those who have seen the item are left out unless repeats are allowed.
        item : id
        k : int, default 10

        Returns
        -------
        DataFrame
            `user` and `score`, best first. Equal scores come in the order of the users.
        """
        target, k = self._one_item(item), checks.whole_number("k", k)
        given = requested_histories(self.contents, histories, None, None, ...)
        n_users, scoring = len(given), self._scoring
        wanted = Rows(
            np.arange(n_users + 1), np.full(n_users, target, np.int32), np.empty(0, np.float32)
        )
        scores = scoring.scores_at(scoring.values_of(given), wanted)
        is_eligible = np.ones(n_users, bool)
        if not self.allows_seen(allow_seen):
            is_eligible[owners(given.seen.lengths)[given.seen.indices == target]] = False
        users = np.flatnonzero(is_eligible)
        best = users[best_places(scores[users], k)]
        return as_table({"user": np.asarray(given.user_ids)[best], "score": scores[best]})

    def similar_items(
        self,
        item: Any = None,
        k: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        active_within: Any = None,
        available: str | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: tuple[str, int] | None = None,
    ) -> "pd.DataFrame":
        """The items whose scores an item raises most.

        Parameters
        ----------
        item : id or list of ids, optional
            By default, every item.
        k : int, default 10
        candidates, exclude, active_within, available, where, max_per
            As in `recommend`, with the item in the place of the user.

        Returns
        -------
        DataFrame
            For one id, `item` and `score`. For several, `item`, `rank`, `neighbor` and `score`. The
            scores are the positive weights in the item's row of the weights, best first, so there
            may be fewer than k.
        """
        items, of_one = self.contents.items, item is not None and is_one_id(item)
        positions = np.arange(len(items)) if item is None else items.require(item, "item")
        alone = inspection.each_item_alone(items.ids, positions, of_one)
        filters = ItemFilters(candidates, exclude, active_within, available, max_per, where)
        ranking = self._ranking(alone, k, filters, False, None, "drop", HistoryValues(alone.values))
        return inspection.neighbors(ranking.whole(), positions, self.contents)

    def explain(
        self, history: Any = None, item: Any = None, *, user: Any = None, items: Any = None
    ) -> "pd.DataFrame":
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
            With a target among kinds of event, each row has its `event`.
        """
        target = self._one_item(item)
        given = requested_histories(self.contents, history, user, items, ...)
        if len(given) != 1:
            raise DimensionMismatch(
                f"explain takes one history, not {len(given):,}. Pick one with {argument('user')}."
            )
        return inspection.explanation(self._scoring, self.contents, given, target)

    def weight_batches(self, *, progress: Progress = None) -> Iterator["pd.DataFrame"]:
        """Every weight other than zero, in frames of about a million rows.

        Returns
        -------
        iterator of DataFrame
            `item`, `neighbor` and `weight`: what the item in a history adds to the score of the
            neighbor. Rows come in the order of the model's items. With a blend, rows with no item
            follow: what every history adds to that neighbor, times the root of its size. With a
            target among kinds of event, a row holds for the kind in its `event`.
        """
        return inspection.weight_frames(self._scoring, self.contents, progress)

    def __repr__(self) -> str:
        size = f"{len(self.contents.items):,} items, {self.n_weights:,} weights"
        return f"<ItemModel: {self.contents.kind}, {size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemModel, (self.contents,)

    @cached_property
    def _scoring(self) -> Scoring:
        names = declarations(ScoringParameters).keys() & self.parameters.keys()
        parameters = ScoringParameters(**{name: self.parameters[name] for name in names})
        return Scoring(self.contents, checked(parameters))

    @cached_property
    def _batch_ranker(self) -> BatchRanker:
        return BatchRanker(self._scoring)

    def _one_item(self, item: Any) -> int:
        if item is None or not is_one_id(item):
            raise InvalidConfig(f"item must be the id of one item, not {item!r}.")
        return int(self.contents.items.require(item, "item")[0])

    def _ranking(
        self,
        histories: Histories,
        k: int,
        filters: ItemFilters,
        allow_seen: bool | None,
        min_score: float | None,
        no_signal: str,
        values: HistoryValues | None = None,
    ) -> Ranking:
        scoring, model = self._scoring, self.contents
        width = min(checks.whole_number("k", k), scoring.n_items)
        allow_seen, floor = self.allows_seen(allow_seen), lowest_score(min_score, no_signal)
        values = values or scoring.values_of(histories)
        limits = Eligible.of(model, histories, filters), filters.quota(model), allow_seen, floor
        ranker: SingleRanker | BatchRanker
        if isinstance(filters.candidates, Eligible) and filters.candidates.pool is not None:
            ranker = BatchRanker(scoring, filters.candidates.pool)  # for a search's sample
        else:
            ranker = SingleRanker(scoring) if histories.single else self._batch_ranker
        return Ranking(scoring, ranker, histories, values, model, width, *limits, no_signal)
