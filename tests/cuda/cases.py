"""Small problems, and checks of a backend's answers that rest on no solver."""

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Settings
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.sparse.rows import Rows
from tests.emulator import standin
from tests.emulator.array import meter
from tests.solver_parts import prepare

KINDS = {
    "binary": lambda rng, size: np.ones(size),
    "ratings": lambda rng, size: rng.integers(1, 11, size) / 2,
    "fractions": lambda rng, size: rng.uniform(0.01, 2, size),
    "counts": lambda rng, size: np.floor(10 ** rng.uniform(0, 6, size)),
    "signed": lambda rng, size: rng.normal(size=size),
}
SETTINGS = Settings(lambda_l1=0.1, lambda_l2=2.0, tol=1e-4, max_updates=100_000)


def interactions(kind="ratings", n_users=70, n_items=45, density=0.15, seed=0):
    """Items fall in popularity. One user and the last item are empty."""
    rng = np.random.default_rng(seed)
    popularity = np.arange(1, n_items + 1) ** -0.6
    present = rng.random((n_users, n_items)) < density * popularity / popularity.mean()
    present[n_users // 2], present[:, -1] = False, False
    return sp.csr_array((present * KINDS[kind](rng, present.shape)).astype(np.float32))


class SparseOnDevice:
    """What is read of a sparse matrix of CuPy's."""

    __module__ = "cupyx.scipy.sparse"

    def __init__(self, matrix):
        self._matrix = matrix
        self.shape, self.dtype, self.format = matrix.shape, matrix.dtype, matrix.format
        for name in ("data", "indices", "indptr", "row", "col"):
            if hasattr(matrix, name):
                setattr(self, name, standin.asarray(getattr(matrix, name)))

    def get(self):
        meter.downloaded += self._matrix.data.nbytes
        return self._matrix


def untidy(x):
    """Shuffled, with each value in up to five parts, and stored zeros."""
    rng, entries = np.random.default_rng(0), x.tocoo()
    n_parts = rng.choice([1, 2, 5], x.nnz)
    picks = rng.permutation(np.repeat(np.arange(x.nnz), n_parts))
    values = np.append(entries.data[picks] / n_parts[picks], [0, 1, -1])
    places = [
        np.append(at[picks], [end - 1] * 3) for at, end in zip(entries.coords, x.shape, strict=True)
    ]
    return sp.coo_array((values, tuple(places)), x.shape)


def solve(backend, x, solver, columns=None, *, n_head=0, n_workers=3, term=None, **request):
    columns = np.arange(x.shape[1]) if columns is None else columns
    problem = Problem.of(x) if term is None else Problem.of(x).with_linear_term(term)
    prepared = prepare(backend, problem, solver, n_head, n_workers)
    request = {"settings": SETTINGS, "start": None, "allowed": None, **request}
    return prepared.solve(np.array(columns, np.int32), **request)


def dense_weights(solution, x):
    """A row per column that was solved."""
    return solution.weights.to_csr(x.shape[1]).toarray().astype(np.float64)


def true_steps(x, solution, columns, settings=SETTINGS, allowed=None, term=None):
    """Per column, in float64: the largest step, and the scale that the tolerance refers to."""
    w, x = dense_weights(solution, x), x.astype(np.float64)
    linear = x[:, columns].T @ x if term is None else term.to_csr(x.shape[1])[columns]
    slopes = linear.toarray() - (x.T @ (x @ w.T)).T - np.float64(settings.lambda_l1)
    curvature = x.multiply(x).sum(axis=0) + settings.lambda_l2
    steps = np.maximum((slopes - settings.lambda_l2 * w) / curvature, -w)
    free = np.ones(w.shape, bool) if allowed is None else allowed.copy()
    free[np.arange(len(w)), columns] = False
    assert not w[~free].any()
    assert (solution.weights.values > 0).all()
    return np.abs(steps * free).max(axis=1), np.maximum(w.max(axis=1), 1)


def assert_optimal(x, solution, columns=None, settings=SETTINGS, allowed=None, term=None):
    columns = np.arange(x.shape[1]) if columns is None else np.array(columns)
    steps, scales = true_steps(x, solution, columns, settings, allowed, term)
    assert (steps < settings.tol * scales).all()
    assert (solution.max_step < settings.tol * scales).all()


def assert_same_bits(first, second):
    for a, b in zip((*first.weights, *first[1:]), (*second.weights, *second[1:]), strict=True):
        np.testing.assert_array_equal(a, b)


def gram_on_host(backend, x):
    gram = backend.gram(Problem.of(x))
    with backend.gpu.active():
        return gram.get()


def assert_strongest(backend, problem, k, floor=0.0):
    """Gives the rows, on the host."""
    x = problem.by_user.to_csr(problem.n_items).astype(np.float64)
    gram = (x.T @ x).toarray().astype(np.float32)
    np.fill_diagonal(gram, 0)
    gram[gram <= np.float64(floor)] = 0
    np.put_along_axis(gram, np.argsort(-gram, kind="stable")[:, k:], 0, axis=1)
    with backend.gpu.active():
        found = backend.row_algebra.download(backend.strongest_gram_rows(problem, k, floor))
    for part, expected in zip(found, Rows.of(sp.csr_array(gram)), strict=True):
        np.testing.assert_array_equal(part, expected, strict=True)
    return found


def ranking_case(n_items=150, density=0.2, seed=0):
    """Signed weights, and histories from empty to full."""
    rng = np.random.default_rng(seed)
    weights = sp.random_array((n_items, n_items), density=density, rng=rng, dtype=np.float32)
    weights.data -= 0.3
    shares = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.3, 0.97, 1])[:, None]
    histories = (rng.random((len(shares), n_items)) < shares) * rng.uniform(-1, 5, n_items)
    return weights.tocsr(), Rows.of(sp.csr_array(histories.astype(np.float32)))


def assert_ranks_as_reference(backend, weights, histories, hidden, pool, k):
    items, scores = backend.ranker(weights).top_k(histories, hidden, pool, k)
    expected = ReferenceBackend(1).ranker(weights).top_k(histories, hidden, pool, k)
    np.testing.assert_array_equal(items, expected[0])
    np.testing.assert_array_equal(scores, expected[1])
