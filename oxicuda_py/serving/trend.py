"""What a model keeps of its log's times: what is popular now, and what happened when."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events, Mask, Times
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets

# Both shares are smoothed by this many recent events, so that one event lifts no rare item far.
SMOOTHING_EVENTS = 2
_DAY = np.timedelta64(1, "D")
_NEVER = np.iinfo(np.int64).min
_MICROSECONDS_A_DAY = 86_400e6
# Stray times are at most this share of a log, and follow a gap that no holiday explains.
_STRAY_SHARE, LONGEST_HOLIDAY = 0.01, 30 * _DAY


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


@dataclass(frozen=True, eq=False)
class Activity:
    latest: Offsets  # per item, its last event, in microseconds since 1970
    days: Offsets  # those since 1970 that have events, ascending; older files have none
    day_events: Offsets
    n_stray: int = 0  # the events that were left out for their stray times

    @classmethod
    def of(cls, items: Indices, times: Times, n_items: int, n_stray: int) -> "Activity":
        none = np.empty(0, np.int64)
        return cls(np.full(n_items, _NEVER), none, none, n_stray).plus(items, times)

    @classmethod
    def of_log(cls, events: Events, rule: ValueRule) -> "Activity":
        items, times = timed_events(events, rule, with_stray=True)
        kept = ~is_stray(times)
        return cls.of(items[kept], times[kept], events.n_items, int(np.count_nonzero(~kept)))

    def plus(self, items: Indices, times: Times) -> "Activity":
        latest = self.latest.copy()
        np.maximum.at(latest, items, times.astype("datetime64[us]", copy=False).view(np.int64))
        new_days, counts = np.unique(day_numbers(times), return_counts=True)
        days, places = np.unique(np.append(self.days, new_days), return_inverse=True)
        day_events = np.bincount(places, np.append(self.day_events, counts)).astype(np.int64)
        return Activity(latest, days, day_events, self.n_stray)

    @cached_property
    def as_of(self) -> np.datetime64:
        return np.datetime64(int(self.latest.max()), "us")

    def events_on(self, days: Offsets) -> Offsets:
        places = self.days.searchsorted(days)
        return np.append(self.day_events, 0)[places] * (
            np.append(self.days, _NEVER)[places] == days
        )

    def within(self, days: float) -> Mask:
        """Whether each item had an event at most this long before the latest of all."""
        start = int(self.as_of.view(np.int64)) - round(min(days * _MICROSECONDS_A_DAY, 2.0**64))
        return self.latest >= max(start, _NEVER + 1)


def day_numbers(times: Times) -> Offsets:
    return times.astype("datetime64[D]").view(np.int64)


def is_stray(times: Times) -> Mask:
    """Marks a few times that lie long after all the others, as a mistyped year does."""
    ticks, n_most = times.view(np.int64), int(_STRAY_SHARE * len(times))
    if not n_most:
        return np.zeros(len(times), bool)
    # Most logs are busy up to their end, which a sample and one comparison can show.
    sample = np.sort(times[:: 1 + len(times) // 1000])
    middle = sample[3 * len(sample) // 4] - sample[len(sample) // 4]
    if np.count_nonzero(times >= times.max() - max(min(LONGEST_HOLIDAY, middle), _DAY)) > n_most:
        return np.zeros(len(times), bool)
    ticks = np.partition(ticks, [n_most, len(ticks) - n_most - 1])
    last = np.sort(ticks[-n_most - 1 :]).view(times.dtype)
    span = last[0] - ticks.view(times.dtype)[n_most]
    is_long = np.diff(last) > max(min(LONGEST_HOLIDAY, span), span / 10, _DAY)
    return times > last[is_long.argmax() if is_long.any() else -1]


def current_popularity(popularity: Offsets, trend: Trend | None) -> NDArray[Any]:
    if trend is None:
        return popularity
    # The fraction of an event orders the items that have faded to nothing.
    return trend.recent + 1e-9 * popularity / max(popularity.max(), 1)


def timed_events(
    events: Events, rule: ValueRule, with_stray: bool = False
) -> tuple[Indices, Times]:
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
    if not with_stray:
        counted[counted] = ~is_stray(events.times[counted])
    return events.items[counted], events.times[counted]
