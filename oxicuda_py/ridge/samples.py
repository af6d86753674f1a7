"""Rows of X and Y on the device, and the condensed forms of them that the routes share."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.algebra import Algebra, Array

# With fewer rows per column than this, a QR costs more than it saves.
_WORTH_TRIANGULARISING = 1.3


class Compact(NamedTuple):
    """Few rows with ‖Y − XW‖² = ‖y − xW‖² + leftover for every W."""

    x: Array
    y: Array
    leftover: float


class Samples:
    """X and Y in float64, centred on their own means if there is an intercept.

    Each condensed form is computed on first use, from the smallest form at hand.
    """

    x_mean: Array  # one row, or None if not centred
    y_mean: Array

    def __init__(self, algebra: Algebra, x: Array, y: Array, centred: bool) -> None:
        self.algebra = algebra
        self.centred = centred
        self.x, self.x_mean = _centre(x) if centred else (x, None)
        self.y, self.y_mean = _centre(y) if centred else (y, None)
        self.n_rows, self.n_features = x.shape
        self.n_targets = y.shape[1]
        self.tall = self.n_rows >= self.n_features
        self._gram: Array | None = None
        self._cross: Array | None = None
        self.smallest_form = Compact(self.x, self.y, 0.0)
        self._n_triangles = 0  # that `smallest_form` is made of

    def take(self, rows: np.ndarray) -> "Samples":
        """A fold. Its means are measured from this set's means."""
        index = self.algebra.to_device(rows)
        return Samples(self.algebra, self.x[index], self.y[index], self.centred)

    def gram(self) -> Array:
        """The smaller of XᵀX and XXᵀ."""
        if self._gram is None:
            x = self.smallest_form.x
            self._gram = x.T @ x if self.tall else x @ x.T
        return self._gram

    def cross(self) -> Array:
        """XᵀY."""
        if self._cross is None:
            self._cross = self.smallest_form.x.T @ self.smallest_form.y
        return self._cross

    def compact(self) -> Compact:
        """A triangle where that saves work, and else the rows as they are."""
        worth_it = self.n_rows >= _WORTH_TRIANGULARISING * self.n_features
        return self.triangle() if worth_it else self.smallest_form

    def triangle(self) -> Compact:
        """R and QᵀY, for tall samples."""
        x, y, leftover = self.smallest_form
        if self._n_triangles != 1:
            algebra = self.algebra
            reduce = algebra.merge_triangles if self._n_triangles else algebra.triangularise
            x, y, outside = reduce(x, y)
            self.smallest_form, self._n_triangles = Compact(x, y, leftover + outside), 1
        return self.smallest_form

    def shift_from(self, other: "Samples", weight: float) -> tuple[Array, Array]:
        """The difference of the means, as one row of X and one of Y that counts `weight` times."""
        root = weight**0.5
        return root * (self.x_mean - other.x_mean), root * (self.y_mean - other.y_mean)

    def reuse_halves(self, first: "Samples", second: "Samples") -> None:
        """Add up the forms of two folds that share out these rows, instead of reading them anew."""
        if not (first.tall and second.tall):
            return
        # Centring the halves apart took one row's worth of spread out of the whole.
        weight = first.n_rows * second.n_rows / self.n_rows
        gap = [Compact(*first.shift_from(second, weight), 0.0)] if self.centred else []
        if first._gram is not None and second._gram is not None:
            self._gram = sum((row.x.T @ row.x for row in gap), first._gram + second._gram)
        if first._cross is not None and second._cross is not None:
            self._cross = sum((row.x.T @ row.y for row in gap), first._cross + second._cross)
        if first._n_triangles == second._n_triangles == 1:
            xs, ys, leftovers = zip(first.smallest_form, *gap, second.smallest_form, strict=True)
            stack = self.algebra.xp.concatenate
            self.smallest_form, self._n_triangles = Compact(stack(xs), stack(ys), sum(leftovers)), 2


def _centre(array: Array) -> tuple[Array, Array]:
    """The second pass removes the rounding of the first, which would pass for a feature."""
    mean = array.sum(axis=0, keepdims=True) / len(array)
    centred = array - mean
    remainder = centred.sum(axis=0, keepdims=True) / len(array)
    centred -= remainder
    return centred, mean + remainder
