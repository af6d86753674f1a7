"""The simple rules that a model must beat, each tuned on the last fifth of the training data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of, with_events
from oxicuda_py.errors import InvalidData, RecsysError
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.leaks import is_later
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.queries import TOGETHER
from oxicuda_py.evaluation.results import Evaluation
from oxicuda_py.evaluation.splits import has_own_order, has_times, split_parts
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.io.convert import as_histories
from oxicuda_py.parameters import MAX_FADE
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.kinds import Kinds
from oxicuda_py.serving.popularity import item_popularity
from oxicuda_py.serving.trend import Trend, current_popularity, timed_events
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.order import Sequences, lag_weights

BASELINES = ("popular", "recent", "again", "next", "converting")
FADES, WINDOWS = (0.5, 0, 0.25, 0.75, 1, 1.5, 2), (1, 3, 10)

# The shortest half-life still holds this many events.
_FEWEST_RECENT_EVENTS = 100
_QUERIES_FOR_TUNING = 20_000
# The best-seller gains this much, which orders equal counts and is far less than one event.
_TIE_BREAK = 1e-3


class Baselines:
    """The rules, as they are learned from `data` for lists over `catalogue`."""

    def __init__(
        self, data: Interactions, catalogue: IdIndex, k: int, allow_seen: bool, protocol: str
    ) -> None:
        events = as_histories(data, catalogue, data.rule).events
        self._data = with_events(data, events, item_ids=catalogue.ids)
        self._catalogue, self._k = catalogue, k
        self._allow_seen, self._protocol = allow_seen, protocol

    def judged(self, held_out: HeldOut, test: Any, k: int | list[int]) -> dict[str, Evaluation]:
        """Those that apply to this test."""
        has_order = self._data.times is not None or has_own_order(self._data)
        applies = {
            "popular": True,
            # After any other split, the training data holds part of the test data's own time.
            "recent": is_later(test, self._data),
            "again": self._allow_seen and held_out.is_repeat.any(),
            "converting": self._data.rule.target_event is not None,
            "next": (has_order and held_out.follows) or self._protocol == TOGETHER,
        }
        return {
            name: measure(self.lists(name, held_out), held_out, k, None, True, self._allow_seen)
            for name in BASELINES
            if applies[name]
        }

    def lists(self, name: str, held_out: HeldOut) -> Iterator[Indices]:
        if name == "recent" and self._data.times is None:
            raise InvalidData(
                "The baseline 'recent' needs times, and the data has none. Use 'popular'."
            )
        if name == "next" and events_of(self._data).order is None and self._protocol != TOGETHER:
            raise InvalidData(
                "The baseline 'next' needs the order of events, and a matrix has none."
            )
        if name in ("popular", "recent"):
            half_life = self._half_life if name == "recent" else None
            return self._popular(self._data, held_out, half_life)
        if name == "next":
            return self._next(self._data, held_out, self._best(self._next, WINDOWS))
        if name == "converting" and self._data.rule.target_event is None:
            raise InvalidData("The baseline 'converting' needs kinds of event, with a target.")
        has_order = events_of(self._data).order is not None and held_out.follows
        has_order &= self._data.rule.target_event is None or has_times(self._data)
        rule = self._again if name == "again" else self._converting
        return rule(self._data, held_out, self._best(rule, FADES) if has_order else None)

    def _popular(self, data: Interactions, held_out: HeldOut, half_life: Any) -> Iterator[Indices]:
        return self._served(held_out, _popularity(data, half_life), Rows.empty(data.shape[1]))

    def _again(self, data: Interactions, held_out: HeldOut, fade: Any) -> Iterator[Indices]:
        """The user's own faded counts."""
        return self._ranked(data, held_out, Rows.empty(data.shape[1]), fade=fade, repeat_weight=1)

    def _converting(self, data: Interactions, held_out: HeldOut, fade: Any) -> Iterator[Indices]:
        """The user's own events, each by its item's rate of conversion."""
        kinds = Kinds.of_log(events_of(data), data.rule)
        return self._ranked(data, held_out, Rows.empty(data.shape[1]), kinds=kinds, fade=fade)

    def _next(self, data: Interactions, held_out: HeldOut, window: int) -> Iterator[Indices]:
        """What most often followed the items of the last step or, in a basket, came with them."""
        kernel, events = lag_weights(window, 0)[::-1].copy(), events_of(data)
        kernel[window] = 0
        if self._protocol == TOGETHER:
            kernel = np.ones(1)
            if events.times is events.baskets is None:
                events = replace(events, lines=np.zeros_like(events.items))
        counts = Sequences(events, data.rule).pairs(
            kernel, np.ones(data.shape[0]), default_thread_count(), with_diagonal=True
        )
        return self._ranked(data, held_out, counts, fade=MAX_FADE)

    def _ranked(
        self, data: Interactions, held_out: HeldOut, weights: Rows, **scoring: Any
    ) -> Iterator[Indices]:
        """Best-sellers break the ties, and fill the lists."""
        order = np.argsort(-_popularity(data, self._half_life), kind="stable")
        popularity = 1 / (np.argsort(order) + 10)
        blend = _TIE_BREAK * popularity.sum() / popularity.max()
        return self._served(held_out, popularity, weights, popularity_blend=blend, **scoring)

    def _served(
        self,
        held_out: HeldOut,
        popularity: Any,
        weights: Rows,
        kinds: Kinds | None = None,
        **scoring: Any,
    ) -> Iterator[Indices]:
        """A rule is ranked as any model is."""
        parts = self._data.rule, self._catalogue, popularity, Weights(weights)
        model = ItemModel(Contents("", scoring, *parts, {})._replace(kinds=kinds))
        return held_out.lists_of(model, self._k, self._allow_seen)

    @cached_property
    def _half_life(self) -> float | None:
        if self._data.times is None:
            return None
        values, likeliest = half_lives(self._data)
        return self._best(self._popular, values[::-1]) if self._validation else values[likeliest]

    @cached_property
    def _validation(self) -> tuple[Interactions, HeldOut] | None:
        data = self._data
        try:
            method = "time" if has_times(data) else "order"
            _, past, future, *_ = split_parts(data, method, keep_repeats=self._allow_seen)
            held_out = HeldOut.of(self._catalogue, data.rule, past, future, self._protocol)
        except RecsysError:  # There is too little to hold any out.
            return None
        return past, held_out.at_most(_QUERIES_FOR_TUNING)

    def _best(self, rule: Callable[..., Iterator[Indices]], values: Sequence[Any]) -> Any:
        """The value that predicts the last fifth best, as `tune` would choose a model's."""
        if self._validation is None:
            return values[0]
        past, held_out = self._validation
        scores = [
            measure(rule(past, held_out, v), held_out, self._k).metrics["ndcg"] for v in values
        ]
        return values[int(np.argmax(scores))]


def _popularity(data: Interactions, half_life: float | None) -> NDArray[np.number]:
    targets = events_of(data).targets(data.rule)
    trend = None if half_life is None else Trend.of_log(targets, data.rule, half_life)
    data = data if targets is events_of(data) else with_events(data, targets)
    return current_popularity(item_popularity(data.matrix), trend)


def half_lives(data: Interactions) -> tuple[list[float | None], int]:
    """From the last few events' age to the log's, then None; and the place of the likeliest."""
    _, times = timed_events(events_of(data), data.rule)
    ages = np.sort((times.max() - times) / np.timedelta64(1, "D")) if len(times) else np.zeros(1)
    if ages[-1] == 0:
        return [None], 0
    shortest = max(ages[min(_FEWEST_RECENT_EVENTS, len(ages) - 1)], ages[ages > 0][0] / 2, 1e-5)
    values = round_numbers((1, 2, 5), min(shortest, ages[-1] / 10), ages[-1])
    return [*values, None], nearest(values, max(ages[len(ages) // 10], shortest))


def nearest(values: Sequence[float], wanted: float) -> int:
    return int(np.abs(np.log(np.array(values) / wanted)).argmin())


def round_numbers(digits: Sequence[float], low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in digits)
    return [number for number in numbers if low <= number <= high]
