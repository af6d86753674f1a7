"""Cross-validation: factorise each training fold once, and score every alpha from it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.algebra import Array
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.scoring import distinct_rows, squared_errors, survives_rounding
from oxicuda_py.ridge.spectrum import (
    Penalty,
    Spectrum,
    full_spectrum,
    gram_spectrum,
    largest_singular_value,
    sketched_spectrum,
)
from oxicuda_py.sparse.rows import Doubles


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
    return max(largest_singular_value(whole.take(rows)) for rows in folds)


def cross_validate(
    whole: Samples, splits: Sequence[Folds], penalty: Penalty, judge: Judge | None
) -> Doubles:
    """Each alpha's mean score: the judge's, or else the negative mean squared error."""
    scores = [row for split in splits for row in _score_split(whole, split, penalty, judge)]
    return sum(scores, np.zeros(len(penalty.alphas))) / len(scores)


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
        errors = squared_errors(spectrum, penalty, train, test)
        if not survives_rounding(errors, spectrum, penalty, train, test):
            return None
        measured.append((spectrum, errors))
    return measured


def _stably(ways: list[Way], penalty: Penalty) -> list[tuple[Spectrum, Doubles]]:
    sketches = [sketched_spectrum(way.train, penalty) for way in ways]
    for way, sketch in zip(ways, sketches, strict=True):
        if sketch is None:  # all the QRs first: on the host, they and the SVDs use rival threads
            way.train.compact()
    spectra = [
        sketch or full_spectrum(way.train) for way, sketch in zip(ways, sketches, strict=True)
    ]
    return [
        (spectrum, squared_errors(spectrum, penalty, way.train, way.test))
        for way, spectrum in zip(ways, spectra, strict=True)
    ]


def _judged(
    judge: Judge, spectrum: Spectrum, penalty: Penalty, whole: Samples, way: Way
) -> Doubles:
    shrinkage, place_of = distinct_rows(penalty.shrinkage(spectrum.values))

    def model(index: int) -> Model:
        return host_model(spectrum.weights(whole.algebra, shrinkage[index]), whole, way.train)

    return judge(model, len(shrinkage), way.test_rows)[place_of]
