"""The weights of the chosen alpha, on all the rows."""

from oxicuda_py.backends.algebra import Array, sum_of_squares
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.spectrum import (
    MAX_CONDITION,
    Penalty,
    full_spectrum,
    gram_scale,
    gram_spectrum,
    noise_level,
    shifted_cholesky,
    sketched_spectrum,
)

# Up to one target per this many features, a step of refinement costs next to nothing.
_FEATURES_PER_REFINED_TARGET = 8


def refit(samples: Samples, penalty: Penalty) -> Array:
    """Features × targets, for a penalty with one alpha."""
    if (weights := normal_equations(samples, penalty)) is not None:
        return weights
    spectrum = gram_spectrum(samples, penalty) or sketched_spectrum(samples, penalty)
    if spectrum is None and (weights := back_substitution(samples, penalty)) is not None:
        return weights
    spectrum = spectrum or full_spectrum(samples)
    return spectrum.weights(samples.algebra, penalty.shrinkage(spectrum.values)[0])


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


def back_substitution(samples: Samples, penalty: Penalty) -> Array | None:
    """By QR, which spares the SVD. None unless no direction is noise or under the cutoff."""
    if not samples.tall:
        return None
    algebra, alpha = samples.algebra, float(penalty.alphas[0])
    r, c, _ = samples.triangle()
    noise = noise_level(samples, float((r * r).sum(axis=0).max()) ** 0.5, sum_of_squares(r) ** 0.5)
    floor = max(noise, alpha if penalty.method == "cutoff" else 0)
    # The least singular value lies between 1 / ‖R⁻¹‖_F and the least diagonal entry.
    if not float(abs(r.diagonal()).min()) > floor > 0:
        return None
    identity = algebra.xp.eye(len(r))
    if not sum_of_squares(algebra.solve_lower(r.T, floor * identity)) < 1:
        return None
    if penalty.method == "tikhonov":  # least squares with the further rows √α·I and 0
        stack, zeros = algebra.xp.concatenate, algebra.xp.zeros_like(c)
        r, c, _ = algebra.merge_triangles(stack([r, alpha**0.5 * identity]), stack([c, zeros]))
    return algebra.solve_lower(r.T, c, transposed=True)
