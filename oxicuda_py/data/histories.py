"""Users' events over a model's items, and the one encoder from them to their values."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.checks import MAX_KINDS
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import UnknownId, argument, warn
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.sparse.keys import changes, distinct, kept_entries
from oxicuda_py.sparse.rows import Doubles, Offsets, Rows


@dataclass(eq=False)
class Histories:
    """The events keep their times and order, whichever way they came in."""

    events: Events
    rule: ValueRule
    user_ids: Ids | None  # A history given as a list of items has no user.
    unknown: Ids  # the distinct items that the model does not know, which were skipped
    single: bool = False  # One history was asked for, so its results have no axis for users.
    log_users: Ids | None = None  # all those of the log from which these were picked
    _last_faded: tuple[float, Rows] | None = field(default=None, init=False)  # A search asks again.

    def __len__(self) -> int:
        return self.events.shape[0]

    @cached_property
    def values(self) -> Rows:
        """What each item counts for in each history."""
        return self.events.under(self.rule).to_rows()

    def faded(self, fade: float) -> Rows:
        """The same, when an event n steps before its user's latest counts (1 + n)^−fade.

        An item's value is then the sum over its steps. The events must have an order.
        """
        if (last := self._last_faded) and last[0] == fade:
            return last[1]
        steps, ages = self._steps
        values = fading(ages, fade)
        if steps.ratings is not None:
            values *= steps.ratings
        terms = Events(steps.indptr, steps.items, steps.n_items, values.astype(np.float32))
        sums = terms.merged("sum", steps.opens_pair).to_rows()
        self._last_faded = last = fade, kept_entries(sums, sums.values != 0)
        return last[1]

    @cached_property
    def _steps(self) -> tuple[Events, Offsets]:
        """An event for each item of each step, and how many steps of its user follow it."""
        return (steps := self.events.by_step(self.rule)), _ages(steps)

    def by_kind(self, fade: float | None) -> Events:
        """An event for each item and kind. Its rating is 1 or, with a fade, its faded count."""
        events, opens = self._kinds_apart
        if fade is None:
            return replace(self._each_kind_once, ratings=np.ones(opens.sum(), np.float32))
        ages = self._ages_apart
        values = fading(ages, fade)
        values *= opens | changes(ages)  # A step counts once, however many lines it has.
        return replace(events, ratings=values.astype(np.float32)).merged("sum", opens)

    @cached_property
    def _kinds_apart(self) -> tuple[Events, Mask]:
        """The events, sorted by kind within each pair, and the first of each kind."""
        events = self.events
        if events.kinds is None:
            events = events.with_kinds((self.rule.target_event or "",), self.rule)
        keys = np.cumsum(events.opens_pair) * MAX_KINDS + np.asarray(events.kinds)
        order = keys.argsort(kind="stable")
        return events.taken(events.indptr, order), changes(keys[order])

    @cached_property
    def _each_kind_once(self) -> Events:
        return Events.select(*self._kinds_apart)

    @cached_property
    def _ages_apart(self) -> Offsets:
        return _ages(self._kinds_apart[0])

    @cached_property
    def seen(self) -> Rows:
        """Every item of each history, even one whose value is zero. Of kinds, only the target."""
        if self.events.kinds is not None and self.rule.target_event is not None:
            return self.events.targets(self.rule).pattern()
        if self.events.ratings is None and self.rule.duplicates != "sum":  # Every item counts 1.
            return self.values
        is_complete = len(self.values.indices) == np.count_nonzero(self.events.opens_pair)
        return self.values if is_complete else self.events.pattern()

    def take(self, rows: NDArray[np.integer]) -> "Histories":
        """These rows, without their users, and an empty history for each −1."""
        return replace(self, events=self.events.take_users(rows), user_ids=None, single=False)

    def check_spelling(self, catalogue: IdIndex) -> None:
        """One visitor may well have met only new items. A whole log has not."""
        if len(self.unknown) and not len(self.events):
            problem = (
                f"The model knows no item of the histories, such as {listed(self.unknown[:1])}. "
                f"Its own are spelled like {listed(catalogue.ids[:1])}."
            )
            if len(self) > 1 and len(self.unknown) > 1:
                raise UnknownId(f"{problem} Check the ids, and {argument('item_column')}.")
            warn(problem)


def fading(ages: Offsets, fade: float) -> Doubles:
    return (np.arange(1.0, ages.max(initial=0) + 2) ** -fade)[ages]


def _ages(events: Events) -> Offsets:
    if len(events.indptr) == 2:  # One user's steps need no sorting by user.
        moments = distinct(order := np.asarray(events.order))
        return len(moments) - 1 - moments.searchsorted(order)
    places, numbers = events.in_sequence()
    ages = np.empty(len(events), np.int64)
    ages[places] = numbers[events.indptr[1:].repeat(np.diff(events.indptr)) - 1] - numbers
    return ages
