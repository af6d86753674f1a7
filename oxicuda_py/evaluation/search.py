"""Where to look for penalties, and in which order. Nothing here fits a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py import checks
from oxicuda_py.errors import InvalidConfig

Point = tuple[int, ...]  # a position along each axis

# A step that gains a smaller share of the metric than this does not earn another.
LEAST_GAIN = 0.002
_LONG_STEP = 2  # positions along a derived λ₂, which is a factor of about 2


class Axis(NamedTuple):
    """The values of one penalty, in ascending order."""

    name: str
    values: Sequence[float]
    start: int
    first_step: int  # the direction in which the metric usually rises
    exhaustive: bool  # the user listed the values, so each is tried

    @classmethod
    def given(cls, name: str, values: Any) -> "Axis":
        listed = values if np.iterable(values) and not isinstance(values, str) else [values]
        checked = {checks.penalty(name, v, may_be_zero=name == "lambda_l1") for v in listed}
        if not checked:
            raise InvalidConfig(f"{name} must list at least one value, or be None.")
        return cls(name, sorted(checked), len(checked) // 2, -1, True)

    def edge(self, position: int) -> str | None:
        """Which end this is, if it is one that could be extended."""
        if len(self.values) > 1 and position == len(self.values) - 1:
            return "largest"
        if len(self.values) > 1 and position == 0 and self.values[0] > 0:
            return "smallest"
        return None


def derived_axes(matrix: sp.csr_array) -> dict[str, Axis]:
    """Ranges on the scale of G = XᵀX, so that they suit binary values, ratings and counts alike.

    λ₂ is added to G's diagonal, so it starts at the diagonal of a typical entry's item. λ₁ is taken
    from the rest of G, so it counts in typical products of two values, and starts near the noise in
    such a sum, where W is sparse and a fit is cheap. Geometric means ignore a few huge counts.
    """
    squares = np.square(matrix.data, dtype=np.float64)
    diagonal = _geometric_mean(np.bincount(matrix.indices, squares)[matrix.indices])
    unit = _geometric_mean(squares)
    noise = max(1, math.sqrt(diagonal / unit) / 2)

    # Below one unit λ₁ rules out almost nothing, so it ranks and costs much as 0 does.
    multiples = _round_numbers((1, 2, 5), 1, 100 * noise)
    lambda_l1 = [0.0, *(_in_range(multiple * unit) for multiple in multiples)]
    ladder = _round_numbers((1, 1.5, 2, 3, 5, 7), diagonal / 300, diagonal * 300)
    lambda_l2 = [_in_range(value) for value in ladder]
    nearest = int(np.abs(np.log(np.array(lambda_l2) / diagonal)).argmin())
    return {
        "lambda_l1": Axis("lambda_l1", lambda_l1, sum(m <= noise for m in multiples), -1, False),
        "lambda_l2": Axis("lambda_l2", lambda_l2, nearest, +1, False),
    }


def search(axes: Sequence[Axis], score: Callable[[Point], float]) -> None:
    """Call `score` once for each point worth trying. The axes are λ₁ and λ₂, or λ₂ alone.

    A score of 0 means that the model learned nothing.
    """
    if all(axis.exhaustive for axis in axes):
        for point in _snake(axes):
            score(point)
    else:
        _Climb(axes, score).run()


def expected_trials(axes: Sequence[Axis]) -> int:
    if all(axis.exhaustive for axis in axes):
        return math.prod(len(axis.values) for axis in axes)
    return sum(len(axis.values) if axis.exhaustive else 4 for axis in axes)


class _Climb:
    """Uphill along one penalty at a time. The metric is smooth, with one summit.

    Long steps place λ₂ while λ₁ is large and a fit is cheap. The dear fits, at a small λ₁, take
    short steps, so that each starts close to its answer.
    """

    def __init__(self, axes: Sequence[Axis], score: Callable[[Point], float]) -> None:
        self._axes, self._score = axes, score
        self._scores: dict[Point, float] = {}
        self._best = tuple(axis.start for axis in axes)

    def run(self) -> None:
        if len(self._axes) == 1:
            self._try(self._best)
            self._along(0, _LONG_STEP)
            return
        lambda_l1, lambda_l2 = 0, 1
        point = self._best
        while self._try(point) == 0 and point[lambda_l1] > 0:
            point = self._moved(point, lambda_l1, -1)
        self._along(lambda_l2, _LONG_STEP)
        origin = self._best
        self._along(lambda_l1)
        if self._best == origin:  # a smaller λ₁ may still win once a larger λ₂ makes up for it
            self._try(self._moved(self._moved(origin, lambda_l1, -1), lambda_l2, _LONG_STEP))
        # A move along one axis moves the other's summit.
        for dimension in cycle((lambda_l2, lambda_l1)):
            before = self._scores[self._best]
            self._along(dimension)
            if not _gains(self._scores[self._best], before):
                return

    def _along(self, dimension: int, length: int = 1) -> None:
        axis, origin = self._axes[dimension], self._best
        step = axis.first_step * (1 if axis.exhaustive else length)
        for way in (step, -step):
            point = origin
            while (onward := self._moved(point, dimension, way)) != point:
                if not (_gains(self._try(onward), self._scores[point]) or axis.exhaustive):
                    break
                point = onward
            if self._best != origin and not axis.exhaustive:
                return

    def _moved(self, point: Point, dimension: int, step: int) -> Point:
        position = min(max(point[dimension] + step, 0), len(self._axes[dimension].values) - 1)
        return (*point[:dimension], position, *point[dimension + 1 :])

    def _try(self, point: Point) -> float:
        if point not in self._scores:
            self._scores[point] = self._score(point)
            self._best = max(self._best, point, key=self._scores.__getitem__)
        return self._scores[point]


def _gains(score: float, over: float) -> bool:
    return score > over * (1 + LEAST_GAIN)


def _snake(axes: Sequence[Axis]) -> Iterator[Point]:
    """The whole grid from its largest values down, with the last axis running to and fro."""
    *outer, inner = (range(len(axis.values))[::-1] for axis in axes)
    for point in product(*outer):
        yield from ((*point, position) for position in inner)
        inner = inner[::-1]


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def _round_numbers(digits: Sequence[float], low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in digits)
    return [number for number in numbers if low <= number <= high]


def _in_range(penalty: float) -> float:
    smallest, largest = checks.PENALTY_RANGE
    return min(max(float(f"{penalty:.2g}"), smallest), largest)
