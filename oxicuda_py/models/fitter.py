"""From training data to an `ItemModel`: once for a fit, or again and again for a search."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oxicuda_py.choices import Choice, Choices, repeats_choice
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of, matrix_of, reading_of
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.evaluation.splits import has_many_repeats
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.parameters import SharedParameters, checked, values_of
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.kinds import Kinds
from oxicuda_py.serving.trend import Activity, Trend
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.training.device_data import DeviceData
from oxicuda_py.training.features import NearestItems, features_claim
from oxicuda_py.training.penalties import penalties_of
from oxicuda_py.training.plan import Claim, Workspace

# An item's rate of repeats is smoothed by this many steps at the overall rate.
_SMOOTHING_STEPS = 20


class Solved(NamedTuple):
    weights: Any  # float32: dense, sparse with ascending indices, or `DeviceWeights`
    popularity: Offsets
    report: dict[str, Any]  # the estimator's fitted attributes
    start: Any = None  # what a fit at nearby parameters can start from


class Fitter(ABC):
    """A model's parameters and its training data. A subclass solves for one kind of weights."""

    kind: ClassVar[str]
    reported: ClassVar[frozenset[str]] = frozenset({"backend_", "lambda_l2_"})
    parameter_class: ClassVar[type[SharedParameters]]
    _client: Any = None
    rows_in_use: Mask | None = None  # A search may know that only these rows of W will be read.

    def __init__(self, model: SharedParameters, data: Interactions | DeviceData) -> None:
        self.data, self._parameters, self._items = data, values_of(model), IdIndex(data.item_ids)
        self.matrix = matrix_of(data) if isinstance(data, Interactions) else data
        self._trends: dict[float, Trend] = {}
        self._nearest: NearestItems | None = None
        self._of_features: tuple[Any, Any] = None, None  # the last W, and what features add to it

    def parameters(self, changes: Mapping[str, Any] | None = None) -> Any:
        """The model's, checked, with these changes."""
        return checked(self.parameter_class(**{**self._parameters, **(changes or {})}))

    def sample(self, share: float) -> Indices | None:
        """About this share of the columns, if they can be solved without the rest."""
        return None

    @abstractmethod
    def solve(self, parameters: Any, **options: Any) -> Solved: ...

    def finished(self, solved: Solved, parameters: Any) -> Any:
        """The weights after the steps that need no new solve."""
        return solved.weights

    def item_model(self, solved: Solved, changes: Mapping[str, Any] | None = None) -> ItemModel:
        """The weights, with all else that the data and the parameters give a model."""
        parameters = self.parameters(changes)
        self.claims(parameters)  # A search can ask for a step that its solve had no plan for.
        weights = self._with_features(self.finished(solved, parameters), solved, parameters)
        contents = Contents(
            self.kind,
            {**self._parameters, **(changes or {})},
            self.data.rule,
            self._items,
            solved.popularity,
            weights if isinstance(weights, Weights) else Weights(weights),
            solved.report,
            self._trend(parameters.half_life),
            self._repeat_rates,
            **self._of_log,
        )
        return ItemModel(contents)

    def fit(self, **options: Any) -> ItemModel:
        """A whole fit, with the model's own parameters."""
        parameters = self.parameters()
        # Data that lacks what a parameter needs is refused before the long work.
        if parameters.fade is not None:
            self.ordered_events("fade")
        self._trend(parameters.half_life)
        return self.item_model(self.solve(parameters, **options))

    def choices(self, model: ItemModel) -> Choices:
        data, activity, report = self.data, model.contents.activity, model.contents.report
        choices = list(data.choices) if isinstance(data, Interactions) else []
        if activity and activity.n_stray:
            end = activity.as_of.astype("datetime64[D]")
            text = f"{activity.n_stray:,} events long after {end} do not move the log's end"
            choices.append(Choice("stray times", text))
        has_many = isinstance(data, Interactions) and has_many_repeats(data)
        why = "though the log has many; tune would predict them" * has_many
        choices.append(repeats_choice(model.allows_seen(), "" if model.allows_seen() else why))
        for name, given in penalties_of(self.parameters()).items():
            if given is None:
                choices.append(Choice(name, f"{report[name + '_']:g}, from the data", name))
        return Choices(choices)

    def ordered_events(self, parameter: str) -> Events:
        if self._events is None:
            raise InvalidData(
                f"{argument(parameter)} needs the order of events, and a matrix has none. Fit on "
                "a log, with times or with its rows in order, or leave it out."
            )
        return self._events

    def claims(self, parameters: Any) -> tuple[Claim, ...]:
        """The host's memory for the steps around the solve. One that cannot fit is refused."""
        has_features = parameters.feature_weight and self._of_log.get("table") is not None
        return (self._features_claim,) if has_features else ()

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.parameters(), self._client)

    @cached_property
    def _features_claim(self) -> Claim:
        X: Any = self.matrix
        popularity = np.bincount(X.indices[X.data > 0], minlength=X.shape[1])
        claim = features_claim(self._of_log["table"], popularity, self._workspace)
        return self._workspace.require(claim)

    def _with_features(self, weights: Any, solved: Solved, parameters: Any) -> Any:
        if (table := self._of_log.get("table")) is None or not parameters.feature_weight:
            return weights
        if self._nearest is None:
            self._nearest = NearestItems(table, solved.popularity, self._workspace)
        if self._of_features[0] is None or self._of_features[0]() is not solved.weights:
            self._of_features = (
                weakref.ref(solved.weights),
                self._nearest.additions(on_host(solved.weights)),
            )
        weights = on_host(weights)
        Weights(weights).require_room_for_copy("for the features")
        summed = weights + np.float32(parameters.feature_weight) * self._of_features[1]
        if isinstance(summed, np.ndarray):
            return np.ascontiguousarray(summed)
        summed.sort_indices()
        return keep_largest(Rows.of(summed), parameters.row_top_k or len(self._items))

    @cached_property
    def _of_log(self) -> dict[str, Any]:
        """What a model keeps of its log, whatever its parameters."""
        if not isinstance(data := self.data, Interactions):
            return {}
        reading, events = reading_of(data), events_of(data)
        if (table := reading.item_table) is not None and table.ids is not data.item_ids:
            table = ItemTable.of(data.item_ids, table.cells_at(data.item_ids), table.of_log)
        return {
            "reading": dict(reading.options),
            "n_events": len(events),
            "activity": None if events.times is None else Activity.of_log(events, data.rule),
            "roles": dict(reading.roles),
            "kinds": (kinds := Kinds.of_log(events, data.rule)),
            "typical_history": _typical_history(data, kinds),
            "table": table,
        }

    @cached_property
    def _events(self) -> Events | None:
        events = events_of(self.data) if isinstance(self.data, Interactions) else None
        return None if events is None or events.times is events.lines is None else events

    @cached_property
    def _repeat_rates(self) -> Floats | None:
        """The share of each item's steps that are repeats, over that share for all items."""
        if self._events is None or self._events.opens_pair.all():
            return None
        steps = self._events.by_step(self.data.rule)
        n_steps = np.bincount(steps.items, minlength=steps.n_items)
        n_repeats = np.bincount(steps.items[~steps.opens_pair], minlength=steps.n_items)
        if not n_repeats.any():
            return None
        overall = n_repeats.sum() / n_steps.sum()
        rates: Floats = (n_repeats / overall + _SMOOTHING_STEPS) / (n_steps + _SMOOTHING_STEPS)
        return rates.astype(np.float32)

    def _trend(self, half_life: float | None) -> Trend | None:
        if half_life is None or not isinstance(self.data, Interactions):
            return None
        if half_life not in self._trends:
            self._trends[half_life] = Trend.of_log(events_of(self.data), self.data.rule, half_life)
        return self._trends[half_life]


def on_host(weights: Any) -> Any:
    return weights.matrix if isinstance(weights, Weights) else weights


def _typical_history(data: Interactions, kinds: Kinds | None) -> float:
    """The geometric mean of the sizes of the histories that have any."""
    rows = Rows.of(matrix_of(data))
    if kinds is not None and data.rule.event_values is None:
        rows = Histories(events_of(data), data.rule, None, np.empty(0)).by_kind(None).to_rows()
    # As `history_sizes`, whose float64 copy of a whole log would take as long as a GPU's fit.
    values = rows.values if rows.values.min(initial=0) >= 0 else np.abs(rows.values)
    with np.errstate(over="ignore"):  # The fit refuses such values.
        sums = np.add.reduceat(values, rows.indptr[:-1][rows.lengths > 0])
    sizes = np.maximum(sums, 1, dtype=np.float64)
    return float(np.exp(np.log(sizes).mean())) if len(sizes) else 1.0
