"""What a fitted model holds, and what is derived from that on first use."""

from operator import attrgetter
from typing import Any, ClassVar, Self

import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import (
    BackendUnavailable,
    RecsysError,
)
from oxicuda_py.host.archive import File
from oxicuda_py.models.fitter import Fitter
from oxicuda_py.models.ranking import RankingEngine
from oxicuda_py.models.scoring import Scoring
from oxicuda_py.models.storage import FORMAT, SavedModel
from oxicuda_py.models.trend import Trend, trend_of
from oxicuda_py.models.weights import Weights
from oxicuda_py.parameters import (
    ScoringParameters,
    SharedParameters,
    Stage,
    checked,
    copy_as,
    defaults,
    memory_bytes,
    values_at,
)
from oxicuda_py.sparse.rows import Floats, Offsets
from oxicuda_py.training.device_data import DeviceData

_scoring_settings = attrgetter(*values_at(ScoringParameters, Stage.SCORES))


class NotFitted(RecsysError, NotFittedError):
    """The model is used before `fit`."""


class FittedState(SharedParameters, BaseEstimator):
    """The weights, ids, popularity and trend. `Recommender` serves from them."""

    _fitted_extras: ClassVar[tuple[str, ...]] = ()

    _trend: Trend | None = None

    # Made on first use, and left out of pickles.
    _cached_engine: tuple[tuple[Any, ...], RankingEngine] | None = None
    _cached_scoring: tuple[tuple[Any, ...], Scoring] | None = None

    @property
    def weights_(self) -> Any:
        return self._scoring().weights.read_only()

    @weights_.setter
    def weights_(self, matrix: Any) -> None:
        weights = Weights.checked(matrix, len(self.item_ids_))
        # Indices that the caller can still write to must not reach compiled code.
        weights = Weights(weights.matrix.copy()) if weights.is_sparse else weights
        self._weights = self._scoring().unscaled(weights)
        self._forget_derived()

    @property
    def item_ids_(self) -> Ids:
        self._require_fitted()
        return self._items.ids

    @property
    def item_popularity_(self) -> Offsets:
        self._require_fitted()
        return self._popularity

    def __sklearn_is_fitted__(self) -> bool:
        return "_weights" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if "_cached" not in name}

    def _set_fitted(
        self,
        data: Interactions | DeviceData,
        weights: sp.csr_array | Floats,
        popularity: Offsets,
        backend_name: str,
        trend: Trend | None = None,
    ) -> None:
        """Take over the weights of a fit: float32, and with ascending indices if sparse."""
        self._adopt(Weights(weights), data.item_ids, popularity, data.rule)
        self.backend_, self._trend = backend_name, trend

    def _adopt(self, weights: Weights, item_ids: Ids, popularity: Offsets, rule: ValueRule) -> None:
        self._weights, self._popularity, self.rule_ = weights, popularity, rule
        self._items = IdIndex(item_ids)
        self._forget_derived()

    def _forget_derived(self) -> None:
        self._cached_engine = self._cached_scoring = None

    @classmethod
    def _restored(cls, saved: SavedModel, path: File) -> Self:
        attributes = ("backend_", *cls._fitted_extras)
        if unknown := saved.parameters.keys() - cls._get_param_names():
            raise FORMAT.damaged(path, f"{cls.__name__} has no parameter {min(unknown)[:40]!r}")
        if missing := attributes - saved.fitted.keys():
            raise FORMAT.damaged(path, f"it has no {min(missing)}")
        # Those at their defaults are left so, for `tune` to see that no one has set them.
        model = cls(**dict(saved.parameters.items() - defaults(cls).items()))
        model._trend = saved.trend
        model._adopt(saved.weights, saved.item_ids, saved.popularity, saved.rule)
        for name in attributes:
            setattr(model, name, saved.fitted[name])
        return model

    def _recounted(self, data: Interactions) -> Self:
        """With the trend of its training data at today's `half_life`."""
        self._trend = trend_of(data, self.half_life)
        self._forget_derived()
        return self

    def _fitter(self, data: Interactions) -> Fitter:
        return Fitter(self, data)

    def _checked(self) -> SharedParameters:
        return checked(copy_as(SharedParameters, self))

    def _backend(self) -> Backend:
        return select_backend(self.backend, self.device, self.n_threads)

    def _scoring(self) -> Scoring:
        self._require_fitted()
        settings, cached = _scoring_settings(self), self._cached_scoring
        if cached is None or cached[0] != settings:
            parameters = checked(ScoringParameters(**values_at(self, Stage.SCORES)))
            scoring = Scoring(self._weights, self._popularity, self._trend, parameters)
            self._cached_scoring = cached = (settings, scoring)
        return cached[1]

    def _engine(self) -> RankingEngine:
        scoring = self._scoring()
        settings = (self.backend, self.device, self.n_threads, self.memory_limit, scoring)
        cached = self._cached_engine
        if cached is None or cached[0] != settings:
            self._cached_engine = cached = None  # frees a device's copy before the next is made
            memory_limit = memory_bytes(self)
            try:
                backend = self._backend()
            except BackendUnavailable:  # fitted on another machine; all backends rank alike
                backend = select_backend("auto", None, self.n_threads)
            engine = RankingEngine(
                backend, backend.ranker(scoring.for_ranker()), memory_limit, scoring
            )
            self._cached_engine = cached = (settings, engine)
        return cached[1]

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
