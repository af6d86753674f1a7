"""The weights of the chosen alpha, on all the rows."""

from oxicuda_py.backends.algebra import Array
from oxicuda_py.models.ridge.samples import Samples, sum_of_squares
from oxicuda_py.models.ridge.spectrum import (
    MAX_CONDITION,
    Penalty,
    fast_spectrum,
    gram_scale,
    shifted_cholesky,
)

# Up to one target per this many features, a step of refinement costs next to nothing.
_FEATURES_PER_REFINED_TARGET = 8


def refit(samples: Samples, penalty: Penalty) -> Array:
    """Features × targets, for a penalty with one alpha."""
    weights = normal_equations(samples, penalty)
    if weights is None:
        spectrum = fast_spectrum(samples, penalty)
        weights = spectrum.weights(samples.algebra, penalty.shrinkage(spectrum.values)[0])
    return weights


def normal_equations(samples: Samples, penalty: Penalty) -> Array | None:
    """By Cholesky. None unless the system is well conditioned and a cutoff cuts nothing."""
    if gram_scale(samples) is None:
        return None
    algebra, x, y = samples.algebra, samples.x, samples.y
    # The Frobenius norm is at least λ_max.
    level = float(penalty.poles[0]) + sum_of_squares(samples.gram()) ** 0.5 / MAX_CONDITION
    if level > 0 and shifted_cholesky(samples, level) is None:
        return None
    alpha = float(penalty.alphas[0]) if penalty.method == "tikhonov" else 0.0
    lower = shifted_cholesky(samples, -alpha)

    def solve(b: Array) -> Array:
        return algebra.solve_lower(lower, algebra.solve_lower(lower, b), transposed=True)

    refine = samples.n_targets <= max(1, samples.n_features // _FEATURES_PER_REFINED_TARGET)
    if samples.tall:
        weights = solve(samples.cross())
        return weights + solve(x.T @ (y - x @ weights) - alpha * weights) if refine else weights
    duals = solve(y)
    weights = x.T @ duals
    return weights + x.T @ solve(y - x @ weights - alpha * duals) if refine else weights
