"""Cross-validation: factorise each training fold once, and score every alpha from it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.algebra import Array, Result
from oxicuda_py.host.rows import Doubles
from oxicuda_py.models.ridge.samples import Samples
from oxicuda_py.models.ridge.scoring import distinct_rows, squared_errors, survives_rounding
from oxicuda_py.models.ridge.spectrum import (
    Penalty,
    Spectrum,
    fast_spectrum,
    largest_singular_value,
    stable_spectrum,
)

# Operations of a fit whose two folds are best run side by side. Below, starting threads costs more
# than it saves; above, BLAS shares out each fold's work well by itself.
_SIDE_BY_SIDE_FLOPS = (1e7, 2e9)


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    both_ways: bool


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


def top_singular_value(whole: Samples, splits: Sequence[Split]) -> float:
    """The largest over the training folds, which is the unit of relative alphas."""
    folds = [split.train for split in splits] + [split.test for split in splits if split.both_ways]
    return max(largest_singular_value(whole.take(rows)) for rows in folds)


def cross_validate(
    whole: Samples, splits: Sequence[Split], penalty: Penalty, judge: Judge | None
) -> Doubles:
    """Each alpha's mean score: the judge's, or else the negative mean squared error."""
    scores = [row for split in splits for row in _score_split(whole, split, penalty, judge)]
    return sum(scores, np.zeros(len(penalty.alphas))) / len(scores)


def _score_split(
    whole: Samples, split: Split, penalty: Penalty, judge: Judge | None
) -> list[Doubles]:
    """The scores from train to test, and then the other way if the split goes both ways."""
    rows = (split.train, split.test)
    folds = (whole.take(split.train), whole.take(split.test))
    directions = range(2 if split.both_ways else 1)
    flops = whole.x.size * (min(whole.x.shape) + whole.n_targets)
    side_by_side = split.both_ways and _SIDE_BY_SIDE_FLOPS[0] < flops < _SIDE_BY_SIDE_FLOPS[1]

    def each_way(function: Callable[[int], Result]) -> list[Result]:
        if side_by_side:
            return whole.algebra.map(function, directions)
        return [function(way) for way in directions]

    def measure(route: Callable[[Samples, Penalty], Spectrum]) -> tuple[list, list]:
        spectra = each_way(lambda way: route(folds[way], penalty))
        return spectra, each_way(
            lambda way: squared_errors(spectra[way], penalty, folds[way], folds[1 - way])
        )

    spectra, errors = measure(fast_spectrum)
    if not all(
        survives_rounding(errors[way], spectra[way], penalty, folds[way], folds[1 - way])
        for way in directions
    ):
        spectra, errors = measure(stable_spectrum)
    if split.both_ways and np.array_equal(np.sort(np.concatenate(rows)), np.arange(whole.n_rows)):
        whole.reuse_halves(*folds)
    if judge is None:
        return [-errors[way] / folds[1 - way].y.size for way in directions]
    return [
        _judged(judge, spectra[way], penalty, whole, folds[way], rows[1 - way])
        for way in directions
    ]


def _judged(
    judge: Judge,
    spectrum: Spectrum,
    penalty: Penalty,
    whole: Samples,
    train: Samples,
    test_rows: np.ndarray,
) -> Doubles:
    shrinkage, place_of = distinct_rows(penalty.shrinkage(spectrum.values))

    def model(index: int) -> Model:
        return host_model(spectrum.weights(whole.algebra, shrinkage[index]), whole, train)

    return judge(model, len(shrinkage), test_rows)[place_of]
