"""The stand-in's factorisations, which fail as quietly as CuPy's do."""

import threading
from contextlib import contextmanager

import numpy as np
import scipy.linalg

from tests.emulator.array import unwrap, wrap


class _Errors(threading.local):
    linalg = "ignore"


_errors = _Errors()


@contextmanager
def errstate(*, linalg=None):
    previous, _errors.linalg = _errors.linalg, linalg or _errors.linalg
    try:
        yield
    finally:
        _errors.linalg = previous


def _matrix(a):
    host = unwrap(a)
    if host.ndim != 2 or host.dtype.char not in "fd" or host.size == 0:
        raise TypeError(f"Expected a float matrix, not {host.dtype} of shape {host.shape}.")
    return host


def _checked(a):
    """For routines that the host hardly ever sees fail: insist that a failure would be heard."""
    if _errors.linalg != "raise":
        raise RuntimeError("This factorisation could fail silently. Use cupyx.errstate.")
    return _matrix(a)


def cholesky(a):
    """Where it fails unchecked, the result looks like a factor."""
    try:
        return wrap(np.linalg.cholesky(_matrix(a)))
    except np.linalg.LinAlgError:
        if _errors.linalg == "raise":
            raise
        return wrap(np.tril(_matrix(a)))


def eigh(a, UPLO="L"):
    values, vectors = np.linalg.eigh(_checked(a), UPLO)
    return wrap((values, np.asfortranarray(vectors)))


def eigvalsh(a, UPLO="L"):
    return wrap(np.linalg.eigvalsh(_checked(a), UPLO))


def qr(a, mode="reduced"):
    return wrap([np.asfortranarray(part) for part in np.linalg.qr(_checked(a), mode)])


def svd(a, full_matrices=True, compute_uv=True):
    if max(a.shape) > 2 * min(a.shape):
        raise RuntimeError("cuSOLVER's SVD can fail on long matrices. Take a QR first.")
    return wrap(tuple(np.linalg.svd(_checked(a), full_matrices, compute_uv)))


def solve_triangular(a, b, trans=0, lower=False):
    if a.dtype != b.dtype:
        raise TypeError("CuPy would round b to the type of a.")
    solution = scipy.linalg.solve_triangular(
        _matrix(a), unwrap(b), trans, lower, check_finite=False
    )
    return wrap(solution)


def gemm(transa, transb, a, b, out=None):
    """CuPy copies what is not contiguous, which no memory plan allows for, so that is refused."""
    left, right, result = operands = [_matrix(each) for each in (a, b, out)]
    if not all(each.flags.c_contiguous and each.dtype == result.dtype for each in operands):
        raise TypeError("gemm needs C-contiguous arrays of one type.")
    np.matmul({"N": left, "T": left.T}[transa], {"N": right, "T": right.T}[transb], out=result)
    return out


FUNCTIONS = {
    "cupy.cublas.gemm": gemm,
    "cupy.linalg.cholesky": cholesky,
    "cupy.linalg.eigh": eigh,
    "cupy.linalg.eigvalsh": eigvalsh,
    "cupy.linalg.qr": qr,
    "cupy.linalg.svd": svd,
    "cupyx.errstate": errstate,
    "cupyx.scipy.linalg.solve_triangular": solve_triangular,
}
