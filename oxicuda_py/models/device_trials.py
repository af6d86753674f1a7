"""Judging weights that are on a device. Only the metrics come back, with the host's bits."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.backends.algebra import Array
from oxicuda_py.backends.resident import Answers, DeviceBackend
from oxicuda_py.backends.row_algebra import RowAlgebra
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.metrics.lists import METRICS, best_possible, discounts, summed
from oxicuda_py.models.fitter import Exam
from oxicuda_py.models.scoring import bonus_of, scales_of, shares_of, shifts_of, with_last_item
from oxicuda_py.models.trend import current_popularity, trend_of
from oxicuda_py.parameters import ScoringParameters, Stage, checked, values_at
from oxicuda_py.sparse.rows import Offsets, Rows

_RESULTS_PER_BATCH = 1 << 22
_BYTES_PER_LISTED_USER = 96  # the metrics, and their sums
_BYTES_PER_ITEM = 96  # what is popular, the factors and the bonus


class _Questions(NamedTuple):
    """An exam on the device. Each history ends with the item whose row of W is the bonus."""

    exam: Exam
    histories: Rows
    hidden: Rows
    answers: Answers
    pool: Array | None
    discounts: Array


class _Popular(NamedTuple):
    half_life: float | None
    lift: Array | None
    shares: Array
    order: Array  # of the fill


class DeviceJudge:
    """It keeps the latest exam on the device, and what is popular at the latest half-life."""

    def __init__(self, backend: DeviceBackend, data: Interactions, popularity: Offsets) -> None:
        self._backend, self._algebra = backend, backend.row_algebra
        self._data, self._popularity = data, popularity
        self._counts: Array | None = None  # the popularity, on the device
        self._questions: _Questions | None = None
        self._popular: _Popular | None = None

    def measure(
        self, weights: Rows | Array, scoring: ScoringParameters, exam: Exam
    ) -> dict[str, float]:
        xp, n_items = self._algebra.xp, len(self._popularity)
        with self._algebra.active():
            questions = self._asked(exam)
            popular = self._popular_at(scoring.half_life, exam)
            ranker = self._backend.device_ranker(self._for_ranker(weights, scoring, popular))
            order = popular.order[:0] if exam.no_signal == "drop" else popular.order
            only_ties, lists = exam.no_signal == "keep", self._backend.lists
            # Under signed weights, only a history of the bonus alone cannot score below 0.
            is_signed = not isinstance(weights, Rows) and weights.min() < 0
            longest = (1 if is_signed else n_items + 1) if only_ties else None
            n_users, width = questions.histories.n_rows, _width(exam)
            totals, times_listed = [Fraction(0)] * (len(METRICS) - 1), xp.zeros(n_items, np.int32)
            for first in range(0, n_users, step := _users_per_batch(exam)):
                users = slice(first, first + step)
                histories, hidden = (
                    _some(questions.histories, users),
                    _some(questions.hidden, users),
                )
                items, scores = ranker.rank(histories, hidden, questions.pool, width)
                if scoring.fill_popular or not only_ties:
                    lists.fill(items, scores, histories, hidden, order, longest)
                relevant, *of_users = questions.answers
                answers = Answers(_some(relevant, users), *(each[users] for each in of_users))
                values = lists.measure(items, answers, questions.discounts, exam.k, times_listed)
                totals = [total + summed(values[row]) for row, total in enumerate(totals)]
            coverage = int((times_listed > 0).sum()) / n_items
        return dict(
            zip(METRICS, [*(float(total / n_users) for total in totals), coverage], strict=True)
        )

    def _asked(self, exam: Exam) -> _Questions:
        if self._questions is None or self._questions.exam is not exam:
            self._questions = self._popular = None  # frees the last before the next is sent
            self._questions = self._uploaded(exam)
        return self._questions

    def _uploaded(self, exam: Exam) -> _Questions:
        algebra, held_out = self._algebra, exam.held_out
        values, seen, *_ = held_out.histories
        n_users, n_items = values.shape

        def pattern(rows: Rows) -> Rows:
            return algebra.upload(rows._replace(values=rows.values[:0]))

        hidden = histories = algebra.upload(with_last_item(Rows.of(values), n_items))
        if exam.allow_seen or seen.nnz != values.nnz:  # whatever has a value has been seen
            unlisted = Rows.empty(n_users) if exam.allow_seen else Rows.of(seen)
            hidden = pattern(with_last_item(unlisted, n_items))
        most_hits, ideal_dcg = best_possible(held_out.n_relevant, exam.k)
        of_users = held_out.n_relevant.astype(np.int32), most_hits.astype(np.int32), ideal_dcg
        answers = Answers(pattern(Rows.of(held_out.relevant)), *map(algebra.to_device, of_users))
        pool = None if exam.pool is None else algebra.numbers(exam.pool)
        gains = algebra.to_device(discounts(np.arange(_width(exam))))
        return _Questions(exam, histories, hidden, answers, pool, gains)

    def _popular_at(self, half_life: Any, exam: Exam) -> _Popular:
        if self._popular is None or self._popular.half_life != half_life:
            send, trend = self._algebra.to_device, trend_of(self._data, half_life)
            order = exam.held_out.in_order_of(
                current_popularity(self._popularity, trend), exam.pool
            )
            lift = None if trend is None else send(trend.lift)
            shares = send(shares_of(self._popularity, trend))
            self._popular = _Popular(half_life, lift, shares, send(order))
        return self._popular

    def _for_ranker(
        self, weights: Rows | Array, scoring: ScoringParameters, popular: _Popular
    ) -> Rows | Array:
        """As `Scoring.for_ranker`, but with a last row even where there is no bonus."""
        algebra, scales = self._algebra, []
        if self._counts is None:
            self._counts = algebra.to_device(self._popularity)
        if scoring.rarity_shift or popular.lift is not None:
            table = shifts_of(np.arange(self._popularity.max() + 1), scoring.rarity_shift)
            shifts = algebra.look_up(table, self._counts, self._popularity)
            scales = [each.astype(np.float32) for each in scales_of(shifts, popular.lift)]
        extended = _extended_rows if isinstance(weights, Rows) else _extended_array
        return extended(
            algebra, weights, scales, bonus_of(popular.shares, scoring.popularity_blend)
        )


class DeviceTrial(NamedTuple):
    model: Any  # not fitted: it holds the parameters
    weights: Rows | Array
    start: Rows | None
    judge: DeviceJudge

    @property
    def n_weights(self) -> int:
        return int((self.weights.indices if isinstance(self.weights, Rows) else self.weights).size)

    def rescore(self, parameters: Mapping[str, Any]) -> None:
        self.model.set_params(**parameters)

    def measure(self, exam: Exam) -> dict[str, float]:
        scoring = checked(ScoringParameters(**values_at(self.model, Stage.SCORES)))
        return self.judge.measure(self.weights, scoring, exam)


def exam_bytes(exam: Exam) -> int:
    """What a judge takes on the device, beside the weights and the ranker's scratch."""
    (values, seen, *_), relevant = exam.held_out.histories, exam.held_out.relevant
    n_users, n_items = relevant.shape
    kept = 8 * values.nnz + 4 * (seen.nnz + relevant.nnz) + 56 * (n_users + 1)
    listed = min(n_users, _users_per_batch(exam)) * (8 * _width(exam) + _BYTES_PER_LISTED_USER)
    return int(kept + listed + _BYTES_PER_ITEM * n_items)


def _extended_rows(algebra: RowAlgebra, weights: Rows, scales: list[Array], bonus: Array) -> Rows:
    xp = algebra.xp
    indptr, indices, values = algebra.scaled(weights, *scales) if scales else weights
    if len(items := xp.flatnonzero(bonus).astype(np.int32)):
        indices, values = xp.concatenate([indices, items]), xp.concatenate([values, bonus[items]])
    return Rows(xp.concatenate([indptr, xp.full(1, len(indices), np.int64)]), indices, values)


def _extended_array(
    algebra: RowAlgebra, weights: Array, scales: list[Array], bonus: Array
) -> Array:
    extended = algebra.xp.zeros((len(weights) + 1,) * 2, np.float32)
    inside = extended[:-1, :-1]
    inside[...], extended[-1, :-1] = weights, bonus
    if scales:
        inside *= scales[0][:, np.newaxis]
        inside *= scales[1]
    return extended


def _width(exam: Exam) -> int:
    return min(exam.k, exam.held_out.relevant.shape[1] if exam.pool is None else len(exam.pool))


def _users_per_batch(exam: Exam) -> int:
    return max(_RESULTS_PER_BATCH // _width(exam), 1)


def _some(rows: Rows, users: slice) -> Rows:
    """For a kernel, which needs no row to begin at 0."""
    return rows._replace(indptr=rows.indptr[users.start : users.stop + 1])
