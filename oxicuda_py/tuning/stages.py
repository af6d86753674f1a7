"""The stages of a search: which parameters are settled when, and on what kind of trial."""

import math
from collections.abc import Mapping, Sequence

from oxicuda_py.errors import InsufficientMemory
from oxicuda_py.parameters import Declaration, Need, Stage
from oxicuda_py.training.order import HOP_WIDTH
from oxicuda_py.tuning.ranges import Axis
from oxicuda_py.tuning.search import Climb, Point, moved_to
from oxicuda_py.tuning.trials import Trials

# Of the validation score, the share that fewer neighbors or a smaller blend may give up.
MOST_LOSS = 0.005
# An exact fit with fewer weights than this is quick and small already, so it gives up nothing.
FEW_WEIGHTS = 10_000_000

_ONE_STANDARD_ERROR = 0.68  # as the confidence of an interval
# A sample overstates this gain about fivefold: on Gowalla's validation data it showed 1% for 0.2%.
_LEAST_GAIN_OF_DOUBLING = 0.03
_MUCH_LARGER = 1.25
_MOST_STEPS_DOWN = 2
_OF_FIT = (Stage.PROBLEM, Stage.WEIGHTS)
_ANY = (None, *Need)
_NOT_ORDER = [need for need in _ANY if need is not Need.ORDER]


class Stages:
    """First what matters most, then the fit, and then all that needs none, on the best W."""

    def __init__(
        self, trials: Trials, axes: Sequence[Axis], declared: Mapping[str, Declaration]
    ) -> None:
        self._trials, self._axes = trials, axes
        self._declared = [declared[axis.parameter] for axis in axes]
        self._places = {axis.name: n for n, axis in enumerate(axes) if not axis.exhaustive}
        self._is_rough = trials.start_rough_trials()
        searched = [n for n in self._places.values() if self._declared[n].stage in _OF_FIT]
        self._of_kinds = self._dimensions([Stage.SCORES], [Need.KINDS])
        self._is_large = trials.is_large
        scoring = self._dimensions([Stage.SCORES], [None, Need.TIMES]) if trials.is_sampled else []
        self._sticky = self._of_kinds + scoring + (searched if self._is_rough else [])
        self._climb = Climb(axes, self._run, self._is_clear)

    def best(self) -> Point:
        try:
            return self._search()
        finally:
            del self._climb  # It refers back to this, and would keep the trials' weights alive.

    def _search(self) -> Point:
        climb, neighbors = self._climb, self._places.get("row_neighbors")
        is_sampled, is_large = self._trials.is_sampled, self._is_large
        if neighbors is not None and not is_sampled:
            climb.best = moved_to(climb.best, neighbors, 1)  # A small catalogue can afford more.
        climb.begin()

        # These need no new fit, and on a shop's log they matter most.
        scoring = sorted(
            self._settle_kinds()
            + self._settle_histories()
            + self._dimensions([Stage.SCORES], [None])
        )

        # Each trial along these is a fit.
        # On a large log the window is the dearest trial, and useless where the fade has lost.
        order = self._try_order() if not is_sampled or self._is_faded else []
        fitted = [n for n in self._dimensions(_OF_FIT, _NOT_ORDER) if n != neighbors]
        # A new weighting of the users redoes the work on all of X, which a sample does not shrink.
        dear = [n for n in fitted if is_sampled and n == self._places.get("user_normalization")]
        others = [n for n in fitted if n not in dear]
        ranked, settled = climb.across(others, patience=1 if self._is_rough else 2), climb.best
        climb.along(dear)
        if climb.best != settled:
            ranked = climb.across(others, patience=1)
        if is_sampled:  # The surface through the scores evens out a sample's noise.
            climb.restart(next(p for p in ranked if not self._is_too_large(p, climb.best)))
        climb.along(order)

        # Rough trials only order the points, so the best one is fitted again exactly.
        if self._is_rough:
            climb.along(scoring)
            if neighbors is not None and is_large:
                self._add_neighbors(neighbors)
            if self._is_too_dear_to_confirm(climb.best):
                return self._with_least_blend(climb.best)
            self._trials.stop_rough_trials()
            chosen = climb.best if neighbors is None or is_large else self._choose(neighbors)
            self._fit_in_whole([chosen, *ranked])

        # Two hops and features are added to that W, and may move the best of the scoring.
        finish = self._adopted(self._dimensions([Stage.FINISH], [Need.ORDER]))
        finish += self._dimensions([Stage.FINISH], _NOT_ORDER)
        if finish or not self._is_rough:
            climb.along(finish + scoring)
        return self._with_least_blend(climb.best)

    def _run(self, point: Point) -> float:
        self._trials.best = self._climb.best
        return self._trials.run(point)

    def _with_least_blend(self, best: Point) -> Point:
        """Long histories hardly feel the blend, and cannot tell that it would drown a cart."""
        point, n = best, self._places.get("popularity_blend")
        if n is not None and not self._trials.has_short_histories:
            enough = (1 - MOST_LOSS) * self._trials.run(best)
            for _ in range(min(point[n] - 1, _MOST_STEPS_DOWN)):
                if self._trials.run(lower := moved_to(point, n, point[n] - 1)) < enough:
                    break
                point = lower
        return point

    def _is_clear(self, point: Point, best: Point) -> bool:
        """Near the summit the score is flat, and to follow its noise costs accuracy."""
        moved = [n for n in self._sticky if point[n] != best[n]]
        if any(n in self._of_kinds and self._axes[n].values[point[n]] < 0 for n in moved):
            return self._trials.beats(point, best)  # To call a kind a dislike takes more proof.
        if self._trials.is_sampled and self._is_too_large(point, best):
            return False
        return not moved or self._trials.beats(point, best, _ONE_STANDARD_ERROR)

    def _is_too_large(self, point: Point, best: Point) -> bool:
        """For its gain, since every later fit and request would pay for the further weights."""
        sizes, scores = self._trials.n_weights, self._trials.scores
        is_larger = sizes[point] > _MUCH_LARGER * sizes.get(best, math.inf)
        return is_larger and scores[point] < (1 + MOST_LOSS) * scores[best]

    def _is_too_dear_to_confirm(self, point: Point) -> bool:
        """Whether the sample should decide alone, so that only the final fit is a whole one.

        Two hops need the whole W. They gain much only where its rows are short, and it is cheap.
        """
        is_listed = any(self._axes[n].exhaustive for n in self._dimensions([Stage.FINISH], _ANY))
        if is_listed or not self._is_large:
            return False
        n_weights, n_items, most_weights = self._trials.whole_size(point)
        return max(FEW_WEIGHTS, HOP_WIDTH * n_items) < n_weights < most_weights

    @property
    def _is_faded(self) -> bool:
        n = self._places.get("fade")
        return n is None or bool(self._axes[n].values[self._climb.best[n]])

    def _add_neighbors(self, neighbors: int) -> None:
        """Double them for as long as the gain on the sample is worth the larger model."""
        climb, trials = self._climb, self._trials
        for place in range(climb.best[neighbors] + 1, len(self._axes[neighbors].values)):
            doubled = moved_to(climb.best, neighbors, place)
            is_higher = trials.run(doubled) > (1 + _LEAST_GAIN_OF_DOUBLING) * trials.run(climb.best)
            if not (is_higher and trials.beats(doubled, climb.best)):
                return
            climb.restart(doubled)

    def _dimensions(self, stages: Sequence[Stage], needs: Sequence[Need | None]) -> list[int]:
        return [n for n, d in enumerate(self._declared) if d.stage in stages and d.needs in needs]

    def _settle_kinds(self) -> list[int]:
        """A kind that means dislike lies beyond a flat stretch, so that is tried in one leap."""
        climb, axes = self._climb, self._axes
        climb.along(self._of_kinds)
        for n in self._of_kinds:
            if axes[n].values[climb.best[n]] <= axes[n].values[axes[n].start]:
                climb.visit(moved_to(climb.best, n, 0))
        return self._of_kinds

    def _settle_histories(self) -> list[int]:
        """Repeats, the fade and what is trending, which need no fit. Returns those in use."""
        climb, timeless = self._climb, self._climb.best
        of_time, repeats, fade = (
            self._dimensions([Stage.SCORES], [need])
            for need in (Need.TIMES, Need.REPEATS, Need.ORDER)
        )
        for name, neutral in (("half_life", None), ("popularity_blend", 0)):
            if (n := self._places.get(name)) is not None:
                timeless = moved_to(timeless, n, self._axes[n].values.index(neutral))
        climb.visit(timeless)
        if repeats and (n := self._places.get("fade")) is not None:
            # A fade of 0 only counts repeats, so it owes nothing to their order.
            climb.visit(moved_to(climb.best, n, self._axes[n].values.index(0)))
        climb.along(repeats)
        is_counting = any(climb.best[n] for n in fade)
        in_use = repeats + of_time + (fade if is_counting else self._adopted(fade))
        climb.along(in_use)
        return in_use

    def _try_order(self) -> list[int]:
        if order := self._dimensions(_OF_FIT, [Need.ORDER]):
            self._climb.along([n for n, d in enumerate(self._declared) if d.is_penalty][::-1])
        # The order term is smaller than G, so the same λ₁ would smother it.
        return self._adopted(order, lowered=self._places.get("lambda_l1"))

    def _adopted(self, dimensions: list[int], lowered: int | None = None) -> list[int]:
        """The axes, if leaving neutral for their likeliest values gains beyond noise, or else none.

        Rows in an order that means nothing gain a little by chance.
        """
        climb = self._climb
        neutral = point = climb.best
        for dimension in dimensions:
            point = moved_to(point, dimension, self._axes[dimension].likeliest or point[dimension])
        if point == neutral:
            return dimensions
        if lowered is not None:
            point = moved_to(point, lowered, max(point[lowered] - 2, 0))
        climb.visit(point)
        # Halfway is worth a second trial only where that is cheap.
        is_dear = lowered is not None or (self._is_large and not self._trials.is_sampled)
        if climb.best == neutral and not is_dear:
            climb.visit(tuple((a + b) // 2 for a, b in zip(neutral, point, strict=True)))
        if self._trials.beats(climb.best, neutral):
            return dimensions
        climb.restart(neutral)
        return []

    def _choose(self, neighbors: int) -> Point:
        """The best point with as few neighbors as come close to the exact fit, or with all."""
        trials, positions = self._trials, range(len(self._axes[neighbors].values))
        *limited, exact = (moved_to(self._climb.best, neighbors, at) for at in positions)
        enough = (1 - MOST_LOSS) * trials.run(exact)
        if trials.n_weights.get(exact, FEW_WEIGHTS) < FEW_WEIGHTS:
            return exact
        return next((point for point in limited if trials.run(point) >= enough), exact)

    def _fit_in_whole(self, ranked: list[Point]) -> None:
        """Go on from the first that fits the memory."""
        for point in ranked:
            if self._trials.run(point) > -math.inf:
                return self._climb.restart(point)
        raise InsufficientMemory(f"No setting could be fitted in whole: {self._trials.failures[0]}")
