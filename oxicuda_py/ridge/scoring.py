"""The held-out squared error of every alpha, without forming the weights of each.

With A = X_test · basis, B = targets and shrinkage φ, the error is ‖Y_test − A diag(φ) B‖². That is
a quadratic in φ, whose matrix (AᵀA) ∘ (BBᵀ) serves all alphas.
"""

import numpy as np

from oxicuda_py.backends.algebra import Algebra, Array, sum_of_squares
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.spectrum import EPSILON, Penalty, Spectrum
from oxicuda_py.sparse.rows import Doubles

# The relative error that rounding may add to a score, by pessimistic estimates.
TOLERANCE = 1e-9
_FEW_TARGETS = 4


def distinct_rows(shrinkage: Doubles) -> tuple[Doubles, np.ndarray]:
    """The distinct rows, and each alpha's place among them: equal models then tie exactly."""
    places: dict[bytes, int] = {}
    place_of = np.array([places.setdefault(row.tobytes(), len(places)) for row in shrinkage])
    return shrinkage[np.unique(place_of, return_index=True)[1]], place_of


def squared_errors(spectrum: Spectrum, penalty: Penalty, train: Samples, test: Samples) -> Doubles:
    algebra = test.algebra
    shrinkage, place_of = distinct_rows(penalty.shrinkage(spectrum.values))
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
