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
# A date is stray if at most this share of the events follow a gap of so many half-lives.
_STRAY_SHARE, _STRAY_HALF_LIVES = 0.01, 5


class Trend(NamedTuple):
    half_life: float  # in days
    as_of: np.datetime64  # the time of the latest event
    recent: Doubles  # per item, Σ 2^(−age / half-life)
    total: Offsets
    latest: Offsets | None = None  # per item, the events at `as_of`; older files lack it

    @classmethod
    def of(cls, items: Indices, times: Times, n_items: int, half_life: float) -> "Trend":
        as_of = times.max()
        recent: Any = np.bincount(items, np.exp2((times - as_of) / _DAY / half_life), n_items)
        total, latest = (
            np.bincount(each, None, n_items) for each in (items, items[times == as_of])
        )
        return cls(half_life, as_of, recent, total, latest)

    @classmethod
    def of_log(cls, events: Events, rule: ValueRule, half_life: float) -> "Trend":
        items, times = timed_events(events, rule)
        if not len(items):
            raise InvalidData(
                f"{argument('half_life')} needs events with a positive value, and the data has "
                "none."
            )
        return cls.of(items, times, events.n_items, half_life)

    def plus(self, other: "Trend") -> "Trend":
        earlier, later = sorted((self, other), key=lambda trend: trend.as_of)
        fading = np.exp2((earlier.as_of - later.as_of) / _DAY / self.half_life)
        latest: Any = later.latest
        if earlier.as_of == later.as_of and latest is not None:
            latest = None if earlier.latest is None else latest + earlier.latest
        recent, total = fading * earlier.recent + later.recent, earlier.total + later.total
        return later._replace(recent=recent, total=total, latest=latest)

    @property
    def shares(self) -> Doubles:
        return self.recent / self.recent.sum()

    @property
    def lift(self) -> Doubles:
        smoothing = SMOOTHING_EVENTS / self.recent.sum()
        return (self.shares + smoothing) / (self.total / self.total.sum() + smoothing)


class StrayDates(NamedTuple):
    """A few events long after all the others."""

    n_events: int
    before: np.datetime64  # the last of the others
    after: np.datetime64

    @classmethod
    def among(cls, times: Times, least_gap: float, n_events: int) -> "StrayDates | None":
        """`times` include the latest of `n_events`, and the gap is in days."""
        n_last = min(int(_STRAY_SHARE * n_events) + 1, len(times))
        last = np.sort(np.partition(times.view(np.int64), -n_last)[-n_last:]).view(times.dtype)
        gaps, span = np.diff(last) / _DAY, (last[0] - times.min()) / _DAY
        # A pause that is short beside the log, such as a holiday, is no sign of a mistake.
        if not len(gaps) or gaps.max() <= max(least_gap, span / 10):
            return None
        before, after = last[gaps.argmax() :][:2].astype("datetime64[s]")
        return cls(int(len(gaps) - gaps.argmax()), before, after)


def warn_of_stray_dates(times: Times, half_life: float, n_events: int) -> None:
    if stray := StrayDates.among(times, _STRAY_HALF_LIVES * half_life, n_events):
        warn(
            f"Only {stray.n_events:,} of {n_events:,} events are later than {stray.before}, from "
            f"{stray.after} on, and they alone decide what is trending. If those dates are "
            "mistakes, remove their rows, and fit again or update with "
            f"{argument('rows', 'whole')}."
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
