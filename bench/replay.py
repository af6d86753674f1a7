"""A stand-in for a GPU that is fast enough for a million items, to measure the host beside it.

CuPy's operations are the tests' stand-in, which is NumPy. The kernels are too slow on the emulator
at this size, so others take their place:

- the solvers copy their columns out of a given W, which `weights_like` makes up;
- whatever only the solvers read, which is G and the head's rows, is not computed;
- the operations on rows, and the ranking, are the CPU backend's.

All of that is on the device's clock. The copies to and from the device are on the host's.
"""

import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import numpy as np

from oxicuda_py.backends.cuda import limits, open_backend
from oxicuda_py.backends.problem import Problem
from oxicuda_py.native import products, summaries
from oxicuda_py.native.ranking.ranker import CpuRanker
from oxicuda_py.sparse.keys import owners, places_in_rows
from oxicuda_py.sparse.rows import Rows, offsets_of
from tests.emulator.array import memory, meter, ndarray
from tests.emulator.fixtures import emulation

# As an H100.
CARD_BYTES, MULTIPROCESSORS = 80 * 10**9, 132


def weights_like(X, n_weights):
    """A W of about this size. A column's share grows with the root of its possible candidates."""
    bounds, n_items = Problem.of(X).candidate_bounds, X.shape[1]
    shares = np.sqrt(bounds) / np.sqrt(bounds).sum()
    lengths = np.minimum(np.rint(n_weights * shares).astype(np.int64), bounds)
    columns = owners(lengths)
    items = (columns + 1 + places_in_rows(lengths) * ((n_items - 1) // lengths[columns])) % n_items
    values = np.random.default_rng(0).uniform(1e-4, 1e-2, len(items)).astype(np.float32)
    return Rows(offsets_of(lengths), items.astype(np.int32), values).to_csr(n_items).T.tocsr()


@contextmanager
def replaying(X, weights):
    """Inside, backend="cuda" gives these weights for any X that has the entries of this one."""
    original = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
    by_column = Rows.of(weights.T.tocsr()[original][:, original])
    with emulation() as machine, ExitStack() as patches:
        gpu = open_backend(None, 1).gpu  # the self-check runs on the emulator
        machine.multiprocessors, machine.threads_per_multiprocessor = MULTIPROCESSORS, 1024
        memory.capacity = CARD_BYTES
        for owner, name, value in (
            (limits, "DEFAULT", limits.Limits()),
            (gpu, "launch", partial(_launch, by_column)),
            (sys.modules["cupy"], "empty", _untouched),
            (sys.modules["cupy"], "argsort", _argsort),
            (sys.modules["cupy"], "searchsorted", _searchsorted),
            (sys.modules["cupy.cublas"], "syrk", lambda *_, **__: None),
            (ndarray, "__del__", _release),
        ):
            patches.enter_context(mock.patch.object(owner, name, value, create=True))
        yield


@meter.as_device()
def _untouched(shape, dtype=float):
    """Scratch that is never written then takes none of the host's memory."""
    return ndarray(np.zeros(shape, dtype))


@meter.as_device()
def _argsort(a, kind=None):
    """For keys of 32 bits. NumPy's stable sort is several times slower."""
    with_places = np.sort((a.host.astype(np.int64) << 32) + np.arange(len(a)))
    return ndarray(with_places & 0xFFFFFFFF)


@meter.as_device()
def _searchsorted(a, v, side="left"):
    """For integers from 0. Asked in order, NumPy answers without a miss of the cache for each."""
    answers = np.searchsorted(a.host, np.arange(v.host.max(initial=0) + 1, dtype=a.dtype), side)
    return ndarray(answers[v.host])


def _release(array):
    with meter.as_device():
        vars(array).clear()


def _on_host(value):
    if isinstance(value, tuple):
        parts = [_on_host(part) for part in value]
        return value._make(parts) if hasattr(value, "_make") else parts
    return value.host if isinstance(value, ndarray) else value


@meter.as_device()
def _launch(by_column, kernel, grid, threads, *args, **options):
    file = kernel.partition(".")[0]
    if file.startswith("slim_"):
        _solve(by_column, *_on_host(args[0]))
    elif file not in ("gram", "head"):
        flat = [part for arg in _on_host(args) for part in (arg if type(arg) is list else [arg])]
        _KERNELS[kernel](*flat)


def _copy(lengths, sources, source, targets, target):
    places = places_in_rows(lengths)
    sources, targets = (
        np.repeat(at[: len(lengths)], lengths) + places for at in (sources, targets)
    )
    for from_array, to_array in zip(source, target, strict=True):
        to_array[targets] = from_array[sources]


def _copy_rows(_n_rows, lengths, *arrays):
    sources, *source, targets, indices, values = (
        part for each in arrays for part in (each if isinstance(each, Rows) else [each])
    )
    _copy(lengths, sources, source, targets, (indices, values))


def _solve(by_column, batch, queue, _sets):
    columns, tasks, (n_written, items, weights, first, count) = batch[0], queue[0], batch[-1][0]
    lengths = by_column.lengths[columns[tasks]]
    places = int(n_written[0]) + offsets_of(lengths)
    _copy(lengths, by_column.indptr[columns[tasks]], by_column[1:], places, (items, weights))
    n_written[0], first[tasks], count[tasks] = places[-1], places[:-1], lengths


def _scale(_n_rows, rows, all_ones, by_row, by_column, values):
    rows = rows._replace(values=np.ones_like(values)) if all_ones else rows
    values[:] = products.scaled_values(rows, by_row, by_column)


def _top_k(users, pool, sizes, _scratch, items, scores, weights):
    (histories, hidden, *_), (eligible, *_, pooled) = users, pool
    ranker = CpuRanker(weights.to_csr(weights.n_rows))
    items[:], scores[:] = ranker.top_k(histories, hidden, eligible if pooled else None, sizes[0])


_KERNELS = {
    "rows.copy_rows": _copy_rows,
    "rows.scale": _scale,
    "rows.squared_norms": lambda _, rows, out: np.copyto(out, summaries.squared_norms(rows)),
    "rows.largest_values": lambda _, rows, out: np.copyto(out, summaries.largest_values(rows)),
    "rows.weighted_squares": lambda _, rows, factors, out: np.copyto(
        out, summaries.weighted_squares(rows, factors)
    ),
    "topk.top_k_sparse": _top_k,
}
