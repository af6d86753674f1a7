"""Times kernels with CUDA events, and counts the bytes that each must at least read and write.

The counts leave out repeated rounds and the unused parts of memory transactions, and take no
account of caches. So a share of the copy bandwidth measures useful traffic, and can pass 100%.
"""

from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.protocol import Settings
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training.arrangement import Arrangement

COPY_BYTES = 1 << 30
HEAD = 256


@contextmanager
def timing(gpu):
    """Gives a Counter, which holds the seconds of each kernel once the block has ended."""
    cuda, cublas = gpu.cupy.cuda, import_module("cupy.cublas")
    launch, syrk, spans, seconds = gpu.launch, cublas.syrk, [], Counter()

    def between_events(name, function, *args, **kwargs):
        start, end = cuda.Event(), cuda.Event()
        start.record()
        result = function(*args, **kwargs)
        end.record()
        spans.append((name, start, end))
        return result

    with (
        mock.patch.object(gpu, "launch", lambda *a, **k: between_events(a[0], launch, *a, **k)),
        mock.patch.object(cublas, "syrk", lambda *a, **k: between_events("SYRK", syrk, *a, **k)),
    ):
        yield seconds
    for name, start, end in spans:
        end.synchronize()
        seconds[name] += cuda.get_elapsed_time(start, end) / 1000


def copy_bandwidth(gpu):
    """Bytes read plus bytes written per second, in the best of several large copies."""
    cupy, size, milliseconds = gpu.cupy, min(COPY_BYTES, gpu.free_memory() // 16), []
    with gpu.active():
        source, target = (cupy.ones(size // 4, dtype=np.float32) for _ in range(2))
        for _ in range(5):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record()
            cupy.copyto(target, source)
            end.record()
            end.synchronize()
            milliseconds.append(cupy.cuda.get_elapsed_time(start, end))
    return 2 * source.nbytes / min(milliseconds) * 1000


def rows(seconds, least_bytes):
    return [
        {"kernel": name, "seconds": spent, "least_bytes": least_bytes.get(name)}
        for name, spent in seconds.items()
    ]


def gram_bytes(x):
    """SYRK has no entry, as arithmetic bounds it."""
    n_items, pairs = x.shape[1], _pairs(x)
    return {
        "gram.densify": 8.0 * x.nnz,
        "gram.sparse_counts": 4 * (pairs + n_items**2) / 2,
        "gram.sparse_sums": (8 * pairs + 4 * n_items**2) / 2,
        "gram.mirror": 4.0 * n_items**2,
        "gram.narrow": 6.0 * n_items**2,
    }


def slim_bytes(x, fit, term_entries=None):
    """To screen, `gram` reads a row of G, `residual` sums one, and both read a given term instead.

    Then `gram` reads the support's part of a row for each update and for each weight in the last
    check, and `residual` the users of each weight's item. `strongest` sums every row, and writes
    the term.
    """
    n_items, n_updates = x.shape[1], fit.n_updates_
    support = np.bincount(fit.weights_.indices, minlength=n_items).astype(np.float64)
    users = np.bincount(x.indices, minlength=n_items)
    # A best-seller is read through its rows of G instead, so no item counts as more than average.
    walked = np.diff(fit.weights_.indptr) @ np.minimum(users, users.mean())
    sweeps = n_updates.sum() / max(support.sum(), 1)
    is_screened, term = term_entries is None, 8.0 * (term_entries or 0)
    gram_entries = float(is_screened * n_items**2 + support @ (n_updates + support))
    summing = 12 * _pairs(x)  # an index read, and a sum of 8 bytes added to
    return {
        **gram_bytes(x),
        "slim_gram.solve_columns": term + 4 * gram_entries,
        "slim_gram.solve_columns_narrow": term + 2 * gram_entries,
        "slim_residual.solve_columns": term + is_screened * summing + 20 * float(walked * sweeps),
        "strongest.find_rows": summing + term,
    }


def ranking_rows(gpu, recommend, x, weights):
    with timing(gpu) as seconds:
        recommend()
    row_bytes = 8.0 * np.diff(weights.indptr) if sp.issparse(weights) else 4.0 * len(weights)
    read = float(np.sum(np.bincount(x.indices, minlength=x.shape[1]) * row_bytes))
    return rows(seconds, dict.fromkeys(seconds, read))


def around_the_solver(backend, x, weights):
    """The steps on sparse rows, once each on X or on W, whether or not this fit needed them."""
    algebra, n_items, n_head = backend.row_algebra, x.shape[1], min(HEAD, x.shape[1] // 2)
    with algebra.active():
        problem = Arrangement.of_rows(algebra.upload_interactions(x), n_items, algebra).problem
        rows, ones = algebra.upload(Rows.of(weights)), algebra.xp.ones(n_items, np.float32)
        with timing(backend.gpu) as seconds:
            algebra.head_rows(problem, n_head)
            algebra.take(rows, algebra.xp.arange(n_items, dtype=np.int32))
            algebra.scaled(rows, ones, ones)
            algebra.squared_norms(rows)
            algebra.weighted_squares(rows, problem.norms)
            algebra.largest_values(rows)
            algebra.keep_largest(rows, max(1, weights.nnz // n_items // 2))
    per_weight = {"copy_rows": 16, "scale": 12, "weighted_squares": 8, "keep_largest": 12}
    least = {name: per_weight.get(name.partition(".")[2], 4) * weights.nnz for name in seconds}
    least |= dict.fromkeys(["head.count_entries", "head.fill_entries"], 8 * x.nnz)
    return [
        {"kernel": name, "seconds": seconds[name], "least_bytes": least[name]} for name in least
    ]


def heaviest_column(gpu, prepared, problem, parameters):
    """The column with the most candidates, alone on the GPU: no fit can be faster."""
    most_updates = parameters.max_iter * problem.n_items
    settings = Settings(parameters.lambda_l1, parameters.lambda_l2, parameters.tol, most_updates)
    with timing(gpu) as seconds:
        prepared.solve(
            np.array([problem.candidate_bounds.argmax()], np.int32), settings, None, None
        )
    return {"kernel": "heaviest column alone", "seconds": seconds.total(), "least_bytes": None}


def _pairs(x):
    return float(np.sum(np.diff(x.indptr).astype(np.float64) ** 2))
