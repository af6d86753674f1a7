"""Fitting and scoring the points of a search."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.errors import InsufficientMemory, InvalidLambda
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import METRICS, measure
from oxicuda_py.evaluation.queries import BY_USER
from oxicuda_py.evaluation.results import Evaluation, interval
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.models.fitter import Solved
from oxicuda_py.models.loading import fitter_class
from oxicuda_py.models.recommender import Recommender, chosen_by_user
from oxicuda_py.parameters import Need
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.training.penalties import GramScales
from oxicuda_py.training.plan import Workspace
from oxicuda_py.tuning.ranges import Axis, parameters_at
from oxicuda_py.tuning.search import Point
from oxicuda_py.tuning.validation import MOST_QUERIES, Validation, has_short_histories

# A sample orders the settings as the whole does if it has this many held-out pairs and items.
SAMPLED_PAIRS, SAMPLED_ITEMS = 20_000, 4_000
SAMPLED_SHARES = (1 / 50, 0.55)  # a larger one saves too little
_LARGE_BELOW_SHARE = 1 / 3
ROUGH_TOLS = (1e-4, 1e-2)
# A weight and its entry of G are each held twice, and the final fit has more data than a trial.
_SAFE_BYTES_PER_WEIGHT = 64


class Goal(NamedTuple):
    metric: str
    k: int
    allow_seen: bool
    no_signal: str


class Sample(NamedTuple):
    """Some columns of W, judged on a list that is as much shorter."""

    columns: Indices  # in the order in which they are solved
    share: float
    held_out: HeldOut


class Trials:
    """The first `n_fitted` axes shape the fit. Points that differ in the rest share one."""

    def __init__(
        self,
        model: Recommender,
        validation: Validation,
        axes: Sequence[Axis],
        n_fitted: int,
        goal: Goal,
        report: Callable[[int], None],
    ) -> None:
        self._model, self._validation = model, validation
        self._fitter = fitter_class(model)(model, validation.fitting)
        self._axes, self._n_fitted, self._goal, self._report = axes, n_fitted, goal, report
        self.best: Point | None = None  # the point whose W is kept, if not the highest
        self._kept: dict[Point, Solved] = {}  # the best and the last fit
        self._sample: Sample | None = None
        self._is_rough = False
        self.results: dict[Point, Evaluation] = {}
        self.scores: dict[Point, float] = {}  # of exact fits, or for now of rough ones
        self.n_weights: dict[Point, int] = {}
        self.rows: list[dict[str, Any]] = []
        self.failures: list[str] = []

    def start_rough_trials(self) -> bool:
        """Fit the next points loosely and, given enough data, on a sample of the items.

        Returns False, and changes nothing, where exact fits are quick or the only kind.
        """
        held_out = self._validation.all_held_out
        n_pairs, n_items = max(len(held_out.relevant.indices), 1), held_out.n_items
        share = max(SAMPLED_PAIRS / n_pairs, SAMPLED_ITEMS / n_items, SAMPLED_SHARES[0])
        if (columns := self._fitter.sample(min(share, SAMPLED_SHARES[1]))) is None:
            return False
        # A test of each event is cut to few pairs already, which a sample would thin out further.
        if share <= SAMPLED_SHARES[1] and held_out.protocol == BY_USER:
            self._sample = Sample(
                columns, share, held_out.among(np.sort(columns)).at_most(MOST_QUERIES)
            )
        self._is_rough = bool(self._sample) or Need.MANY_ITEMS in self._validation.offers
        return self._is_rough

    def stop_rough_trials(self) -> None:
        if self._sample is not None:
            self._fitter.rows_in_use = self._validation.held_out.items_of_histories()
        self._sample, self._is_rough = None, False
        self.scores, self.results, self._kept = {}, {}, {}

    def beats(self, point: Point, other: Point, confidence: float = 0.95) -> bool:
        """Whether it is better beyond noise."""
        if point == other or other not in self.results:
            return point != other
        ours, theirs = self.results[point], self.results[other]
        leads = ours.per_user[self._goal.metric] - theirs.per_user[self._goal.metric]
        return interval(leads.to_numpy(), ours.n_events, confidence)[1] > 0

    @property
    def is_sampled(self) -> bool:
        return self._sample is not None

    @property
    def is_large(self) -> bool:
        """Whether an exact fit would cost as much as many trials on the sample."""
        return self._sample is not None and self._sample.share <= _LARGE_BELOW_SHARE

    def whole_size(self, point: Point) -> tuple[float, int, int]:
        """The weights that a sampled point would have in all, the items, and what surely fits."""
        assert self._sample is not None
        most_weights = Workspace.of(self._model).budget // _SAFE_BYTES_PER_WEIGHT
        n_items = self._validation.held_out.n_items
        return self.n_weights[point] / self._sample.share, n_items, most_weights

    @property
    def has_short_histories(self) -> bool:
        return has_short_histories(self._validation.fitting)

    def parameters(self, point: Point) -> dict[str, Any]:
        return parameters_at(self._axes, point)

    def run(self, point: Point) -> float:
        if point in self.scores:
            return self.scores[point]
        parameters, began = self.parameters(point), time.perf_counter()
        if self._is_rough and "feature_weight" in parameters:
            # Adding the features' weights would cost more than the loose fit.
            parameters["feature_weight"] = 0.0
        try:
            model = self._fitter.item_model(self._solved(point, parameters), parameters)
        except (InsufficientMemory, InvalidLambda) as error:
            if not self.rows:
                raise
            self.failures.append(f"{described(parameters)}: {error.template}")
            return self.scores.setdefault(point, -math.inf)
        n_weights = model.n_weights
        cost = {"n_weights": n_weights, "fit_seconds": time.perf_counter() - began}
        self.results[point] = self._measure(model)
        metrics = self.results[point].metrics
        score = metrics[self._goal.metric]
        if self._sample is not None:  # its level is not that of the whole
            metrics = dict.fromkeys(METRICS, math.nan)
        sampling = {
            "sampled": bool(self._sample),
            "sample_score": score if self._sample else math.nan,
            "rough": self._is_rough,
        }
        values = zip(self._axes, point, strict=True)
        tried = {axis.name: parameters.get(axis.name, axis.values[at]) for axis, at in values}
        self.rows.append(tried | metrics | cost | sampling)
        self.n_weights[point] = n_weights
        self.scores[point] = score if n_weights else 0.0
        self._report(len(self.rows))
        return self.scores[point]

    def _measure(self, model: ItemModel) -> Evaluation:
        held_out, (_, k, allow_seen, no_signal) = self._validation.held_out, self._goal
        if self._sample is not None:
            held_out, k = self._sample.held_out, math.ceil(k * self._sample.share)
        return measure(held_out.lists_of(model, k, allow_seen, no_signal), held_out, k)

    def _solved(self, point: Point, parameters: dict[str, Any]) -> Solved:
        fit_point, sample = point[: self._n_fitted], self._sample
        if fit_point in self._kept:
            return self._kept[fit_point]

        starts = {at: kept.start for at, kept in self._kept.items() if kept.start is not None}
        start = starts[min(starts, key=lambda at: math.dist(at, fit_point))] if starts else None
        # A dense W is too large to keep beside the next.
        leader = self.best or max(self.scores, key=self.scores.__getitem__, default=())
        best = leader[: self._n_fitted]
        self._kept = {at: kept for at, kept in self._kept.items() if at == best and at in starts}
        options = {"start": start}
        if self._is_rough:  # It starts from zero, since a loose fit stays close to its start.
            share = sample.share if sample else 1
            parameters = parameters | self._rough_settings(share, parameters["lambda_l2"])
            options = {"only": sample and sample.columns}
        self._kept[fit_point] = self._fitter.solve(
            self._fitter.parameters(parameters), may_stay=True, **options
        )
        return self._kept[fit_point]

    @cached_property
    def _gram_scales(self) -> GramScales:
        return GramScales.of(self._validation.fitting.matrix)

    def _rough_settings(self, share: float, lambda_l2: float) -> dict[str, Any]:
        model, (diagonal, unit) = self._model, self._gram_scales
        # Half the weight that one common user gives. A looser fit would lose such weights.
        tol = float(np.clip(unit / (diagonal + lambda_l2) / 2, *ROUGH_TOLS))
        row_top_k = model.row_top_k and math.ceil(model.row_top_k * share)
        return {"row_top_k": row_top_k} | ({} if "tol" in chosen_by_user(model) else {"tol": tol})


def described(parameters: dict[str, Any]) -> str:
    numbers = {name: value for name, value in parameters.items() if isinstance(value, int | float)}
    return ", ".join(f"{name}={value:g}" for name, value in numbers.items())


def whole_trial(model: Recommender, validation: Validation, goal: Goal) -> Evaluation:
    """One fit with the model's own parameters, judged on the validation data."""
    trials = Trials(model, validation, [], 0, goal, lambda _: None)
    trials.run(())
    return trials.results[()]
