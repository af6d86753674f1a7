"""What a model scores with: W, shifted and lifted, a diagonal for repeats, and the blend.

Many histories are scored with a rescaled copy of W. One history is scored in NumPy, from the few
rows of W that it needs. Both round every product and add in the same order, so their bits agree.
"""

import math
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.parameters import ScoringParameters
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.kinds import summed
from oxicuda_py.serving.trend import current_popularity
from oxicuda_py.serving.weights import FLOAT32_MAX, Weights, largest_magnitude
from oxicuda_py.sparse.keys import (
    among,
    appended,
    kept_entries,
    owners,
    pair_keys,
    row_range,
    rows_or_empty,
)
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Offsets, Rows, offsets_of

# Rounding may carry a float32 sum a little past its exact value.
_LARGEST_SCORE = FLOAT32_MAX / 2
_MOST_EVENTS = 2**31  # Their offsets are int32, so a history's counts add up to less.


class HistoryValues(NamedTuple):
    """What histories bring to a score, which adds up these parts in this order."""

    rows: Rows  # through the weights
    blend_factors: Floats | None = None  # for each history, what the blend is multiplied by
    own: Rows | None = None  # with kinds of event, what each item adds to its own score

    def take(self, users: Any) -> "HistoryValues":
        """A slice of them, or some by their positions."""

        def taken(rows: Rows) -> Rows:
            is_slice = isinstance(users, slice)
            return (
                row_range(rows, users.start, users.stop) if is_slice else rows_or_empty(rows, users)
            )

        factors = None if self.blend_factors is None else self.blend_factors[users]
        return HistoryValues(taken(self.rows), factors, self.own and taken(self.own))


class Scoring:
    """score = history @ weights + blend + own. With neutral parameters, `weights` is W itself."""

    def __init__(self, contents: Contents, parameters: ScoringParameters) -> None:
        counts, trend = contents.popularity, contents.trend
        if parameters.half_life is None:
            trend = None
        elif trend is None or trend.half_life != parameters.half_life:
            raise InvalidConfig(
                f"{argument('half_life')} was changed after the fit, and a model holds no events. "
                "Call update with the whole log, which needs no new fit."
            )
        self.parameters, self.fitted, self.n_items = parameters, contents.weights, len(counts)
        self.popularity = current_popularity(counts, trend)

        self._scales: tuple[Floats, Floats] | None = None  # of the rows, and of the columns
        if parameters.rarity_shift or trend is not None:
            shifts = np.maximum(counts, 1.0) ** parameters.rarity_shift
            by_column = (1 if trend is None else trend.lift) / shifts
            self._scales = shifts.astype(np.float32), by_column.astype(np.float32)
        self.blend: Floats | None = None
        if parameters.popularity_blend:
            shares = counts / max(counts.sum(), 1) if trend is None else trend.shares
            blend = parameters.popularity_blend / math.sqrt(contents.typical_history or 1)
            self.blend = (blend * shares).astype(np.float32)
        self._scales_blend, self.kinds = contents.typical_history is not None, contents.kinds
        # Values that were set by hand are those of X, so the kinds then need no other weights.
        self.weighs_kinds = self.kinds is not None and contents.rule.event_values is None
        if (kinds := self.kinds) is not None:
            ones, own = (
                np.ones(len(kinds.names), np.float32),
                kinds.default_own_weights(contents.rule),
            )
            self.kind_weights = kinds.weights("kind_weights", parameters.kind_weights, ones)
            self.own_weights = kinds.weights("own_weights", parameters.own_weights, own)
        elif parameters.kind_weights or parameters.own_weights:
            raise InvalidConfig(
                f"{argument('kind_weights')} and {argument('own_weights')} need a log with kinds "
                f"of event. Read it with {argument('target_event')}, or leave them out."
            )
        self.diagonal: Floats | None = None
        if parameters.repeat_weight:
            rates = np.ones(len(counts)) if contents.repeat_rates is None else contents.repeat_rates
            propensity = np.sqrt(rates * (1.0 if trend is None else trend.lift))
            self.diagonal = (parameters.repeat_weight * propensity).astype(np.float32)

    @cached_property
    def weights(self) -> Weights:
        weights = self.fitted if self._scales is None else self.fitted.scaled(*self._scales)
        return weights if self.diagonal is None else weights.plus_diagonal(self.diagonal)

    def as_fitted(self, weights: Weights) -> Weights:
        """The W from which these would be the `weights`."""
        if self.diagonal is not None:
            weights = weights.plus_diagonal(-self.diagonal)
        return (
            weights if self._scales is None else weights.scaled(*map(np.reciprocal, self._scales))
        )

    @cached_property
    def popular_first(self) -> Indices:
        """The items by falling popularity, and then by ascending index."""
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    @cached_property
    def _largest_weight(self) -> float:
        largest = self.fitted.largest * math.prod(float(s.max()) for s in self._scales or ())
        return largest + (0 if self.diagonal is None else float(self.diagonal.max()))

    def values_of(self, histories: Histories) -> HistoryValues:
        fade, own = self.parameters.fade, None
        if fade is not None and histories.events.order is None:
            raise InvalidData(
                f"The model has a {argument('fade')}, and a matrix or a vector has no order. Give "
                "a log, or items=[…] oldest first, or set fade=None."
            )
        if self.kinds is not None:
            events = self.by_kind(histories)
            rates = self.kinds.rates[events.kinds, events.items]
            own = summed(events, self.own_weights[events.kinds] * rates).to_rows()
        if self.weighs_kinds:
            rows, counted = (
                summed(events, self.kind_weights[events.kinds]).to_rows(),
                events.to_rows(),
            )
            rows = kept_entries(rows, rows.values != 0)
        else:
            rows = counted = histories.values if fade is None else histories.faded(fade)
        self.require_finite_scores(rows, histories.events.ratings is None and own is None)
        return HistoryValues(rows, self.blend_factors(counted), own)

    def blend_factors(self, histories: Rows) -> Floats | None:
        if self.blend is None:
            return None
        sizes = history_sizes(histories) if self._scales_blend else np.ones(histories.n_rows)
        return np.sqrt(sizes).astype(np.float32)

    def by_kind(self, histories: Histories) -> Events:
        """Their events of the model's kinds, as it numbers them."""
        assert self.kinds is not None
        events = histories.by_kind(self.parameters.fade).with_kinds(
            self.kinds.names, histories.rule
        )
        return events.select(np.asarray(events.kinds) >= 0)

    def require_finite_scores(self, histories: Rows, are_counts: bool) -> None:
        if are_counts and _MOST_EVENTS * self._largest_weight < _LARGEST_SCORE:
            return
        largest = largest_magnitude(histories.values)
        if largest * self.n_items * self._largest_weight < _LARGEST_SCORE:
            return
        totals = np.bincount(owners(histories.lengths), np.abs(histories.values), 1)
        if totals.max() * self.weights.largest >= _LARGEST_SCORE:
            raise InvalidData(
                f"History values as large as {largest:.3g}, times weights as large as "
                f"{self.weights.largest:.3g}, can overflow a float32 score. Scale the values down."
            )

    def scores(self, histories: HistoryValues) -> Floats:
        scores = self.weights.scores(histories.rows)
        if self.blend is not None and histories.blend_factors is not None:
            for row, factor in zip(scores, histories.blend_factors, strict=True):
                row += factor * self.blend
        if (own := histories.own) is not None:
            scores[owners(own.lengths), own.indices] += own.values
        return scores

    def scores_at(self, histories: HistoryValues, wanted: Rows) -> Floats:
        scores = self.weights.scores_at(histories.rows, wanted)
        if self.blend is not None and histories.blend_factors is not None:
            scores += histories.blend_factors.repeat(wanted.lengths) * self.blend[wanted.indices]
        if (own := histories.own) is not None:
            keys, own_keys = (pair_keys(rows, self.n_items) for rows in (wanted, own))
            is_own = among(keys, own_keys)
            scores[is_own] += own.values[own_keys.searchsorted(keys[is_own])]
        return scores

    def sparse_rows(self, items: Indices) -> tuple[Offsets, NDArray[np.integer], Floats]:
        """The lengths, indices and values of these rows of sparse `weights`, end to end.

        It needs no copy of all the rows. A row's entry of the diagonal comes last in it.
        """
        indptr, indices, values = self.fitted.stored
        starts, stops = indptr.take(items), indptr[1:].take(items)
        spans, lengths = map(slice, starts.tolist(), stops.tolist()), stops - starts
        pick = itemgetter(slice(0), slice(0), *spans)  # With two or more, it gives a tuple.
        indices, values = _joined(indices, pick).astype(np.intp), _joined(values, pick)
        if self._scales is not None:
            values = values * self._scales[0].take(items).repeat(lengths)
            values *= self._scales[1].take(indices)
        if self.diagonal is None:
            return lengths, indices, values
        rows = appended(Rows(offsets_of(lengths), indices, values), items, self.diagonal[items])
        return lengths + 1, rows.indices, rows.values

    def dense_row(self, item: int) -> Floats:
        row = self.fitted.stored[item]
        row = row.copy() if self._scales is None else row * self._scales[0][item] * self._scales[1]
        if self.diagonal is not None:
            row[item] += self.diagonal[item]
        return row


def history_sizes(rows: Rows) -> Doubles:
    """The sum of each history's values, and at least 1. The blend grows with its square root."""
    return np.maximum(np.bincount(owners(rows.lengths), np.abs(rows.values), rows.n_rows), 1.0)


def _joined(array: NDArray[Any], pick: Any) -> NDArray[Any]:
    """For many short spans, this takes half as long as np.concatenate."""
    return np.frombuffer(b"".join(pick(array.data)), array.dtype)
