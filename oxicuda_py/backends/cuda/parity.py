"""The self-check: a GPU is used only after every path of every kernel has been right on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from oxicuda_py.backends.algebra import Algebra
from oxicuda_py.backends.cuda import remedies
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.selfcheck.algebra import check_algebra
from oxicuda_py.backends.cuda.selfcheck.lists import check_lists
from oxicuda_py.backends.cuda.selfcheck.matrix import check_gram
from oxicuda_py.backends.cuda.selfcheck.ranking import check_ranking
from oxicuda_py.backends.cuda.selfcheck.rows import check_rows
from oxicuda_py.backends.cuda.selfcheck.solvers import check_solvers
from oxicuda_py.errors import BackendUnavailable

CHECKS = (check_rows, check_gram, check_solvers, check_ranking, check_lists)

_passed_algebra: set[Gpu] = set()


def require_parity(gpu: Gpu) -> None:
    """A pass is remembered. A failure is not, as its cause may be a GPU that is full for now."""
    with _explaining():
        _check(gpu)


def require_algebra_parity(gpu: Gpu, algebra: Algebra) -> None:
    """Apart from the rest, so that SLIM never waits for cuSOLVER to load."""
    if gpu not in _passed_algebra:
        with _explaining():
            check_algebra(algebra)
        _passed_algebra.add(gpu)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except BackendUnavailable:
        raise
    except Exception as error:  # CuPy, NVRTC, cuBLAS and the driver each have their own kinds
        raise BackendUnavailable(remedies.for_self_check(error)) from error


@cache
def _check(gpu: Gpu) -> None:
    for check in CHECKS:
        check(CudaBackend(gpu, 1))
