"""Cross-validation: factorise each training fold once, and score every alpha from it.

With A = X_test · basis, B = targets and shrinkage φ, the error is ‖Y_test − A diag(φ) B‖². That is
a quadratic in φ, whose matrix (AᵀA) ∘ (BBᵀ) serves all alphas, so none needs its weights.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.algebra import Algebra, Array, sum_of_squares
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.spectrum import (
    EPSILON,
    Penalty,
    Spectrum,
    full_spectrum,
    gram_spectrum,
    singular_values,
    sketched_spectrum,
)
from oxicuda_py.sparse.rows import Doubles

# The relative error that rounding may add to a score, by pessimistic estimates.
TOLERANCE = 1e-9
_FEW_TARGETS = 4


class Folds(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    both_ways: bool


class Way(NamedTuple):
    train: Samples
    test: Samples
    test_rows: np.ndarray


class Model(NamedTuple):
    """On the host."""

    weights: Doubles  # features × targets
    intercept: Doubles


# Scores candidates, made on demand by `model(i)` for i below a count, on the given held-out rows.
Judge = Callable[[Callable[[int], Model], int, np.ndarray], Doubles]


def host_model(weights: Array, *nested: Samples) -> Model:
    """With the intercept of the last set of rows, each of which was taken from the one before."""
    algebra = nested[0].algebra
    intercept = np.zeros(weights.shape[1])
    for samples in nested:
        if samples.centred:
            intercept += algebra.to_host(samples.y_mean - samples.x_mean @ weights)[0]
    return Model(algebra.to_host(weights), intercept)


def top_singular_value(whole: Samples, splits: Sequence[Folds]) -> float:
    """The largest over the training folds, which is the unit of relative alphas."""
    folds = [split.train for split in splits] + [split.test for split in splits if split.both_ways]
    return max(singular_values(whole.take(rows), only_top=True).max(initial=0) for rows in folds)


def cross_validate(
    whole: Samples, splits: Sequence[Folds], penalty: Penalty, judge: Judge | None
) -> Doubles:
    """Each alpha's mean score: the judge's, or else the negative mean squared error."""
    scores = [row for split in splits for row in _score_split(whole, split, penalty, judge)]
    return np.mean(scores, axis=0)


def _score_split(
    whole: Samples, split: Folds, penalty: Penalty, judge: Judge | None
) -> list[Doubles]:
    """The scores from train to test, and then the other way if the split goes both ways."""
    first, second = whole.take(split.train), whole.take(split.test)
    ways = [Way(first, second, split.test)]
    if split.both_ways:
        ways.append(Way(second, first, split.train))
    measured = _through_gram(ways, penalty) or _stably(ways, penalty)
    rows = np.sort(np.concatenate([split.train, split.test]))
    if split.both_ways and np.array_equal(rows, np.arange(whole.n_rows)):
        whole.reuse_halves(first, second)
    return [
        -errors / way.test.y.size
        if judge is None
        else _judged(judge, spectrum, penalty, whole, way)
        for way, (spectrum, errors) in zip(ways, measured, strict=True)
    ]


def _through_gram(ways: list[Way], penalty: Penalty) -> list[tuple[Spectrum, Doubles]] | None:
    """Each way's spectrum and squared errors, or None as soon as a guard objects."""
    measured = []
    for train, test, _ in ways:
        spectrum = gram_spectrum(train, penalty)
        if spectrum is None:
            return None
        errors = _squared_errors(spectrum, penalty, train, test)
        if not survives_rounding(errors, spectrum, penalty, train, test):
            return None
        measured.append((spectrum, errors))
    return measured


def _stably(ways: list[Way], penalty: Penalty) -> list[tuple[Spectrum, Doubles]]:
    sketches = [sketched_spectrum(way.train, penalty) for way in ways]
    for way, sketch in zip(ways, sketches, strict=True):
        if sketch is None:  # all the QRs first: on the host, they and the SVDs use rival threads
            way.train.compact()
    spectra = [each or full_spectrum(way.train) for way, each in zip(ways, sketches, strict=True)]
    return [
        (spectrum, _squared_errors(spectrum, penalty, way.train, way.test))
        for way, spectrum in zip(ways, spectra, strict=True)
    ]


def _judged(
    judge: Judge, spectrum: Spectrum, penalty: Penalty, whole: Samples, way: Way
) -> Doubles:
    shrinkage, place_of = _distinct_rows(penalty.shrinkage(spectrum.values))

    def model(index: int) -> Model:
        return host_model(spectrum.weights(whole.algebra, shrinkage[index]), whole, way.train)

    return judge(model, len(shrinkage), way.test_rows)[place_of]


def _distinct_rows(shrinkage: Doubles) -> tuple[Doubles, np.ndarray]:
    """The distinct rows, and each alpha's place among them: equal models then tie exactly."""
    places: dict[bytes, int] = {}
    place_of = np.array([places.setdefault(row.tobytes(), len(places)) for row in shrinkage])
    return shrinkage[np.unique(place_of, return_index=True)[1]], place_of


def _squared_errors(spectrum: Spectrum, penalty: Penalty, train: Samples, test: Samples) -> Doubles:
    algebra = test.algebra
    shrinkage, place_of = _distinct_rows(penalty.shrinkage(spectrum.values))
    if spectrum.conditions is not None and test.tall:
        errors = _from_moments(spectrum, shrinkage, test)
    else:
        x, y, leftover = test.smallest_form
        route = _target_by_target if test.n_targets <= _FEW_TARGETS else _around_residuals
        errors = leftover + route(algebra, spectrum, shrinkage, x, y)
    if test.centred:  # the intercept is the training fold's, so the means differ by this row
        x, y = test.shift_from(train, test.n_rows)
        misses = y - (algebra.to_device(shrinkage) * (x @ spectrum.basis)) @ spectrum.targets
        errors = errors + algebra.to_host((misses * misses).sum(axis=1))
    return errors[place_of]


def survives_rounding(
    errors: Doubles, spectrum: Spectrum, penalty: Penalty, train: Samples, test: Samples
) -> bool:
    """Whether errors that came through a Gram matrix stand clear of its rounding.

    They do not when the fit is nearly exact: a tiny error is then a difference of large sums.
    """
    assert spectrum.conditions is not None
    x_squares, y_squares = sum_of_squares(test.x), sum_of_squares(test.y)
    if test.centred:
        x_squares += sum_of_squares(test.shift_from(train, test.n_rows)[0])
    strengths = test.algebra.to_host((spectrum.targets * spectrum.targets).sum(axis=1))
    weight_squares = (penalty.shrinkage(spectrum.values) / spectrum.values) ** 2 @ strengths
    cancellation = np.sqrt((y_squares + x_squares * weight_squares) / errors)
    rounding = EPSILON * cancellation * (cancellation + 2 * np.sqrt(spectrum.conditions))
    return bool((rounding <= TOLERANCE).all())


def _from_moments(spectrum: Spectrum, shrinkage: Doubles, test: Samples) -> Doubles:
    """From XᵀX and XᵀY of the held-out rows, which the opposite direction needs anyway."""
    algebra, basis, b = test.algebra, spectrum.basis, spectrum.targets
    curvature = (basis.T @ (test.gram() @ basis)) * (b @ b.T)
    slope = ((basis.T @ test.cross()) * b).sum(axis=1)
    steps = algebra.to_device(shrinkage)
    return sum_of_squares(test.y) + algebra.to_host(_change(steps, slope, curvature))


def _change(steps: Array, slope: Array, curvature: Array) -> Array:
    """How far the error moves for each row of changes to the shrinkage."""
    return ((steps @ curvature - 2 * slope) * steps).sum(axis=1)


def _target_by_target(
    algebra: Algebra, spectrum: Spectrum, shrinkage: Doubles, x: Array, y: Array
) -> Doubles:
    """Explicit residuals, for all alphas at once."""
    shares = algebra.to_device(shrinkage)
    errors = np.zeros(len(shrinkage))
    for target in range(y.shape[1]):
        weights = (shares * spectrum.targets[:, target]) @ spectrum.basis.T
        misses = y[:, target] - weights @ x.T
        errors += algebra.to_host((misses * misses).sum(axis=1))
    return errors


def _around_residuals(
    algebra: Algebra, spectrum: Spectrum, shrinkage: Doubles, x: Array, y: Array
) -> Doubles:
    """Expand the quadratic around one alpha's explicit residual, and again where it cancels.

    The weakest penalty goes first, as a tiny error is usually its own or a neighbour's.
    """
    a, b = x @ spectrum.basis, spectrum.targets
    curvature = (a.T @ a) * (b @ b.T)
    magnitudes = abs(curvature)
    errors = np.empty(len(shrinkage))
    pending = np.argsort(-shrinkage.sum(axis=1), kind="stable")
    while len(pending):
        anchor = shrinkage[pending[0]]
        residual = y - (a * algebra.to_device(anchor)) @ b
        base = sum_of_squares(residual)
        slope = ((a.T @ residual) * b).sum(axis=1)
        steps = algebra.to_device(shrinkage[pending] - anchor)
        errors[pending] = base + algebra.to_host(_change(steps, slope, curvature))
        errors[pending[0]] = base
        sizes = base + algebra.to_host(((abs(steps) @ magnitudes) * abs(steps)).sum(axis=1))
        settled = 64 * EPSILON * sizes <= TOLERANCE * errors[pending]
        pending = pending[1:][~settled[1:]]
    return errors
