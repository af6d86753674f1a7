"""X = U S Vᵀ, and the weights of one alpha, which seldom need it.

Each has fast routes that check themselves, and one that is always right.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oxicuda_py.backends.algebra import Algebra, Array, add_to_diagonal, sum_of_squares
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.sparse.rows import Doubles

EPSILON = float(np.finfo(np.float64).eps)

# A Gram matrix is rounded by ε·λ_max, so weights from it are off by about ε·λ_max ÷ the distance
# from its eigenvalues to the penalty's pole. This bound on that ratio keeps them within 2e-10.
MAX_CONDITION = 1e6
# Outside this range, products of Gram entries overflow or lose their digits.
_GRAM_RANGE = (1e-100, 1e100)

SKETCH_WIDTHS = (48, 128, 384)
_SIDE_PER_SKETCH_COLUMN = 5  # a wider sketch saves too little
_MAX_POWER_STEPS = 8
# Up to one target per this many features, a step of refinement costs next to nothing.
_FEATURES_PER_REFINED_TARGET = 8
# The default alphas act from this far above the largest singular value to this far below the least.
_ABOVE, _BELOW, _STEPS_PER_DECADE = 10, 100, 8


@dataclass(frozen=True)
class Penalty:
    method: str
    alphas: Doubles  # absolute

    def shrinkage(self, values: Doubles) -> Doubles:
        """Per alpha and singular value, the share of the least-squares weight that is kept."""
        alphas = self.alphas[:, None]
        if self.method == "cutoff":
            return (values > alphas).astype(np.float64)
        return np.where(values > 0, 1 / (1 + alphas / values / values), 0)

    @property
    def poles(self) -> Doubles:
        """Per alpha, the eigenvalue of XᵀX at which the weights jump or blow up."""
        return self.alphas**2 if self.method == "cutoff" else -self.alphas


@dataclass(frozen=True)
class Spectrum:
    """The weights of every alpha are basis · diag(shrinkage) · targets."""

    values: Doubles  # s, on the host, with 0 for a direction that is only rounding noise
    basis: Array  # V S⁻¹
    targets: Array  # UᵀY
    conditions: Doubles | None = None  # per alpha, if it came from a Gram matrix

    def weights(self, algebra: Algebra, shrinkage: Doubles) -> Array:
        return (self.basis * algebra.to_device(shrinkage)) @ self.targets


def singular_values(samples: Samples, only_top: bool = False) -> Doubles:
    """Those that are more than rounding noise, largest first."""
    if gram_scale(samples) is not None:
        algebra, rank = samples.algebra, 1 if only_top else samples.n_rows - samples.centred
        squares = algebra.to_host(algebra.eigenvalues(samples.gram()))[::-1][:rank]
        if squares[-1] > squares[0] / MAX_CONDITION**2:
            return np.sqrt(squares)
    values = full_spectrum(samples).values
    return values[values > 0]


def spanning_alphas(samples: Samples, method: str) -> Doubles:
    """Rising from an alpha that leaves every direction whole to one that leaves next to nothing."""
    if not len(values := singular_values(samples)):
        return np.zeros(1)
    n_steps = np.ceil(_STEPS_PER_DECADE * np.log10(_ABOVE * _BELOW * values[0] / values[-1]))
    # The half step keeps every cutoff away from the largest singular value itself.
    levels = values[0] * _ABOVE * 10 ** (-np.arange(0.5, n_steps + 1) / _STEPS_PER_DECADE)
    return np.unique(np.nan_to_num(levels if method == "cutoff" else levels**2))


def gram_scale(samples: Samples) -> float | None:
    """The Gram matrix's largest entry, or None if float64 cannot hold the squares of this X."""
    largest = float(samples.gram().diagonal().max())
    return largest if _GRAM_RANGE[0] < largest < _GRAM_RANGE[1] else None


def shifted_cholesky(samples: Samples, level: float) -> Array | None:
    """The factor of the Gram matrix − level·I, which exists if every eigenvalue is above level."""
    shifted = samples.gram().copy()
    add_to_diagonal(samples.algebra, shifted, -level)
    return samples.algebra.cholesky(shifted)


def gram_spectrum(samples: Samples, penalty: Penalty) -> Spectrum | None:
    """From the eigenvectors of XᵀX or XXᵀ. None if an eigenvalue lies too near a pole."""
    algebra = samples.algebra
    scale = gram_scale(samples)
    if scale is None:
        return None
    # A Cholesky factorisation turns most bad cases away, at a tenth of the price of `eigh`.
    pole, margin = float(min(penalty.poles, key=abs)), scale / MAX_CONDITION
    if abs(pole) < margin and shifted_cholesky(samples, pole + margin) is None:
        return None
    eigenvalues, vectors = algebra.eigh(samples.gram())
    eigenvalues = algebra.to_host(eigenvalues)
    eigenvalues = np.maximum(eigenvalues, EPSILON * eigenvalues[-1])
    conditions = eigenvalues[-1] / np.abs(eigenvalues - penalty.poles[:, None]).min(axis=1)
    if not conditions.max() <= MAX_CONDITION:
        return None
    values = np.sqrt(eigenvalues)
    if samples.tall:
        basis = vectors / algebra.to_device(values)
        return Spectrum(values, basis, basis.T @ samples.cross(), conditions)
    basis = (samples.x.T @ vectors) / algebra.to_device(eigenvalues)
    return Spectrum(values, basis, vectors.T @ samples.y, conditions)


def sketched_spectrum(samples: Samples, penalty: Penalty) -> Spectrum | None:
    """Only the few directions above the lowest cutoff. None unless they are provably all."""
    if penalty.method != "cutoff":
        return None
    algebra, x = samples.algebra, samples.x
    cut = float(penalty.alphas.min())
    for width in SKETCH_WIDTHS:
        if width * _SIDE_PER_SKETCH_COLUMN > min(x.shape):
            break
        probes = np.random.default_rng(0).standard_normal((samples.n_features, width))
        if spectrum := _iterate_subspace(samples, algebra.to_device(probes), cut):
            return spectrum
    return None


def _iterate_subspace(samples: Samples, probes: Array, cut: float) -> Spectrum | None:
    algebra, x = samples.algebra, samples.x
    for _ in range(_MAX_POWER_STEPS):
        q = algebra.orthonormal(x @ probes)
        captured = q.T @ x
        probes, s, ut = algebra.svd(captured.T)
        values = algebra.to_host(s)
        rank = int((values > cut).sum())
        above_noise = cut > max(x.shape) * EPSILON * values[0]
        if not (0 < rank < len(values) and above_noise and _GRAM_RANGE[0] < cut**2):
            return None
        # The triplets are exact for an X that differs by `missed · V`, and whose other singular
        # values are at most `ceiling`.
        missed = x - q @ captured
        v = probes[:, :rank]
        ceiling = np.hypot(values[rank], sum_of_squares(missed) ** 0.5)
        converged = sum_of_squares(missed @ v) ** 0.5 <= 8 * rank**0.5 * EPSILON * values[0]
        if converged and ceiling < cut:
            return Spectrum(values[:rank], v / s[:rank], (ut[:rank] @ q.T) @ samples.y)
        if converged or ceiling > 100 * cut:  # further steps will not bring it under the cut
            return None
    return None


def full_spectrum(samples: Samples) -> Spectrum:
    """By QR and then SVD."""
    algebra = samples.algebra
    x, y, _ = samples.compact()
    u, s, vt = algebra.svd(x)
    values = algebra.to_host(s)
    real = values > _noise_levels(samples, values, vt if samples.tall else u.T)
    inverses = algebra.to_device(np.where(real, 1 / values, 0))
    return Spectrum(np.where(real, values, 0), vt.T * inverses, u.T @ y)


def _noise_levels(samples: Samples, values: Doubles, vectors: Array) -> Doubles:
    """Per direction, the largest singular value that rounding could have made out of nothing.

    `vectors` has the singular vectors of X's short side as rows.
    """
    algebra, top = samples.algebra, values[0]
    if top == 0:
        return values
    loadings = vectors * vectors
    line_squares = algebra.to_device((values / top) ** 2) @ loadings
    drawn_on = np.sqrt(algebra.to_host(loadings @ line_squares))
    return noise_level(samples, top * drawn_on, top)


def noise_level(samples: Samples, line_norm: Any, top: float) -> Any:
    """The rounding of a singular value, from the norm of the long columns or rows behind it.

    Sums along those lines err in proportion to the lines, and the SVD in proportion to the top
    value. The usual max(shape)·ε·top for both would drop a small feature beside a huge one.
    """
    shape = samples.x.shape
    return EPSILON * max(shape) * line_norm + EPSILON * 8 * min(shape) ** 0.5 * top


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
