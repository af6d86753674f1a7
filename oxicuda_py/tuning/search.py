"""In which order to try the parameters. Nothing here fits a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from oxicuda_py.host.threads import blas_threads_at_most
from oxicuda_py.tuning.ranges import Axis

Point = tuple[int, ...]  # a position along each axis

# A step that gains a smaller share of the metric than this does not earn another.
LEAST_GAIN = 0.002
_TRIALS_PER_AXIS = 5
# While λ₁ is still large, and a fit is cheap.
_PLACED_FIRST = "lambda_l2"
# Of the surface through the scores: its length scale is in steps along an axis.
_LENGTH_SCALE, _SPREAD, _NOISE = 2.5, 0.03, 0.002
_EXPLORATION = 0.5  # the standard deviations that an upper confidence bound adds


def grid(axes: Sequence[Axis]) -> Iterator[Point]:
    """Every point, from the largest values down, with the last axis running to and fro."""
    *outer, inner = (range(len(axis.values))[::-1] for axis in axes)
    for point in product(*outer):
        yield from ((*point, position) for position in inner)
        inner = inner[::-1]


def expected_trials(axes: Sequence[Axis]) -> int:
    if all(axis.exhaustive for axis in axes):
        return math.prod(len(axis.values) for axis in axes)
    return sum(len(axis.values) if axis.exhaustive else _TRIALS_PER_AXIS for axis in axes)


class Climb:
    """Uphill along one axis at a time. The metric is smooth, with one summit.

    A score of 0 means that the model learned nothing. A higher score replaces the best only if
    `is_clear` says so of the two points.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        score: Callable[[Point], float],
        is_clear: Callable[[Point, Point], bool] = lambda _point, _best: True,
    ) -> None:
        self._axes, self._score, self._is_clear = axes, score, is_clear
        self.scores: dict[Point, float] = {}
        self.best = tuple(axis.start for axis in axes)

    def begin(self) -> None:
        """At the start or, if that learns nothing, lower along the first axis."""
        point = self.best
        while self.visit(point) == 0 and (lower := self._moved(point, 0, -1)) != point:
            point = lower

    def along(self, dimensions: Sequence[int]) -> None:
        """Until no step along one of these axes gains. One that stays put twice is left alone."""
        n_idle = dict.fromkeys(dimensions, 0)
        while True:
            before = self.best
            if not self._improves([n for n in dimensions if n_idle[n] < 2]):
                return
            n_idle = {n: (n_idle[n] + 1) * (self.best[n] == before[n]) for n in dimensions}

    def across(self, dimensions: Sequence[int], patience: int = 2) -> list[Point]:
        """The same for axes that interact. Returns the points that were tried, likeliest first.

        A step that loses alone may win together with another. So after one pass, a smooth surface
        through the scores says where to look, and also evens out their noise. It stops after
        `patience` trials for each axis have gained nothing.
        """
        origin = self.best
        self._improves(sorted(dimensions, key=lambda n: self._axes[n].name != _PLACED_FIRST))
        free = [n for n in dimensions if len(self._axes[n].values) > 1]
        held = [n for n in range(len(origin)) if n not in dimensions]
        n_idle = 0
        while True:
            known = {
                point: score
                for point, score in self.scores.items()
                if score > -math.inf and all(point[n] == origin[n] for n in held)
            }
            untried = [point for point in self._around(free) if point not in self.scores]
            if n_idle >= patience * (len(free) - 1) or not untried:
                return self._likeliest_first(list(known), known, 0)
            before, point = self.scores[self.best], self._likeliest_first(untried, known)[0]
            n_idle = 0 if _gains(self.visit(point), before) else n_idle + 1

    def restart(self, point: Point) -> None:
        """Go on from this point, whatever the others have scored."""
        self.scores, self.best = {}, point
        self.visit(point)

    def visit(self, point: Point) -> float:
        if point not in self.scores:
            self.scores[point] = self._score(point)
            is_higher = self.scores[point] > self.scores.get(self.best, -math.inf)
            if is_higher and self._is_clear(point, self.best):
                self.best = point
        return self.scores[point]

    def _likeliest_first(
        self, points: list[Point], known: dict[Point, float], exploration: float = _EXPLORATION
    ) -> list[Point]:
        """By a Gaussian process through the known scores, in units of the best of them."""
        shares = np.array(list(known.values())) / (max(known.values()) or 1)
        steps = np.abs([axis.first_step for axis in self._axes])
        kernel = _SPREAD**2 * RBF(_LENGTH_SCALE * steps)
        process = GaussianProcessRegressor(kernel, alpha=_NOISE**2, optimizer=None)
        with blas_threads_at_most(1):  # Its idle threads would spin, and slow the next trial.
            # A cliff would bend the surface far from where it is.
            process.fit(list(known), np.maximum(shares - 1 + _SPREAD, -2 * _SPREAD))
            mean, deviation = process.predict(points, return_std=True)
        bounds = np.round(mean + exploration * deviation, 9)
        return [points[place] for place in np.argsort(-bounds, kind="stable")]

    def _around(self, dimensions: Sequence[int]) -> Iterator[Point]:
        """The points within a step of the best along each of these axes."""
        reaches = (abs(axis.first_step) * (n in dimensions) for n, axis in enumerate(self._axes))
        return product(
            *(
                range(max(at - reach, 0), min(at + reach + 1, len(axis.values)))
                for at, reach, axis in zip(self.best, reaches, self._axes, strict=True)
            )
        )

    def _improves(self, dimensions: Sequence[int]) -> bool:
        before = self.scores[self.best]
        for dimension in dimensions:
            self._along(dimension)
        return _gains(self.scores[self.best], before)

    def _along(self, dimension: int) -> None:
        axis, origin = self._axes[dimension], self.best
        for way in (axis.first_step, -axis.first_step):
            point = origin
            while (onward := self._moved(point, dimension, way)) != point:
                if not (_gains(self.visit(onward), self.scores[point]) or axis.exhaustive):
                    break
                point = onward
            if self.best != origin and not axis.exhaustive:
                return

    def _moved(self, point: Point, dimension: int, step: int) -> Point:
        position = min(max(point[dimension] + step, 0), len(self._axes[dimension].values) - 1)
        return moved_to(point, dimension, position)


def moved_to(point: Point, dimension: int, position: int) -> Point:
    return (*point[:dimension], position, *point[dimension + 1 :])


def _gains(score: float, over: float) -> bool:
    return score > over * (1 + LEAST_GAIN)
