"""What is popular now: each item's events, fading with their age."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events, Times
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidData, argument, warn
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets

# Both shares are smoothed by this many recent events, so that one event lifts no rare item far.
SMOOTHING_EVENTS = 2
_DAY = np.timedelta64(1, "D")
# Fewer recent events than this, of so many in all, tell of a stray date.
_TOO_FEW_RECENT, _MANY_EVENTS = 3, 1000


class Trend(NamedTuple):
    half_life: float  # in days
    as_of: np.datetime64  # the time of the latest event
    recent: Doubles  # per item, Σ 2^(−age / half-life)
    total: Offsets

    @classmethod
    def of(cls, items: Indices, times: Times, n_items: int, half_life: float) -> "Trend":
        as_of = times.max()
        recent: Any = np.bincount(items, np.exp2((times - as_of) / _DAY / half_life), n_items)
        return cls(half_life, as_of, recent, np.bincount(items, minlength=n_items))

    @classmethod
    def of_log(cls, events: Events, rule: ValueRule, half_life: float) -> "Trend":
        items, times = timed_events(events, rule)
        if not len(items):
            raise InvalidData(
                f"{argument('half_life')} needs events with a positive value, and the data has "
                "none."
            )
        return cls.of(items, times, events.n_items, half_life)

    def followed_by(self, later: "Trend") -> "Trend":
        fading = np.exp2((self.as_of - later.as_of) / _DAY / self.half_life)
        return later._replace(
            recent=fading * self.recent + later.recent, total=self.total + later.total
        )

    @property
    def shares(self) -> Doubles:
        return self.recent / self.recent.sum()

    @property
    def lift(self) -> Doubles:
        smoothing = SMOOTHING_EVENTS / self.recent.sum()
        return (self.shares + smoothing) / (self.total / self.total.sum() + smoothing)

    def warn_if_nothing_is_recent(self) -> None:
        if self.recent.sum() < _TOO_FEW_RECENT and self.total.sum() >= _MANY_EVENTS:
            warn(
                f"Almost no event lies within the half-life, {self.half_life:g} days, of the "
                f"latest, at {self.as_of.astype('datetime64[s]')}. If that date is a mistake, "
                "remove its row."
            )


def current_popularity(popularity: Offsets, trend: Trend | None) -> NDArray[Any]:
    if trend is None:
        return popularity
    # The fraction of an event orders the items that have faded to nothing.
    return trend.recent + 1e-9 * popularity / max(popularity.max(), 1)


def timed_events(events: Events, rule: ValueRule) -> tuple[Indices, Times]:
    """The item and the time of each event that speaks for its item. Repeats count again."""
    events = events.read_by(rule)
    if events.times is None:
        raise InvalidData(
            f"{argument('half_life')} needs times, and the data has none. Name them with "
            f"{argument('time_column')} when reading, or leave it out."
        )
    # A threshold on sums says nothing of one event.
    counted = events.counts(replace(rule, threshold=None) if rule.duplicates == "sum" else rule)
    if events.ratings is not None and not rule.binary:
        counted &= events.ratings > 0
    return events.items[counted], events.times[counted]


def updated(
    trend: Trend | None, popularity: Offsets, items: Indices, times: Times, half_life: float
) -> Trend:
    """Count a whole log afresh. From a part of one, add the events that are new."""
    n_earlier = len(items) if trend is None else np.count_nonzero(times <= trend.as_of)
    if len(items) and n_earlier >= (popularity if trend is None else trend.total).sum():
        return Trend.of(items, times, len(popularity), half_life)
    if trend is None or trend.half_life != half_life:
        raise InvalidData(
            f"For a new {argument('half_life')} the events must be counted afresh, and these are "
            "fewer than the model has seen. Give update the whole log."
        )
    is_new = times > trend.as_of
    if not is_new.any():
        warn(
            f"Nothing was updated: no event of a known item is later than "
            f"{trend.as_of.astype('datetime64[s]')}. To count late arrivals, give the whole log."
        )
        return trend
    return trend.followed_by(Trend.of(items[is_new], times[is_new], len(popularity), half_life))
