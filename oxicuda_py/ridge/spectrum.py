"""X = U S Vᵀ by three routes: two fast ones that check themselves, and one that is always right."""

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


def largest_singular_value(samples: Samples) -> float:
    if gram_scale(samples) is None:
        return float(full_spectrum(samples).values[0])
    algebra = samples.algebra
    return float(algebra.to_host(algebra.eigenvalues(samples.gram()))[-1] ** 0.5)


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
