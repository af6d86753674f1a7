"""Choosing a model's parameters on a validation split."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from oxicuda_py import checks
from oxicuda_py.choices import Choice, Choices
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, reading_of, uncounted, under_rule
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InsufficientMemory, InvalidConfig, argument, warn
from oxicuda_py.evaluation.baselines import Baselines
from oxicuda_py.evaluation.held_out import protocol_of
from oxicuda_py.evaluation.leaks import end_of
from oxicuda_py.evaluation.metrics import METRICS
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.io.convert import as_interactions
from oxicuda_py.models.loading import fitter_class
from oxicuda_py.models.recommender import Recommender, chosen_by_user, untuned, with_tuning
from oxicuda_py.models.training_data import with_item_table
from oxicuda_py.parameters import Need, Stage, checked, declarations
from oxicuda_py.serving.ranking import NO_SIGNAL, Progress, part_of
from oxicuda_py.tuning import plot
from oxicuda_py.tuning.ranges import Axis, axes_of_kinds
from oxicuda_py.tuning.search import Point, expected_trials, grid
from oxicuda_py.tuning.stages import Stages
from oxicuda_py.tuning.trials import Goal, Trials, described, whole_trial
from oxicuda_py.tuning.validation import Validation, final_data, has_short_histories, hold_out

OBJECTIVES = tuple(metric for metric in METRICS if metric != "coverage")

_WITH_NO_SOLVE = (Stage.FINISH, Stage.SCORES)
_OUTLYING_COUNT = 10  # times the median
_SHARE_OF_SEARCH = 0.8  # of the progress shown; the rest is the refit


@dataclass(frozen=True, eq=False)
class TuningResult:
    """What `tune` found.

    Attributes
    ----------
    model : SLIM or EASE
        Fitted with `best_params`, on the data that `fitted_on` names.
    trials : DataFrame
        A row for each trial, in the order tried: its parameters, its validation metrics, its
        `n_weights` and its `fit_seconds`. One that is `rough` was solved loosely. One that is
        `sampled` too had only some of the items, and has a `sample_score` in place of the metrics.
    best_params : dict
        What the search chose, as arguments of the model's class.
    metric : str
    k : int
    fitted_on : {"train", "train and validation"}
        "train" is all that `tune` was given as such, and no validation data of your own.
    validation : str
        The method of the split, or "given".
    choices : Choices
        The columns, the rows left out, the split, whether repeats are allowed and what is
        predicted. Print it for a line on each.
    """

    model: Recommender
    trials: pd.DataFrame = field(repr=False)
    best_params: dict[str, Any]
    metric: str
    k: int
    fitted_on: str
    validation: str
    choices: Choices = field(repr=False)
    _held: Validation = field(repr=False)
    _judge: Callable[[], Evaluation] | Evaluation = field(repr=False)

    @cached_property
    def _best(self) -> Evaluation:
        return self._judge() if callable(self._judge) else self._judge

    @property
    def best_score(self) -> float:
        """The validation value of `metric` at `k`.

        If all `trials` were `sampled`, the first use of this or of `evaluation` takes one more fit.
        """
        return self._best.metrics[self.metric]

    @cached_property
    def evaluation(self) -> Evaluation:
        """The best trial beside the baselines, on the validation data.

        That trial was chosen for scoring high there. `backtest` gives an honest figure.
        """
        data, held_out, test, _, allow_seen, *_ = self._held
        rules = Baselines(data, IdIndex(data.item_ids), self.k, allow_seen, held_out.protocol)
        baselines = rules.judged(held_out, test, self.k)
        return replace(self._best, baselines=baselines, choices=self.choices)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the metric over each parameter. It needs the extra `plot`.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to write.

        Returns
        -------
        matplotlib.figure.Figure
        """
        title = type(self.model).__name__
        return plot.draw(title, self.trials, self.best_params, self.metric, self.k, path)


def tune(
    model: Recommender,
    train: Any,
    *,
    item_features: Any = None,
    metric: str = "ndcg",
    k: int = 20,
    lambda_l1: float | Sequence[float] | None = None,
    lambda_l2: float | Sequence[float] | None = None,
    validation: Any = None,
    validation_fraction: float | None = None,
    at: Any = None,
    include_validation: bool = False,
    allow_seen: bool | None = None,
    no_signal: str = "keep",
    next_item: bool | None = None,
    together: bool | None = None,
    seed: int = 0,
    progress: Progress = None,
    **listed: Any,
) -> TuningResult:
    """Find the parameters that rank held-out interactions best, and fit a model with them.

    It searches the penalties, both normalizations and the shift, and chooses `row_neighbors`. By
    time, it also searches the half-life and the blend; where events have an order, the fade, the
    window and two hops; and where seen items are allowed, the weight for repeats. With a target
    among kinds of event, it finds what each kind is worth. Given values for every
    penalty, it tries only what is listed.

    Parameters
    ----------
    model : SLIM or EASE
        What you set on it, other than the penalties, holds for every trial. What an earlier search
        chose is searched again. It is not changed.
    train : Interactions, path, DataFrame or matrix
    item_features : DataFrame or path, optional
        A table of items, as in `fit`. The weight of its features is searched too.
    metric : {"ndcg", "recall", "precision", "map", "mrr", "hit_rate"}, default "ndcg"
    k : int, default 20
    lambda_l1, lambda_l2 : float or list of float, optional
        Values to try, all of them, in place of the derived range. EASE has no `lambda_l1`.
    validation : {"random", "last", "time", "order", "users"} or held-out data, optional
        The method by which `split` holds out part of `train` during the search. Data given here is
        used as the test part. The default is "time" for a log that has times, "order" for one
        whose rows were not sorted, and otherwise "random".
    validation_fraction : float, optional
        The share that is held out, as `test_fraction` is for `split`.
    at : str, datetime or Unix time, optional
        Validate by time, on all from this moment on.
    include_validation : bool, default False
        Whether the final model is also fitted on the data that was given as `validation`.
    allow_seen : bool, optional
        The tuned model's `repeats`. Unless this or that is set, repeats are allowed where they are
        a tenth of the held-out items.
    no_signal, next_item, together
        As in `evaluate`. With `together`, the model is also fitted on baskets.
    seed : int, default 0
        Of the split.
    progress : callable, optional
        Called with the fraction done.
    **listed : value or list of values
        For any other parameter that is searched, such as ``half_life=[1, 7, None]``.

    Returns
    -------
    TuningResult
    """
    fitter_class(model)
    checked(model)
    checks.one_of("metric", metric, OBJECTIVES)
    k, no_signal = checks.whole_number("k", k), checks.one_of("no_signal", no_signal, NO_SIGNAL)
    model = untuned(model)
    if together is not None:
        model.set_params(together=checks.flag("together", together))
    protocol = protocol_of(next_item, model.together or together)
    if allow_seen is not None:
        model.set_params(repeats=checks.flag("allow_seen", allow_seen))
    allow_seen = bool(model.repeats) if "repeats" in chosen_by_user(model) else None
    given = _given_axes(model, {"lambda_l1": lambda_l1, "lambda_l2": lambda_l2, **listed})
    # One listed value is the user's choice, as one that is set on the model is.
    model.set_params(**{n: axis.values[0] for n, axis in given.items() if len(axis.values) == 1})
    data = with_item_table(uncounted(as_interactions(train)), item_features)
    splitting: Any = validation, validation_fraction, at, seed, allow_seen, protocol
    held = hold_out(data, *splitting)
    goal = Goal(metric, k, held.allow_seen, no_signal)
    if _is_search(model, given) and _has_counts(data):
        ones = under_rule(data, replace(data.rule, binary=True))
        other = hold_out(ones, *splitting)
        if _first_score(model, other, goal) > _first_score(model, held, goal):
            choice = Choice("values", "each pair counts 1, which ranks better", "rating_column")
            data, held = ones, other._replace(choices=(choice, *other.choices))
    data, fitted_on = final_data(data, held, include_validation)
    axes = _axes(model, given, held, data)

    searching = part_of(progress, 0, _SHARE_OF_SEARCH, 1)
    table, best_params, best = _search(model, held, axes, goal, searching)
    best_params |= {"repeats": True} if held.allow_seen else {}
    ends = [end for part in (data, held.test) if (end := end_of(part)) is not None]
    tuning = {
        "protocol": held.held_out.protocol,
        "metric": metric,
        "k": k,
        "listed": {name: list(axis.values) for name, axis in given.items()},
        "searched": [*dict.fromkeys(axis.parameter for axis in axes), "repeats"],
        "until": str(max(ends).astype("datetime64[s]")) if ends else None,
    }
    tuned = with_tuning(model, best_params, tuning)
    try:
        tuned.fit(data, progress=part_of(progress, _SHARE_OF_SEARCH, 1, 1))
    except InsufficientMemory as error:
        found = f"The search chose {described(best_params)}, but could not fit all the data."
        raise InsufficientMemory(f"{found} {error.template}") from error
    choices = tuned.choices_ = tuned.choices_.then(*held.choices)
    judge = best or partial(whole_trial, clone(tuned), held, goal)
    outcome = table, best_params, metric, k, fitted_on, held.method, choices
    return TuningResult(tuned, *outcome, held, judge)


def _has_counts(data: Interactions) -> bool:
    """Whether a few values dwarf the others, as plays do and stars do not, and nothing says why."""
    values, reading = data.matrix.data, reading_of(data)
    is_chosen = "rating_column" in reading.options or data.rule != ValueRule()
    if is_chosen or "rating" not in reading.roles or data.seen.nnz > len(values):
        return False
    return bool(values.min() > 0 and values.max() > _OUTLYING_COUNT * np.median(values))


def _first_score(model: Recommender, held: Validation, goal: Goal) -> float:
    """Of a quick fit at the default penalties."""
    quick = {"row_neighbors": 100, "tol": 1e-2} if "tol" in declarations(model) else {}
    return whole_trial(clone(model).set_params(**quick), held, goal).metrics[goal.metric]


def _given_axes(model: Recommender, listed: dict[str, Any]) -> dict[str, Axis]:
    searched = {name: d for name, d in declarations(model).items() if d.search is not None}
    listed = {name: values for name, values in listed.items() if values is not None}
    if foreign := listed.keys() - searched.keys():
        raise InvalidConfig(
            f"{type(model).__name__} has no {argument(min(foreign))} to search. Leave it out, or "
            f"set it on the model. Values can be listed for {', '.join(searched)}."
        )
    return {name: Axis.given(name, values, searched[name]) for name, values in listed.items()}


def _is_search(model: Recommender, given: dict[str, Axis]) -> bool:
    """Whether there is a search, and not just the values that the user listed."""
    return any(each.is_penalty and name not in given for name, each in declarations(model).items())


def _axes(
    model: Recommender, given: dict[str, Axis], held: Validation, final: Interactions
) -> list[Axis]:
    """The penalties, then the others that shape the fit, and then those that need none."""
    declared = declarations(model)
    is_search = _is_search(model, given)
    axes, fixed = dict(given), _unsuited(model, held.fitting, final) | chosen_by_user(model).keys()
    for name, each in declared.items():
        is_free = each.is_penalty or name not in fixed
        if is_search and each.search is not None and is_free and each.needs in (None, *held.offers):
            axes[name] = given.get(name) or Axis.derived(name, held.fitting, each)
    windows = axes["order_window"].values if "order_window" in axes else []
    if not any([*windows, getattr(model, "order_window", None)]) and "reverse_weight" not in given:
        axes.pop("reverse_weight", None)

    def place(name: str) -> tuple[bool, ...]:
        each = declared[name]
        return not each.is_penalty, each.stage in _WITH_NO_SOLVE, each.needs is not Need.TIMES

    of_kinds = [
        axis
        for name, each in declared.items()
        if is_search
        and each.needs is Need.KINDS
        and each.needs in held.offers
        and name not in fixed
        for axis in axes_of_kinds(held.fitting, name)
        # What the target adds to its own item matters only if that may be listed.
        if held.allow_seen or axis.name != f"own_weights[{held.fitting.rule.target_event}]"
    ]
    return [axes[name] for name in sorted(filter(axes.get, declared), key=place)] + of_kinds


def _unsuited(model: Recommender, data: Interactions, final: Interactions) -> set[str]:
    """The parameters that this data or the model's other settings rule out."""
    is_signed = any(each.matrix.data.min(initial=0) < 0 for each in (data, final))
    unsuited = {"order_window", "row_neighbors"} if is_signed else set()
    if getattr(model, "max_neighbors", None):
        unsuited.add("row_neighbors")
    if not has_short_histories(data):  # A long one reaches enough items in one hop.
        unsuited.add("two_hops")
    return unsuited


def _search(
    model: Recommender, held: Validation, axes: list[Axis], goal: Goal, progress: Progress
) -> tuple[pd.DataFrame, dict[str, Any], Evaluation | None]:
    """The trials, the best one's parameters and, unless it was sampled, its results."""

    def report(n_done: int) -> None:
        if progress is not None:
            progress(n_done / max(expected_trials(axes), n_done + 1))

    n_fitted = sum(declarations(model)[axis.parameter].stage not in _WITH_NO_SOLVE for axis in axes)
    trials = Trials(model, held, axes, n_fitted, goal, report)
    if all(axis.exhaustive for axis in axes):
        for point in grid(axes):
            trials.run(point)
        best = max(trials.scores, key=trials.scores.__getitem__)
    else:
        best = Stages(trials, axes, declarations(model)).best()
    _warn_of_doubts(trials, axes, best)
    chosen = trials.parameters(best)
    if chosen.get("order_window", ...) is None:
        chosen.pop("reverse_weight", None)
    best_params = {
        name: value
        for name, value in chosen.items()
        if value is not None or getattr(model, name) is not None
    }
    return (
        pd.DataFrame(trials.rows),
        best_params,
        None if trials.is_sampled else trials.results[best],
    )


def _warn_of_doubts(trials: Trials, axes: list[Axis], best: Point) -> None:
    """Say why better parameters may exist than the best that were found."""
    if trials.scores[best] == 0:
        warn(
            "No trial learned to predict any held-out item, so the parameters are arbitrary. "
            "Tune on more data, or with a larger k."
        )
        return
    for axis, at in zip(axes, best, strict=True):
        if edge := axis.edge(at):
            warn(
                f"The best {argument(axis.name)}, {axis.values[at]:g}, is on the edge of the "
                f"range: it is the {edge} tried. A better one may lie beyond, so list more values "
                f"in {argument(axis.name)}."
            )
    if trials.failures:
        warn(f"Skipped {len(trials.failures)} of the trials, the first at {trials.failures[0]}")
