"""The plain algorithms in NumPy and float64, which the other backends are held to."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from oxicuda_py.backends.algebra import HostAlgebra
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.profiles import CPU
from oxicuda_py.backends.protocol import ACCEPT, Footprint, Settings, Solution
from oxicuda_py.backends.row_algebra import HostRows
from oxicuda_py.errors import InvalidLambda
from oxicuda_py.host.memory import free_host_memory
from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Rows, offsets_of


def soft_threshold(v: ArrayLike, t: ArrayLike) -> Any:
    """Move `v` towards zero by `t`, and no further: sign(v) · max(|v| − t, 0)."""
    if not np.all(np.greater_equal(t, 0)):
        raise InvalidLambda(f"The threshold must be at least 0, not {t!r}.")
    return np.subtract(v, np.clip(v, np.negative(t), t))


def solve_column(
    gram: Doubles, l2: Doubles, b: Doubles, items: Indices, w: Doubles, settings: Settings
) -> tuple[int, float]:
    """Cyclic coordinate descent over `items`, in place. Returns the updates and the last step."""
    l1, _, tol, max_updates = settings
    curvature = gram.diagonal() + l2
    n_updates, previous = 0, None
    while True:
        returned = w.astype(np.float32).astype(np.float64)
        steps = np.maximum((b - l1 - gram @ returned - l2 * returned) / curvature, -returned)
        max_step = float(np.abs(steps[items]).max(initial=0))
        stalled = previous == n_updates
        if max_step < ACCEPT * tol * max(1, w.max()) or n_updates == max_updates or stalled:
            return n_updates, max_step
        previous = n_updates
        for i in items:
            correlation = b[i] - gram[i] @ w + gram[i, i] * w[i]
            best = max(correlation - l1, 0) / curvature[i]
            if best != w[i] and n_updates < max_updates:
                w[i] = best
                n_updates += 1


class ReferenceSolver:
    def __init__(self, problem: Problem) -> None:
        self._gram, self._ridge_scales = _sparse_gram(problem).toarray(), problem.ridge_scales
        self._linear_term = problem.linear_term

    def solve(
        self, columns: Indices, settings: Settings, start: Rows | None, allowed: Rows | None
    ) -> Solution:
        n_items, l2 = len(self._gram), settings.lambda_l2 * self._ridge_scales
        supports, values, reports = [], [], []
        for row, column in enumerate(columns):
            items = np.arange(n_items) if allowed is None else _row(allowed, row)[0]
            items = np.setdiff1d(items, [column]).astype(np.int32)
            b, w = self._gram[column], np.zeros(n_items)
            if self._linear_term is not None:
                b, (listed, entries) = np.zeros(n_items), _row(self._linear_term, column)
                b[listed] = entries
                items = np.intersect1d(items, listed)
            if start is not None:
                given, weights = _row(start, row)
                w[given] = np.where(np.isin(given, items), weights, 0)
            reports.append(solve_column(self._gram, l2, b, items, w, settings))
            supports.append(np.flatnonzero(w.astype(np.float32)).astype(np.int32))
            values.append(w[supports[-1]].astype(np.float32))
        n_updates, max_step = zip(*reports, strict=True)
        indptr = offsets_of(np.array([len(support) for support in supports]))
        return Solution(
            Rows(indptr, np.concatenate(supports), np.concatenate(values)),
            np.array(n_updates, np.int64),
            np.array(max_step, np.float32),
        )


class ReferenceRanker:
    def __init__(self, weights: sp.csr_array | Floats) -> None:
        self._weights = weights

    def top_k(
        self, histories: Rows, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        n_items = self._weights.shape[0]
        matrix = histories.to_csr(n_items)
        indices = np.full((histories.n_rows, k), -1, np.int32)
        scores = np.full((histories.n_rows, k), -np.inf, np.float32)
        for user in range(histories.n_rows):
            product = matrix[user : user + 1] @ self._weights
            score = (product.toarray() if sp.issparse(product) else product)[0]
            items = np.arange(n_items) if pool is None else pool
            items = np.setdiff1d(items, _row(hidden, user)[0])
            best = items[np.argsort(-score[items], kind="stable")[:k]]
            indices[user, : len(best)], scores[user, : len(best)] = best, score[best]
        return indices, scores


class ReferenceBackend:
    """It has one solver, on a dense float64 Gram matrix, whichever is asked for."""

    name = "numpy"
    on_host = True
    profile = CPU

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.algebra, self.row_algebra = HostAlgebra(n_threads), HostRows(n_threads)

    def free_memory(self) -> int:
        return free_host_memory()

    def footprint(self, solver: str, problem: Problem, **sizes: int) -> Footprint:
        return Footprint(self.gram_bytes(problem) + 4 * problem.n_items**2, 64 * problem.n_items, 1)

    def prepare(
        self, solver: str, problem: Problem, n_workers: int, **options: Any
    ) -> ReferenceSolver:
        return ReferenceSolver(problem)

    def strongest_gram_rows(self, problem: Problem, k: int, floor: float) -> Rows:
        by_item, rows = problem.by_item.to_csr(problem.n_users).astype(np.float64), []
        for item in range(problem.n_items):
            row = (by_item @ by_item[[item]].toarray()[0]).astype(np.float32)
            row[item] = 0
            row[np.argsort(-row, kind="stable")[k:]] = 0
            rows.append(sp.csr_array([row * (row > np.float64(floor))]))
        return Rows.of(sp.vstack(rows, format="csr"))

    def gram(self, problem: Problem) -> Floats:
        return _sparse_gram(problem).astype(np.float32).toarray()

    def gram_bytes(self, problem: Problem) -> int:
        return 4 * problem.n_items**2 + 24 * int(problem.gram_row_bounds.sum())

    def ranker(self, weights: sp.csr_array | Floats) -> ReferenceRanker:
        return ReferenceRanker(weights)


def _sparse_gram(problem: Problem) -> sp.csr_array:
    by_item = problem.by_item.to_csr(problem.n_users).astype(np.float64)
    return by_item @ by_item.T


def _row(rows: Rows, row: int) -> tuple[Indices, Floats]:
    span = slice(rows.indptr[row], rows.indptr[row + 1])
    return rows.indices[span], rows.values[span]
