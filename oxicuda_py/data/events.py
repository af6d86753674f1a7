"""The rows of a file as they were read, and the values of X that a rule makes of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidData
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.sparse.keys import changes, entries_of
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows

Mask = NDArray[np.bool_]
Times = NDArray[np.datetime64]
_DETAILS = ("ratings", "times", "lines", "baskets", "kinds")


@dataclass(eq=False)  # It never changes, but a frozen one is slower for a request to make.
class Events:
    """CSR arrays in which a pair may repeat, ordered by user, item, time and then line.

    `ratings` is None where the source had none, and then every event counts 1. A rating is NaN
    where it was empty and not needed.
    """

    indptr: Indices
    items: Indices
    n_items: int
    ratings: Floats | None = None
    times: Times | None = None
    lines: Indices | None = None  # where there are no times, each event's place in its source
    # Where the log names its orders, a number for each event's that rises as they follow each
    # other. With times it is in microseconds, so that it can be compared between logs.
    baskets: Offsets | None = None
    kinds: NDArray[np.int16] | None = None  # each event's place in `kind_names`
    kind_names: tuple[str, ...] = ()

    @classmethod
    def of_matrix(cls, matrix: Any) -> "Events":
        return cls(matrix.indptr, matrix.indices, matrix.shape[1], matrix.data)

    @classmethod
    def collect(
        cls,
        users: Indices,
        items: Indices,
        shape: tuple[int, int],
        ratings: Floats | None = None,
        times: Times | None = None,
        baskets: Offsets | None = None,
        kinds: NDArray[np.int16] | None = None,
        kind_names: tuple[str, ...] = (),
    ) -> "Events":
        """Order events that come in any order. The positions must lie within `shape`."""
        indptr, sorted_items, order = _sort_by_pair(users, items, shape)
        if (moments := times if baskets is None else baskets) is not None:
            _sort_repeats_by_time(order, cls(indptr, sorted_items, shape[1]).opens_pair, moments)
        given = {"ratings": ratings, "times": times, "baskets": baskets, "kinds": kinds}
        details: Any = {name: _take(values, order) for name, values in given.items()}
        lines = order if times is None else None
        return cls(indptr, sorted_items, shape[1], lines=lines, kind_names=kind_names, **details)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_items

    @property
    def users(self) -> Indices:
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.indptr))

    @cached_property
    def opens_pair(self) -> Mask:
        """Whether each event is the first of its (user, item) pair."""
        opens = np.ones(len(self) + 1, bool)
        np.not_equal(self.items[1:], self.items[:-1], out=opens[1:-1])
        opens[self.indptr] = True
        return opens[:-1]

    @property
    def order(self) -> Offsets | None:
        """Numbers that rise from step to step: by order, time or line. A matrix has none."""
        if self.baskets is not None:
            return self.baskets
        order = self.lines if self.times is None else self.times.view(np.int64)
        return None if order is None else np.asarray(order, np.int64)

    def select(self, keep: Mask) -> "Events":
        if keep.all():
            return self
        kept = np.flatnonzero(keep)  # NumPy takes by position several times faster than by mask
        return self.taken(np.searchsorted(kept, self.indptr).astype(np.int32), kept)

    def taken(self, indptr: Indices, which: NDArray[Any]) -> "Events":
        details: Any = {name: _take(getattr(self, name), which) for name in _DETAILS}
        return Events(
            indptr, self.items[which], self.n_items, kind_names=self.kind_names, **details
        )

    def is_target(self, rule: ValueRule) -> Mask:
        """Whether each event is of the kind that is predicted. Without kinds, all are."""
        if self.kinds is None or rule.target_event is None:
            return np.ones(len(self), bool)
        return np.array([name == rule.target_event for name in self.kind_names])[self.kinds]

    def targets(self, rule: ValueRule) -> "Events":
        return self if self.kinds is None else self.select(self.is_target(rule))

    def by_event(self, by_pair: NDArray[Any]) -> NDArray[Any]:
        """For each event, its pair's element of an array that has one for each pair."""
        return by_pair[np.cumsum(self.opens_pair) - 1]

    def take_users(self, rows: NDArray[np.integer]) -> "Events":
        """These users' events, and none for the row −1."""
        indptr, order = entries_of(self.indptr, rows)
        return self.taken(indptr.astype(np.int32), order)

    def with_items(self, positions: NDArray[np.integer], n_items: int) -> "Events":
        """Give each event a new item, one to one, and drop those whose item becomes −1."""
        moved = replace(self, items=positions.astype(np.int32), n_items=n_items)
        kept = moved.select(positions >= 0)
        descents = np.flatnonzero(kept.items[1:] < kept.items[:-1]) + 1
        if (kept.indptr[np.searchsorted(kept.indptr, descents)] == descents).all():
            return kept
        order = np.argsort(kept.users.astype(np.int64) * n_items + kept.items, kind="stable")
        return kept.taken(kept.indptr, order)

    def merged(self, duplicates: str, opens: Mask | None = None) -> "Events":
        """One event for each pair, or for each part of a pair whose first event `opens` marks.

        Its time is that of the last event that shaped its rating.
        """
        opens = self.opens_pair if opens is None else opens
        if self.ratings is None and duplicates == "sum":
            return replace(self, ratings=np.ones(len(self), np.float32)).merged(duplicates, opens)
        if opens.all():
            return self
        if duplicates == "first":
            return self.select(opens)
        latest = self.select(np.append(opens[1:], True))
        if duplicates == "last" or self.ratings is None:
            return latest
        return replace(latest, ratings=_combine(self.ratings, np.flatnonzero(opens), duplicates))

    def counts(self, rule: ValueRule) -> Mask:
        """Which of these merged events get a value other than zero."""
        if self.ratings is None:
            return np.ones(len(self), bool)
        zero_counts = rule.binary and rule.event_values is None
        counted = np.ones(len(self), bool) if zero_counts else self.ratings != 0
        if rule.threshold is not None:
            with np.errstate(over="ignore"):  # in float32, so that a rating of 0.7 reaches 0.7
                counted &= self.ratings >= np.float32(rule.threshold)
        return counted

    def read_by(self, rule: ValueRule) -> "Events":
        """With the ratings only if the rule takes them."""
        if self.ratings is None:
            return self
        if rule.ignore_ratings:
            return replace(self, ratings=None)
        if rule.needs_ratings and np.isnan(self.ratings.min(initial=0)):
            raise InvalidData(
                "Some ratings are empty. That did not matter while the data was read as binary, "
                "but their values are needed now. Fill them in, or remove those rows."
            )
        return self

    def under(self, rule: ValueRule) -> "Events":
        """The entries of X."""
        pairs = self.read_by(rule).merged(rule.duplicates)
        kept = pairs.select(pairs.counts(rule))
        ratings = None if rule.binary else kept.ratings
        return Events(kept.indptr, kept.items, self.n_items, ratings, kept.times)

    def by_step(self, rule: ValueRule) -> "Events":
        """The entries of X taken apart: an event, with its value, for each step that has the pair.

        A step is all of a user's events at one time. The events must have an order.
        """
        events = self.read_by(rule)
        if events.ratings is None and rule.duplicates != "sum":  # Every event then counts 1.
            return events.merged(rule.duplicates, events.opens_pair | changes(events.order))
        if events.opens_pair.all():
            steps = events.merged(rule.duplicates)
        else:
            events = events.select(events.by_event(events.merged(rule.duplicates).counts(rule)))
            order: Any = events.order
            steps = events.merged(rule.duplicates, events.opens_pair | changes(order))
            # A threshold on sums says nothing of one step.
            rule = replace(rule, threshold=None) if rule.duplicates == "sum" else rule
        steps = steps.select(steps.counts(rule))
        return replace(steps, ratings=None) if rule.binary else steps

    def in_sequence(self) -> tuple[Offsets, Offsets]:
        """The events' places when sorted by user and order, and then the number of each one's step.

        The steps are counted on from one user to the next.
        """
        order: Any = self.order
        users = self.users
        places = np.lexsort((order, users))
        return places, np.cumsum(changes(order[places]) | changes(users)) - 1

    def in_one_order(self, later: "Events") -> tuple["Events", "Events"]:
        """Both, with orders that can be compared. Unless both have times, these come first."""
        has_baskets = self.baskets is not None or later.baskets is not None

        def timed(events: Events, unit: Any) -> Events:
            times, baskets = np.asarray(events.times).astype(unit, copy=False), events.baskets
            if has_baskets and baskets is None:
                baskets = times.astype("datetime64[us]").view(np.int64)
            return replace(events, times=times, baskets=baskets)

        def ranked(events: Events, first: int) -> Events:
            order = np.asarray(events.order)
            lines = first + np.sort(order).searchsorted(order)
            baskets = lines if has_baskets else None
            return replace(events, times=None, lines=lines.astype(np.int32), baskets=baskets)

        if self.times is None or later.times is None:
            return ranked(self, 0), ranked(later, len(self))
        unit = np.promote_types(self.times.dtype, later.times.dtype)
        return timed(self, unit), timed(later, unit)

    def followed_by(self, later: "Events", rule: ValueRule) -> "Events":
        """Both sets of events, which have one shape, `in_one_order`."""
        parts = self.in_one_order(later)
        if names := self.kind_names + later.kind_names:
            names = tuple(dict.fromkeys((*names, rule.target_event or "")))
            parts = parts[0].with_kinds(names, rule), parts[1].with_kinds(names, rule)

        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            if arrays[0] is arrays[1] is None:
                return None
            ones = (np.ones(len(part), np.float32) for part in parts)
            return np.concatenate(
                [b if a is None else a for a, b in zip(arrays, ones, strict=True)]
            )

        details = {name: joined(name) for name in ("users", "items", *_DETAILS) if name != "lines"}
        events = Events.collect(shape=self.shape, kind_names=names, **details)
        return (
            events if events.lines is None else replace(events, lines=joined("lines")[events.lines])
        )

    def with_kinds(self, names: tuple[str, ...], rule: ValueRule) -> "Events":
        """Numbered by these names, and −1 for any other. An event of no kind is of the target."""
        places = {name: place for place, name in enumerate(names)}
        own = self.kind_names or (rule.target_event or "",)
        codes = np.array([places.get(name, -1) for name in own], np.int16)
        kinds = codes.repeat(len(self)) if self.kinds is None else codes[self.kinds]
        return replace(self, kinds=kinds, kind_names=names)

    def to_rows(self) -> Rows:
        """These merged events as sparse rows."""
        values = np.ones(len(self), np.float32) if self.ratings is None else self.ratings
        # Numba would compile everything again for a read-only array.
        arrays: Any = (part if part.flags.carray else part.copy() for part in (self.items, values))
        return Rows(self.indptr.astype(np.int64), *arrays)

    def pattern(self) -> Rows:
        """A 1 for every pair, whatever its rating."""
        return Events(self.indptr, self.items, self.n_items).select(self.opens_pair).to_rows()


def _take(values: NDArray[Any] | None, which: NDArray[Any]) -> NDArray[Any] | None:
    return None if values is None else values[which]


def _sort_by_pair(
    users: Indices, items: Indices, shape: tuple[int, int]
) -> tuple[Indices, Indices, Indices]:
    """The indptr, items and line numbers in CSR order, in linear time.

    A sparse transpose is a stable counting sort: one orders by item, and the next by user.
    """
    import scipy.sparse as sp

    n_users, n_items = shape
    one_per_line = np.arange(len(users) + 1, dtype=np.int32)
    by_item = sp.csr_array((users, items, one_per_line), shape=(len(users), n_items)).tocsc()
    lines, their_users = by_item.indices, by_item.data
    by_user = sp.csr_array((lines, their_users, by_item.indptr), shape=(n_items, n_users)).tocsc()
    indptr, indices = (np.require(part, np.int32) for part in (by_user.indptr, by_user.indices))
    return indptr, indices, by_user.data


def _sort_repeats_by_time(order: Indices, opens_pair: Mask, times: NDArray[Any]) -> None:
    repeats = np.flatnonzero(~(opens_pair & np.append(opens_pair[1:], True)[: len(order)]))
    lines = order[repeats]
    order[repeats] = lines[np.lexsort((times[lines], np.cumsum(opens_pair[repeats])))]


def _combine(ratings: Floats, starts: NDArray[np.intp], duplicates: str) -> Floats:
    if duplicates == "max":
        return np.maximum.reduceat(ratings, starts)
    totals = np.add.reduceat(ratings, starts, dtype=np.float64)
    if duplicates == "mean":
        totals /= np.diff(starts, append=len(ratings))
    if np.abs(totals).max() > np.finfo(np.float32).max:
        raise InvalidData("The ratings of a repeated pair add up past float32. Scale them down.")
    return totals.astype(np.float32)
