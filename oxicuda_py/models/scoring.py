"""What a model scores with: the fitted W, shifted and lifted, and a bonus for popular items."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import require_memory
from oxicuda_py.models.popularity import by_popularity
from oxicuda_py.models.trend import Trend, current_popularity
from oxicuda_py.models.weights import Weights
from oxicuda_py.parameters import ScoringParameters
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Offsets, Rows


class Scoring:
    """score = history @ weights + bonus. With neutral parameters, `weights` is W itself."""

    def __init__(
        self,
        fitted: Weights,
        popularity: Offsets,
        trend: Trend | None,
        parameters: ScoringParameters,
    ) -> None:
        if parameters.half_life is None:
            trend = None
        elif trend is None or trend.half_life != parameters.half_life:
            raise InvalidConfig(
                "half_life was changed after the fit, and a model holds no events. Call update "
                "with the whole log, which needs no new fit."
            )
        self.fills_popular = parameters.fill_popular
        self._fitted = fitted
        self.popularity = current_popularity(popularity, trend)

        self._scales: tuple[Doubles, Doubles] | None = None  # of the rows, and of the columns
        if parameters.rarity_shift or trend is not None:
            shifts = shifts_of(popularity, parameters.rarity_shift)
            self._scales = scales_of(shifts, None if trend is None else trend.lift)
        self.bonus: Floats | None = None
        if parameters.popularity_blend:
            self.bonus = bonus_of(shares_of(popularity, trend), parameters.popularity_blend)

    @cached_property
    def weights(self) -> Weights:
        return self._fitted if self._scales is None else self._fitted.scaled(*self._scales)

    def unscaled(self, weights: Weights) -> Weights:
        """The W from which these would be the `weights`."""
        return weights if self._scales is None else weights.scaled(*(1 / s for s in self._scales))

    @cached_property
    def popular_first(self) -> Indices:
        return by_popularity(self.popularity)

    def for_ranker(self) -> sp.csr_array | Floats:
        """The bonus becomes the row of one more item, which `with_bonus_item` puts in a history."""
        matrix, n_items = self.weights.matrix, self.weights.n_items
        if self.bonus is None:
            return matrix
        require_memory(self.weights.nbytes, "A copy of the weights for the blend", "Set row_top_k.")
        if not self.weights.is_sparse:
            extended = np.pad(matrix, (0, 1))
            extended[-1, :-1] = self.bonus
            return extended
        rows, items = Rows.of(matrix), np.flatnonzero(self.bonus).astype(np.int32)
        return Rows(
            np.append(rows.indptr, rows.indptr[-1] + len(items)),
            np.append(rows.indices, items),
            np.append(rows.values, self.bonus[items]),
        ).to_csr(n_items + 1)

    def with_bonus_item(self, rows: Rows) -> Rows:
        """At the end of each row, so that the bonus is added last."""
        return rows if self.bonus is None else with_last_item(rows, self.weights.n_items)

    def scores(self, histories: sp.csr_array) -> Floats:
        scores = self.weights.scores(histories)
        return scores if self.bonus is None else np.add(scores, self.bonus, out=scores)

    def scores_at(self, histories: Rows, wanted: Rows) -> Floats:
        scores = self.weights.scores_at(histories, wanted)
        return scores if self.bonus is None else scores + self.bonus[wanted.indices]


def shifts_of(popularity: Offsets, rarity_shift: float) -> Doubles:
    return np.maximum(popularity, 1.0) ** rarity_shift


def scales_of(shifts: Array, lift: Array | None) -> tuple[Array, Array]:
    """Of the rows of W, and of its columns."""
    return shifts, (1 if lift is None else lift) / shifts


def shares_of(popularity: Offsets, trend: Trend | None) -> Doubles:
    return popularity / max(popularity.sum(), 1) if trend is None else trend.shares


def bonus_of(shares: Array, popularity_blend: float) -> Array:
    return (popularity_blend * shares).astype(np.float32)


def with_last_item(rows: Rows, item: int) -> Rows:
    """With a 1 for this item at the end of each row."""
    ends = rows.indptr[1:]
    indptr = rows.indptr + np.arange(len(rows.indptr))
    return Rows(indptr, np.insert(rows.indices, ends, item), np.insert(rows.values, ends, 1))
