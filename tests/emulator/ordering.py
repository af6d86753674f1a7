"""The stand-in's sorts, scans and searches, which take as much memory as CuPy's do."""

import numpy as np

from tests.emulator.array import meter, ndarray, unwrap, wrap
from tests.emulator.pool import OutOfMemoryError


def _vector(a):
    if not isinstance(a, ndarray) or a.ndim != 1:
        raise TypeError("Expected a device array of one dimension.")
    return unwrap(a)


def _workspace(n_bytes):
    return ndarray(np.empty(n_bytes, np.uint8))


def _thrust_workspace(n_bytes):
    try:
        _workspace(n_bytes)
    except OutOfMemoryError:
        raise MemoryError("std::bad_alloc") from None


def _require_stable(kind):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")


@meter.as_device()
def sort(a, axis=-1, kind=None):
    """Thrust's radix sort moves the keys between two buffers."""
    _require_stable(kind)
    result = wrap(np.sort(unwrap(a), axis))
    _thrust_workspace(a.nbytes)
    return result


@meter.as_device()
def argsort(a, axis=-1, kind=None):
    """Always stable. It copies the keys, and has a second buffer for them and for the result."""
    _require_stable(kind)
    _keys, result = _workspace(a.nbytes), wrap(np.argsort(unwrap(a), axis, kind="stable"))
    _thrust_workspace(a.nbytes + result.nbytes)
    return result


@meter.as_device()
def searchsorted(a, v, side="left"):
    return wrap(np.searchsorted(_vector(a), _vector(v), side))


@meter.as_device()
def cumsum(a, axis=None, dtype=None, out=None):
    if _vector(a).dtype.kind == "f":
        raise TypeError("CUB's scan of floats does not repeat from run to run.")
    if out is None:
        return wrap(np.cumsum(unwrap(a), axis, dtype))
    np.cumsum(unwrap(a), axis, out.dtype, unwrap(out))  # CuPy copies into `out`, and scans that
    return out


@meter.as_device()
def flatnonzero(a):
    _mask = _workspace(a.size * (a.dtype != np.bool_))
    return wrap(np.flatnonzero(unwrap(a)))


FUNCTIONS = {
    f"cupy.{function.__name__}": function
    for function in (sort, argsort, searchsorted, cumsum, flatnonzero)
}
