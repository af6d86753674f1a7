"""Fitting and scoring the points of a search."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.errors import InsufficientMemory, InvalidLambda
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.metrics.lists import METRICS
from oxicuda_py.models.fitter import Exam, Trial
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.parameters import is_set
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.tuning.ranges import Axis, scales_of_gram
from oxicuda_py.tuning.search import Point
from oxicuda_py.tuning.validation import Validation

# A sample orders the settings as the whole does if it has this many held-out pairs and items.
SAMPLED_PAIRS, SAMPLED_ITEMS = 20_000, 4_000
SAMPLED_SHARES = (1 / 50, 1 / 3)  # a larger one saves too little
SAMPLED_TOLS = (1e-4, 1e-2)


class Goal(NamedTuple):
    metric: str
    k: int
    allow_seen: bool
    no_signal: str


class Sample(NamedTuple):
    """Some columns of W, judged on a list that is as much shorter."""

    columns: Indices  # in the order in which they are solved
    share: float
    exam: Exam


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
        self._fitter = model._fitter(validation.fitting)
        self._whole = Exam(validation.held_out, goal.k, goal.allow_seen, goal.no_signal)
        self._axes, self._n_fitted, self._goal, self._report = axes, n_fitted, goal, report
        self._best: Point | None = None
        self._kept: dict[Point, Trial] = {}  # the best and the last fit
        self._sample: Sample | None = None
        self.scores: dict[Point, float] = {}  # of whole fits, or for now of the sample
        self.rows: list[dict[str, Any]] = []
        self.failures: list[str] = []

    def start_sampling(self) -> bool:
        """Score the next points on a sample of the items, if the data is large enough for that."""
        held_out = self._whole.held_out
        n_pairs, n_items = max(held_out.relevant.nnz, 1), held_out.relevant.shape[1]
        share = max(SAMPLED_PAIRS / n_pairs, SAMPLED_ITEMS / n_items, SAMPLED_SHARES[0])
        if share <= SAMPLED_SHARES[1] and (columns := self._fitter.sample(share)) is not None:
            k, pool = math.ceil(self._whole.k * share), np.sort(columns)
            exam = self._whole._replace(held_out=held_out.among(columns), k=k, pool=pool)
            self._sample = Sample(columns, share, exam)
        return self._sample is not None

    def stop_sampling(self) -> None:
        self._sample, self._best, self.scores, self._kept = None, None, {}, {}

    def parameters(self, point: Point) -> dict[str, Any]:
        return {axis.name: axis.values[at] for axis, at in zip(self._axes, point, strict=True)}

    def run(self, point: Point) -> float:
        parameters, began = self.parameters(point), time.perf_counter()
        try:
            trial = self._fitted(point, parameters)
        except (InsufficientMemory, InvalidLambda) as error:
            if not self.rows:
                raise
            self.failures.append(f"{described(parameters)}: {error}")
            return -math.inf
        n_weights = trial.n_weights
        cost = {"n_weights": n_weights, "fit_seconds": time.perf_counter() - began}
        metrics = trial.measure(self._whole if self._sample is None else self._sample.exam)
        score = metrics[self._goal.metric]
        if self._sample is not None:  # its level is not that of the whole
            metrics = dict.fromkeys(METRICS, math.nan)
        sampling = {
            "sampled": bool(self._sample),
            "sample_score": score if self._sample else math.nan,
        }
        self.rows.append(parameters | metrics | cost | sampling)
        self.scores[point] = score if n_weights else 0.0
        if self._best is None or self.scores[point] > self.scores[self._best]:
            self._best = point
        self._report(len(self.rows))
        return self.scores[point]

    def _fitted(self, point: Point, parameters: dict[str, Any]) -> Trial:
        fit_point, sample = point[: self._n_fitted], self._sample
        if fit_point in self._kept:
            scoring = {axis.name: parameters[axis.name] for axis in self._axes[self._n_fitted :]}
            self._kept[fit_point].rescore(scoring)
            return self._kept[fit_point]

        starts = {at: kept.start for at, kept in self._kept.items() if kept.start is not None}
        start = starts[min(starts, key=lambda at: math.dist(at, fit_point))] if starts else None
        # A dense W is too large to keep beside the next.
        best = self._best and self._best[: self._n_fitted]
        self._kept = {at: kept for at, kept in self._kept.items() if at == best and at in starts}
        if sample is None:
            self._kept[fit_point] = self._fitter.fit(parameters, start, None, self._whole)
        else:  # from zero, since a loose fit would stay close to its start
            rough = parameters | self._rough_settings(sample.share, parameters["lambda_l2"])
            self._kept[fit_point] = self._fitter.fit(rough, None, sample.columns, sample.exam)
        return self._kept[fit_point]

    @cached_property
    def _gram_scales(self) -> tuple[float, float]:
        return scales_of_gram(self._fitter.data.matrix)

    def _rough_settings(self, share: float, lambda_l2: float) -> dict[str, Any]:
        model, (diagonal, unit) = self._fitter.model, self._gram_scales
        # Half the weight that one common user gives. A looser fit would lose such weights.
        tol = float(np.clip(unit / (diagonal + lambda_l2) / 2, *SAMPLED_TOLS))
        row_top_k = model.row_top_k and math.ceil(model.row_top_k * share)
        return {"row_top_k": row_top_k} | ({} if is_set(model, "tol") else {"tol": tol})


def described(parameters: dict[str, Any]) -> str:
    numbers = {name: value for name, value in parameters.items() if value is not None}
    return ", ".join(f"{name}={value:g}" for name, value in numbers.items())
