"""Dense linear algebra on a GPU, through CuPy's cuBLAS and cuSOLVER."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from oxicuda_py.backends.algebra import Array, Result, Task, sum_of_squares
from oxicuda_py.backends.cuda.device import open_gpu
from oxicuda_py.backends.cuda.parity import require_algebra_parity
from oxicuda_py.errors import BackendUnavailable


class CudaAlgebra:
    """`Algebra` on one device, which has passed the self-check of its libraries."""

    tile = 4096

    def __init__(self, device: int) -> None:
        self._gpu = open_gpu(device)
        self.xp: Any = self._gpu.cupy
        require_algebra_parity(self._gpu, self)

    @contextmanager
    def active(self) -> Iterator[None]:
        # By default CuPy returns the garbage of a failed factorisation without a word.
        checked = import_module("cupyx").errstate(linalg="raise")
        try:
            with self._gpu.active(), checked, np.errstate(all="ignore"):
                yield
        except ImportError as error:  # cuSOLVER is loaded by the first factorisation
            raise BackendUnavailable(
                f"A CUDA library cannot be loaded ({error}). Install oxicuda_py[cuda12] or "
                "oxicuda_py[cuda13], which bring them all, or use the cpu backend."
            ) from error

    def to_device(self, array: np.ndarray) -> Array:
        return self._gpu.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return [function(task) for task in tasks]

    def row_products(self, a: Array, b: Array) -> Array:
        # Not `@`, which drops float32 to ten bits under CUPY_TF32=1.
        a, b = self.xp.ascontiguousarray(a), self.xp.ascontiguousarray(b)
        out = self.xp.empty((len(a), len(b)), a.dtype)
        return import_module("cupy.cublas").gemm("N", "T", a, b, out=out)

    def cholesky(self, a: Array) -> Array | None:
        try:
            lower = self.xp.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return None
        return lower if self.xp.isfinite(lower.diagonal()).all() else None

    def solve_lower(self, lower: Array, b: Array, transposed: bool = False) -> Array:
        solve = import_module("cupyx.scipy.linalg").solve_triangular
        return solve(lower, b, trans="T" if transposed else "N", lower=True)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(a)

    def eigenvalues(self, a: Array) -> Array:
        return self.xp.linalg.eigvalsh(a)

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        # cuSOLVER's SVD is slow on long matrices, and fails on very long ones: square them first.
        n_rows, n_columns = a.shape
        if n_rows == n_columns:
            return self.xp.linalg.svd(a, full_matrices=False)
        q, r = self.xp.linalg.qr(a if n_rows > n_columns else a.T)
        u, s, vt = self.svd(r)
        return (q @ u, s, vt) if n_rows > n_columns else (vt.T, s, (q @ u).T)

    def orthonormal(self, a: Array) -> Array:
        return self.xp.linalg.qr(a)[0]

    def triangularise(self, x: Array, y: Array) -> tuple[Array, Array, float]:
        q, r = self.xp.linalg.qr(x)
        inside = q.T @ y
        return r, inside, sum_of_squares(y - q @ inside)

    merge_triangles = triangularise  # cuSOLVER has no routine that skips the zeros
