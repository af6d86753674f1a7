"""When each item last had an event."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events, Times
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.serving.trend import timed_events
from oxicuda_py.sparse.rows import Indices, Offsets

NEVER = np.iinfo(np.int64).min
_MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class Activity:
    latest: Offsets  # per item, in microseconds since 1970

    @classmethod
    def of(cls, items: Indices, times: Times, n_items: int) -> "Activity":
        return cls(np.full(n_items, NEVER)).plus(items, times)

    @classmethod
    def of_log(cls, events: Events, rule: ValueRule) -> "Activity | None":
        return None if events.times is None else cls.of(*timed_events(events, rule), events.n_items)

    def plus(self, items: Indices, times: Times) -> "Activity":
        latest = self.latest.copy()
        np.maximum.at(latest, items, times.astype("datetime64[us]", copy=False).view(np.int64))
        return Activity(latest)

    @cached_property
    def as_of(self) -> np.datetime64:
        return np.datetime64(int(self.latest.max()), "us")

    def within(self, days: float) -> NDArray[np.bool_]:
        """Whether each item had an event at most this long before the latest of all."""
        start = int(self.as_of.view(np.int64)) - round(min(days * _MICROSECONDS_A_DAY, 2.0**64))
        return self.latest >= max(start, NEVER + 1)
