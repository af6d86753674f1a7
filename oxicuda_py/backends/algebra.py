"""The dense linear algebra that ridge regression and EASE are written over, and its host form."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol, TypeVar

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from oxicuda_py.host.threads import blas_threads_at_most, run_all

Array = Any  # an array of `Algebra.xp`
Task = TypeVar("Task")
Result = TypeVar("Result")

# NumPy and SciPy each bring an OpenBLAS, whose idle threads spin for a while after every call and
# so starve the other's. Below this many operations, a call of SciPy's is not worth waking them.
_THREADED_SCIPY_FLOPS = 2e9


class Algebra(Protocol):
    """Everything but `active` is called inside `with algebra.active()`. No input is changed."""

    xp: Any  # NumPy or CuPy
    tile: int  # the side of a square product that runs at full speed

    def active(self) -> AbstractContextManager[None]:
        """Take up the threads or the device. Overflow is silent inside, as it is on a GPU."""

    def to_device(self, array: np.ndarray) -> Array: ...

    def to_host(self, array: Array) -> np.ndarray: ...

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Run independent tasks, perhaps side by side, with the same bits on any thread count."""

    def row_products(self, a: Array, b: Array) -> Array:
        """a @ b.T, in the full precision of their type."""

    def cholesky(self, a: Array) -> Array | None:
        """L with LLᵀ = a, from a's lower triangle. None unless a is positive definite."""

    def solve_lower(self, lower: Array, b: Array, transposed: bool = False) -> Array:
        """L⁻¹b, or L⁻ᵀb."""

    def eigh(self, a: Array) -> tuple[Array, Array]:
        """Ascending eigenvalues of a symmetric matrix, and eigenvectors as columns."""

    def eigenvalues(self, a: Array) -> Array:
        """The same, without the vectors."""

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The thin U, descending s and Vᵀ."""

    def orthonormal(self, a: Array) -> Array:
        """Q of a tall matrix's thin QR."""

    def triangularise(self, x: Array, y: Array) -> tuple[Array, Array, float]:
        """With the thin QR of a tall float64 x: R, Qᵀy, and ‖y − QQᵀy‖²."""

    def merge_triangles(self, x: Array, y: Array) -> tuple[Array, Array, float]:
        """The same for an x that begins and ends with a square upper triangle, which is cheaper."""


def add_to_diagonal(algebra: Algebra, matrix: Array, value: float | Array) -> None:
    # A view, since CuPy before 14 gathers by 32-bit offsets, which end at 46,340 rows.
    diagonal = algebra.xp.einsum("ii->i", matrix)
    diagonal += value


def sum_of_squares(array: Array) -> float:
    flat = (array.T if array.flags.f_contiguous else array).ravel()
    return float(flat @ flat)


def _scipy_threads(flops: float) -> AbstractContextManager[None]:
    return nullcontext() if flops >= _THREADED_SCIPY_FLOPS else blas_threads_at_most(1)


class HostAlgebra:
    """`Algebra` on NumPy, with SciPy only for what NumPy lacks."""

    xp: Any = np
    tile = 1024

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    @contextmanager
    def active(self) -> Iterator[None]:
        with blas_threads_at_most(self.n_threads), np.errstate(all="ignore"):
            yield

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array)

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        results: dict[int, Result] = {}

        def run(index: int) -> None:
            with np.errstate(all="ignore"):  # a new thread does not inherit it
                results[index] = function(tasks[index])

        with blas_threads_at_most(1):
            run_all(run, range(len(tasks)), self.n_threads)
        return [results[index] for index in range(len(tasks))]

    def row_products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b.T

    def cholesky(self, a: np.ndarray) -> np.ndarray | None:
        (potrf,) = lapack.get_lapack_funcs(["potrf"], [a])
        with _scipy_threads(len(a) ** 3 / 3):
            upper, failed_at = potrf(a.T)  # the transpose is in Fortran's order already
        return upper.T if failed_at == 0 and np.isfinite(upper.diagonal()).all() else None

    def solve_lower(self, lower: np.ndarray, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        with _scipy_threads(len(lower) * b.size):
            return scipy.linalg.solve_triangular(
                lower, b, trans="T" if transposed else "N", lower=True, check_finite=False
            )

    def eigh(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(a)

    def eigenvalues(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(a)

    def svd(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        try:
            return np.linalg.svd(a, full_matrices=False)
        except np.linalg.LinAlgError:  # divide and conquer fails on rare matrices that QR solves
            return scipy.linalg.svd(a, full_matrices=False, lapack_driver="gesvd")

    def orthonormal(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.qr(a)[0]

    def triangularise(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        width = x.shape[1]
        with _scipy_threads(2 * x.size * (width + 2 * y.shape[1])):
            reflectors, blocks, _ = lapack.dgeqrt(min(width, max(32, width // 4), 256), x)
            # Yᵀ is in Fortran's order already, so Q goes on from the right.
            rotated = lapack.dgemqrt(reflectors, blocks, y.T, side="R")[0].T
        return np.triu(reflectors[:width]), rotated[:width].copy(), sum_of_squares(rotated[width:])

    def merge_triangles(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        width = x.shape[1]
        with _scipy_threads(2 * width**2 * y.shape[1]):
            r, reflectors, blocks, _ = lapack.dtpqrt(width, min(width, 64), x[:width], x[width:])
            inside, outside, _ = lapack.dtpmqrt(
                width, reflectors, blocks, y[:width], y[width:], trans="T"
            )
        return r, inside, sum_of_squares(outside)
