"""Dense linear algebra on a GPU, through CuPy's cuBLAS and cuSOLVER."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from oxicuda_py.backends.algebra import Array, Result, Task, add_to_diagonal, sum_of_squares
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.installation import explained_by, self_check_remedy
from oxicuda_py.backends.inverse import negated_inverse
from oxicuda_py.errors import BackendUnavailable, argument

_TOLERANCE = 1e-4  # It is far above float32's rounding in the check, and far below a wrong answer.
# cuSOLVER counts its workspace in 32 bits. Beyond these sides, its eigh is reported to fail, and
# its SVD to give wrong answers in silence.
LARGEST_EIGH, LARGEST_SVD, MOST_ENTRIES = 23_000, 18_900, 2**31 - 1


class CudaAlgebra:
    """`Algebra` on one device."""

    tile = 4096

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.xp: Any = gpu.cupy

    @contextmanager
    def active(self) -> Iterator[None]:
        # By default CuPy returns the garbage of a failed factorisation without a word.
        checked = import_module("cupyx").errstate(linalg="raise")
        with self._gpu.active(), checked, np.errstate(all="ignore"):
            yield

    def to_device(self, array: np.ndarray) -> Array:
        return self._gpu.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return [function(task) for task in tasks]

    def row_products(self, a: Array, b: Array) -> Array:
        # Under CUPY_TF32=1, `@` would round float32 to ten bits, and gemm does not.
        a, b = self.xp.ascontiguousarray(a), self.xp.ascontiguousarray(b)
        out = self.xp.empty((len(a), len(b)), a.dtype)
        return import_module("cupy.cublas").gemm("N", "T", a, b, out=out)

    def cholesky(self, a: Array) -> Array | None:
        try:
            lower = self.xp.linalg.cholesky(_in_range(a))
        except np.linalg.LinAlgError:
            return None
        return lower if self.xp.isfinite(lower.diagonal()).all() else None

    def solve_lower(self, lower: Array, b: Array, transposed: bool = False) -> Array:
        solve = import_module("cupyx.scipy.linalg").solve_triangular
        return solve(lower, b, trans="T" if transposed else "N", lower=True)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(_in_range(a, LARGEST_EIGH))

    def eigenvalues(self, a: Array) -> Array:
        return self.xp.linalg.eigvalsh(_in_range(a, LARGEST_EIGH))

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        # cuSOLVER's SVD is slow on long matrices and fails on very long ones, so QR goes first.
        n_rows, n_columns = _in_range(a, LARGEST_SVD).shape
        if n_rows == n_columns:
            return self.xp.linalg.svd(a, full_matrices=False)
        q, r = self.xp.linalg.qr(a if n_rows > n_columns else a.T)
        u, s, vt = self.svd(r)
        return (q @ u, s, vt) if n_rows > n_columns else (vt.T, s, (q @ u).T)

    def orthonormal(self, a: Array) -> Array:
        return self.xp.linalg.qr(_in_range(a))[0]

    def triangularise(self, x: Array, y: Array) -> tuple[Array, Array, float]:
        q, r = self.xp.linalg.qr(_in_range(x))
        inside = q.T @ y
        return r, inside, sum_of_squares(y - q @ inside)

    merge_triangles = triangularise  # cuSOLVER has no routine that skips the zeros


def _in_range(a: Array, shorter_side: int = MOST_ENTRIES) -> Array:
    if min(a.shape) > shorter_side or a.size > MOST_ENTRIES:
        raise BackendUnavailable(
            f"cuSOLVER cannot factorise a matrix as large as {a.shape[0]:,} × {a.shape[1]:,} "
            f"reliably. Use {argument('backend', 'cpu')}, or fewer features."
        )
    return a


@cache
def check_libraries(gpu: Gpu) -> None:
    """The self-check of cuBLAS and cuSOLVER. It is apart, so that SLIM never waits for them."""

    def require(what: str, found: Array, expected: np.ndarray) -> None:
        if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE):
            raise ArithmeticError(f"the {what} differs from NumPy's")

    algebra = CudaAlgebra(gpu)
    for dtype in (np.float32, np.float64):
        x: Array = np.random.default_rng(0).uniform(-0.5, 0.5, (12, 5)).astype(dtype)
        gram, host = x.T @ x, algebra.to_host
        with explained_by(self_check_remedy), algebra.active():
            tall, square = algebra.to_device(x), algebra.to_device(gram)
            values, vectors = map(host, algebra.eigh(square))
            require("eigendecomposition", (vectors * values) @ vectors.T, gram)
            require("spectrum", host(algebra.eigenvalues(square)), np.linalg.eigvalsh(gram))
            u, s, vt = map(host, algebra.svd(tall))
            require("singular value decomposition", (u * s) @ vt, x)
            add_to_diagonal(algebra, square, 1.0)
            negated_inverse(algebra, square, lambda done: None)
            require("inverse", -host(square), np.linalg.inv(gram + np.eye(len(gram))))
