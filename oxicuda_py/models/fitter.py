"""From training data to an `ItemModel`: once for a fit, or again and again for a search."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from oxicuda_py import checks
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.parameters import SharedParameters, checked, values_of
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.trend import Trend
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.rows import Indices, Offsets
from oxicuda_py.training.device_data import DeviceData


class Solved(NamedTuple):
    weights: Any  # float32: dense, or sparse with ascending indices
    popularity: Offsets
    report: dict[str, Any]  # the estimator's fitted attributes
    start: Any = None  # what a fit at nearby parameters can start from


class Fitter(ABC):
    """A model's parameters and its training data. A subclass solves for one kind of weights."""

    kind: ClassVar[str]
    reported: ClassVar[frozenset[str]] = frozenset({"backend_"})
    parameter_class: ClassVar[type[SharedParameters]]

    def __init__(self, model: SharedParameters, data: Interactions | DeviceData) -> None:
        self.data, self._parameters, self._items = data, values_of(model), IdIndex(data.item_ids)
        self.matrix = data.matrix if isinstance(data, Interactions) else data
        self._trends: dict[float, Trend] = {}

    def parameters(self, changes: Mapping[str, Any] | None = None) -> Any:
        """The model's, checked, with these changes."""
        return checked(self.parameter_class(**{**self._parameters, **(changes or {})}))

    def sample(self, share: float) -> Indices | None:
        """About this share of the columns, if they can be solved without the rest."""
        return None

    @abstractmethod
    def solve(self, parameters: Any, **options: Any) -> Solved: ...

    def item_model(self, solved: Solved, changes: Mapping[str, Any] | None = None) -> ItemModel:
        """The weights, with all else that the data and the parameters give a model."""
        parameters = {**self._parameters, **(changes or {})}
        fitted = self._items, solved.popularity, Weights(solved.weights), solved.report
        trend = self._trend(parameters["half_life"])
        return ItemModel(Contents(self.kind, parameters, self.data.rule, *fitted, trend))

    def fit(self, **options: Any) -> ItemModel:
        """A whole fit, with the model's own parameters."""
        parameters = self.parameters()
        # Data that lacks the times for a trend is refused before the long work.
        if (trend := self._trend(parameters.half_life)) is not None:
            trend.warn_if_nothing_is_recent()
        return self.item_model(self.solve(parameters, **options))

    def _trend(self, period: Any) -> Trend | None:
        half_life = checks.days("half_life", period)
        if half_life is None or not isinstance(self.data, Interactions):
            return None
        if half_life not in self._trends:
            self._trends[half_life] = Trend.of_log(events_of(self.data), self.data.rule, half_life)
        return self._trends[half_life]
