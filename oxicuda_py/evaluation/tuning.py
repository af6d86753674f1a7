"""Choosing the penalties on a validation split."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from sklearn.base import clone

from oxicuda_py import checks
from oxicuda_py.data.convert import as_interactions
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.errors import (
    InsufficientMemory,
    InvalidConfig,
    InvalidLambda,
    warn,
)
from oxicuda_py.evaluation import plot
from oxicuda_py.evaluation.judging import require_recommender
from oxicuda_py.evaluation.search import Axis, Point, derived_axes, expected_trials, search
from oxicuda_py.evaluation.validation import final_data, hold_out
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.metrics.lists import METRICS
from oxicuda_py.models.ranking import Progress, part_of
from oxicuda_py.models.recommender import Recommender

OBJECTIVES = tuple(metric for metric in METRICS if metric != "coverage")

_SHARE_OF_SEARCH = 0.8  # of the progress shown; the rest is the refit


@dataclass(frozen=True, eq=False)
class TuningResult:
    """What `tune` found.

    Attributes
    ----------
    model : SLIM or EASE
        Fitted with `best_params` on all of the training data.
    trials : DataFrame
        A row for each trial, in the order tried: its penalties, its validation metrics, its
        `n_weights` and its `fit_seconds`.
    best_params : dict
    best_score : float
        The validation value of `metric` at `k`.
    metric : str
    k : int
    """

    model: Recommender
    trials: pd.DataFrame = field(repr=False)
    best_params: dict[str, float]
    best_score: float
    metric: str
    k: int
    fitted_on: str = "train"

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the metric over the penalties. It needs the extra `plot`.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to write.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot.draw(self, path)


def tune(
    model: Recommender,
    train: Any,
    *,
    metric: str = "ndcg",
    k: int = 20,
    lambda_l1: float | Sequence[float] | None = None,
    lambda_l2: float | Sequence[float] | None = None,
    validation: Any = "random",
    validation_fraction: float | None = None,
    at: Any = None,
    include_validation: bool = False,
    allow_seen: bool = False,
    no_signal: str = "popular",
    seed: int = 0,
    progress: Progress = None,
) -> TuningResult:
    """Find the penalties that rank held-out interactions best, and fit a model with them.

    The search climbs one penalty at a time from a start derived from the data, and usually takes
    six to twelve trials. It warns when the best lies on the edge of a range.

    Parameters
    ----------
    model : SLIM or EASE
        Its settings other than the penalties apply to every trial. It is not changed.
    train : Interactions, DataFrame or matrix
    metric : {"ndcg", "recall", "precision", "map", "mrr", "hit_rate"}, default "ndcg"
    k : int, default 20
    lambda_l1, lambda_l2 : float or list of float, optional
        Values to try, all of them, in place of the derived range. EASE has no `lambda_l1`.
    validation : {"random", "last", "time"} or held-out data, default "random"
        The method by which `split` holds out part of `train` during the search. Data given here is
        used as the test part, and is not fitted on.
    seed : int, default 0
        Of the split.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    TuningResult
    """
    require_recommender(model)
    checks.one_of("metric", metric, OBJECTIVES)
    k = checks.whole_number("k", k)
    given = _given_axes(model, {"lambda_l1": lambda_l1, "lambda_l2": lambda_l2})
    data = as_interactions(train)
    trial_data = hold_out(data, validation, validation_fraction, at, allow_seen, seed)
    fitting, held_out = trial_data.fitting, trial_data.held_out
    data, fitted_on = final_data(data, trial_data, include_validation)
    derived = derived_axes(fitting.matrix)
    axes = [axis or derived[name] for name, axis in given.items()]

    trials = _Trials(
        model,
        fitting,
        held_out,
        axes,
        metric,
        k,
        part_of(progress, 0, _SHARE_OF_SEARCH, 1),
        (allow_seen, no_signal),
    )
    search(axes, trials.run)
    table, best, best_score = pd.DataFrame(trials.rows), trials.best, trials.scores[trials.best]
    best_params, doubts = trials.penalties(best), trials.doubts()
    del trials  # its Gram matrix and weights make room for the refit's

    for doubt in doubts:
        warn(doubt)
    tuned = clone(model).set_params(**best_params)
    try:
        tuned.fit(data, progress=part_of(progress, _SHARE_OF_SEARCH, 1, 1))
    except InsufficientMemory as error:
        found = f"The search chose {_described(best_params)}, but could not fit all the data."
        raise InsufficientMemory(f"{found} {error}") from error
    return TuningResult(tuned, table, best_params, best_score, metric, k, fitted_on)


def _given_axes(model: Recommender, values: dict[str, Any]) -> dict[str, Axis | None]:
    """For each penalty of the model, the axis that the user listed, or None."""
    axes = {}
    for name, listed in values.items():
        if name in model.get_params():
            axes[name] = None if listed is None else Axis.given(name, listed)
        elif listed is not None:
            raise InvalidConfig(f"{type(model).__name__} has no {name}. Leave it out.")
    return axes


def _described(penalties: dict[str, float]) -> str:
    return " and ".join(f"{name}={value:g}" for name, value in penalties.items())


class _Trials:
    """Fits and scores the points of a search, each from the nearer of the best and the last."""

    def __init__(
        self,
        model: Recommender,
        data: Interactions,
        held_out: HeldOut,
        axes: Sequence[Axis],
        metric: str,
        k: int,
        progress: Progress,
        judging: tuple[bool, str],
    ) -> None:
        self._fit, self._held_out, self._axes = model._fitter(data), held_out, axes
        self._judging = judging
        self._metric, self._k, self._progress = metric, k, progress
        self._starts: dict[Point, Recommender] = {}
        self._failures: list[str] = []
        self.scores: dict[Point, float] = {}
        self.rows: list[dict[str, float]] = []

    @property
    def best(self) -> Point:
        return max(self.scores, key=self.scores.__getitem__)

    def penalties(self, point: Point) -> dict[str, float]:
        return {axis.name: axis.values[at] for axis, at in zip(self._axes, point, strict=True)}

    def run(self, point: Point) -> float:
        penalties = self.penalties(point)
        nearest = min(self._starts, key=lambda other: math.dist(other, point), default=point)
        began = time.perf_counter()
        try:
            model = self._fit(penalties, self._starts.get(nearest))
        except (InsufficientMemory, InvalidLambda) as error:
            if not self.scores:
                raise
            self._failures.append(f"{_described(penalties)}: {error}")
            return -math.inf
        cost = {"n_weights": model._weights.matrix.size, "fit_seconds": time.perf_counter() - began}
        metrics = model._measure(self._held_out, self._k, *self._judging)
        self.rows.append(penalties | metrics | cost)
        # An empty W ranks by index, which only luck can favour.
        self.scores[point] = metrics[self._metric] if cost["n_weights"] else 0.0
        self._keep_as_start(point, model)
        if self._progress is not None:
            n_done = len(self.rows)
            self._progress(n_done / max(expected_trials(self._axes), n_done + 1))
        return self.scores[point]

    def doubts(self) -> list[str]:
        """Why better penalties may exist than the best that was found."""
        if self.scores[self.best] == 0:
            return [
                "No trial predicted any held-out item, so the penalties are arbitrary. Tune on "
                "more data, or with a larger k."
            ]
        doubts = [
            f"The best {axis.name}, {axis.values[at]:g}, is on the edge of the range: it is the "
            f"{edge} tried. A better one may lie beyond, so list more values in {axis.name}."
            for axis, at in zip(self._axes, self.best, strict=True)
            if (edge := axis.edge(at))
        ]
        if self._failures:
            count, first = len(self._failures), self._failures[0]
            doubts.append(f"Skipped {count} of the trials, the first at {first}")
        return doubts

    def _keep_as_start(self, point: Point, model: Recommender) -> None:
        if "lambda_l1" not in self.penalties(point):
            return  # a closed form has no use for a start, and a dense W is large
        model._cached_engine = None  # the backend's copy of W is not needed again
        best = self.best
        self._starts = {at: kept for at, kept in self._starts.items() if at == best}
        self._starts[point] = model
