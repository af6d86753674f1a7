"""What a model keeps of its log's kinds of event: how often each leads to the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.sparse.rows import Floats, Offsets

# An item's rate is smoothed by this many users at its kind's overall rate.
_SMOOTHING_USERS = 20
# By default an event adds this times its item's rate of conversion to that item's score.
_OWN_WEIGHT_PER_RATE = 10


class Kinds(NamedTuple):
    names: tuple[str, ...]  # the most frequent first
    n_events: Offsets
    conversions: Floats  # the share of a kind's pairs that have the target too; of it, twice
    rates: Floats  # kinds × items: that share for each item, over the share for all

    @classmethod
    def of_log(cls, events: Events, rule: ValueRule) -> "Kinds | None":
        if events.kinds is None or rule.target_event is None:
            return None
        counts = np.bincount(events.kinds)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        names = tuple(events.kind_names[kind] for kind in order)
        history = Histories(events.with_kinds(names, rule), rule, None, np.empty(0))
        # A fade of 0 counts the steps, so that a basket's second line is no second purchase.
        pairs = history.by_kind(0)
        is_target, numbers = pairs.is_target(rule), np.cumsum(pairs.opens_pair) - 1
        n_targets = np.bincount(numbers, is_target * np.asarray(pairs.ratings))
        cells = np.asarray(pairs.kinds, np.int64) * events.n_items + pairs.items
        n_users, n_converted = (
            np.bincount(cells, weights, len(names) * events.n_items).reshape(len(names), -1)
            for weights in (None, n_targets[numbers] > is_target)
        )
        overall = n_converted.sum(axis=1, keepdims=True) / n_users.sum(axis=1, keepdims=True)
        expected = np.divide(n_converted, overall, out=1.0 * n_users, where=overall > 0)
        rates = (expected + _SMOOTHING_USERS) / (n_users + _SMOOTHING_USERS)
        return cls(
            names, counts[order], overall.ravel().astype(np.float32), rates.astype(np.float32)
        )

    def default_own_weights(self, rule: ValueRule) -> Floats:
        counts = [(rule.event_values or {}).get(name, 1) > 0 for name in self.names]
        return _OWN_WEIGHT_PER_RATE * self.conversions * counts

    def weights(self, name: str, given: dict[str, float] | None, defaults: Floats) -> Floats:
        """One for each kind."""
        chosen = [(given or {}).get(*each) for each in zip(self.names, defaults, strict=True)]
        if given and given.keys().isdisjoint(self.names):
            raise InvalidConfig(
                f"{argument(name)} names none of the kinds {', '.join(map(repr, self.names[:12]))}."
            )
        return np.array(chosen, np.float32)


def summed(events: Events, weights: Floats) -> Events:
    """For each pair, the sum over its kinds of the rating times the weight."""
    return replace(events, ratings=np.asarray(events.ratings) * weights).merged("sum")
