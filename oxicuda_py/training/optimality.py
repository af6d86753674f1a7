"""A check in float64 of the columns for which a small step proves nothing.

A gradient is a difference of entries of G. Where those are far larger than the column's objective,
as when one user has huge values, steps below the tolerance or below float32's rounding can hide
most of that objective. Such a column is held to its duality gap, and is solved again if it fails.
"""

from contextlib import suppress

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.optimize import nnls

from oxicuda_py.backends.protocol import Settings, Solution
from oxicuda_py.backends.row_algebra import HostRows
from oxicuda_py.host.threads import blas_threads_at_most
from oxicuda_py.sparse.keys import row_range
from oxicuda_py.sparse.rows import Doubles, Indices, Rows
from oxicuda_py.training.arrangement import Arrangement

# A column is in doubt if an entry of G can be this many times its objective.
DOUBTFUL_RATIO = 100
# A converged column's objective is within this times `tol` of the least, as a share of it.
GAP_PER_TOL = 30
N_PROJECTIONS = 8
# A column that needs more work than this is reported as not converged.
ENTRIES_PER_ITERATION, MOST_WEIGHTS, MOST_ROUNDS = 20_000, 768, 12


def least_safe_penalty(arrangement: Arrangement) -> float:
    """From this λ₂ on, no column is checked. Binary data never is, nor are ratings at λ₂ ≥ 1."""
    if arrangement.problem.flat:
        return 0.0
    with arrangement.algebra.active():
        values = arrangement.problem.by_item.values
        return max(float(values.max()), -float(values.min())) ** 2 / DOUBTFUL_RATIO


class GapCheck:
    """It works on the host for every backend. Any number of threads may call it."""

    def __init__(self, arrangement: Arrangement) -> None:
        problem, algebra = arrangement.problem, arrangement.algebra
        with algebra.active():
            self.by_user = algebra.download(problem.by_user).to_csr(problem.n_items)
            self.by_item = algebra.download(problem.by_item).to_csr(problem.n_users)
            self.term = problem.linear_term and algebra.download(problem.linear_term)
            self.norms, self.scales = map(algebra.to_host, (problem.norms, problem.ridge_scales))
        self.arrangement, shape = arrangement, (problem.n_users, N_PROJECTIONS)
        peaks = abs(self.by_user).max(axis=1).toarray().ravel()
        self._largest_entries = abs(self.by_item) @ peaks  # bounds on each row of G
        directions = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._projections = self.by_item @ directions

    def confirm(
        self,
        columns: Indices,
        solution: Solution,
        allowed: Rows | None,
        settings: Settings,
        converged: NDArray[np.bool_],
    ) -> Rows:
        """The weights, with those that were far off replaced. It corrects the report in place."""
        weights, problem, replaced = solution.weights, self.arrangement.problem, {}
        most_entries = ENTRIES_PER_ITERATION * settings.max_updates // problem.n_items
        with blas_threads_at_most(1):
            for row in np.flatnonzero(self._is_in_doubt(columns, weights, settings)).tolist():
                was_converged, converged[row] = converged[row], False
                if problem.reach[columns[row]] > most_entries:
                    continue
                items, shifts = self._candidates(columns[row], settings.lambda_l1)
                if allowed is not None:
                    is_allowed = np.isin(items, row_range(allowed, row, row + 1).indices)
                    items, shifts = items[is_allowed], shifts[is_allowed]
                if problem.item_lengths[items].sum() > most_entries:
                    continue
                column = _Column(self, columns[row], items, shifts, settings)
                given = row_range(weights, row, row + 1).to_csr(problem.n_items)
                start = given.toarray()[0, items].astype(np.float64)
                if (w := column.near_optimum(start)) is start:
                    converged[row] = was_converged
                elif w is not None:
                    solution.max_step[row] = step = column.largest_step(w)
                    converged[row] = step < settings.tol * w.max(initial=1)
                    replaced[row] = _one_row(items[w > 0], w[w > 0])
        host, kept = HostRows(), np.delete(np.arange(len(columns), dtype=np.int32), list(replaced))
        parts = [(np.array([row], np.int32), rows) for row, rows in replaced.items()]
        return host.join([(kept, host.take(weights, kept)), *parts], len(columns))

    def _is_in_doubt(
        self, columns: Indices, weights: Rows, settings: Settings
    ) -> NDArray[np.bool_]:
        """Random projections of x − Xw give the objective roughly, at little cost."""
        host, matrix = HostRows(), weights.to_csr(len(self.norms))
        misses = (self._projections[columns] - matrix @ self._projections).astype(np.float64)
        ridge = settings.lambda_l2 * (host.weighted_squares(weights, self.scales) + 1)
        largest = self._largest_entries[columns] * np.maximum(host.largest_values(weights), 1.0)
        return largest > DOUBTFUL_RATIO * ((misses**2).mean(axis=1) + ridge)

    def _candidates(self, column: int, l1: float) -> tuple[Indices, Doubles]:
        """The items that can have a weight, and what the linear term adds to their entries of G."""
        x = self.by_item[[column]]
        of_gram = self.by_user[x.indices].T @ x.data.astype(np.float64)
        items, b = np.arange(len(of_gram), dtype=np.int32), of_gram
        if self.term is not None:
            _, items, listed = row_range(self.term, column, column + 1)
            # G's own entries have been rounded to float32, which may have lost all but one user.
            b = of_gram[items] if self.arrangement.term_is_gram else listed
        is_kept = (items != column) & ((b > l1) | (not self.arrangement.problem.nonnegative))
        return items[is_kept], (b - of_gram[items])[is_kept]


class _Column:
    """One column's problem in float64, over its candidates."""

    def __init__(
        self, data: GapCheck, column: int, items: Indices, shifts: Doubles, settings: Settings
    ) -> None:
        self._x = data.by_item[items].astype(np.float64)
        self._target = data.by_item[[column]].toarray()[0]
        self._shifts, self._settings = shifts - settings.lambda_l1, settings
        self._ridge = settings.lambda_l2 * data.scales[items]
        self._curvatures = data.norms[items] + self._ridge

    def near_optimum(self, start: Doubles) -> Doubles | None:
        """`start` if it is near enough, or else float32 weights that are, if any are found."""
        w = start
        for _ in range(MOST_ROUNDS):
            slopes = self._slopes(w)
            # The objective is at least as curved as its ridge, which bounds what is left to gain.
            moves = np.maximum(slopes / self._ridge, -w)
            gains = moves * (slopes - self._ridge * moves / 2)
            spare = GAP_PER_TOL * self._settings.tol * self._objective(w) - gains.sum()
            for found in (start, w.astype(np.float32).astype(np.float64)) if spare >= 0 else ():
                if self._squares(found - w, 0) / 2 - slopes @ (found - w) <= spare:
                    return found
            before, w = w, self._solved_among(w, slopes)
            if np.array_equal(w, before):
                break
        return None

    def largest_step(self, w: Doubles) -> float:
        return float(np.abs(np.maximum(self._slopes(w) / self._curvatures, -w)).max(initial=0))

    def _slopes(self, w: Doubles) -> Doubles:
        """From the residual, since G itself can lose the small values even in float64."""
        return self._x @ (self._target - self._x.T @ w) + self._shifts - self._ridge * w

    def _squares(self, w: Doubles, target: Doubles | float) -> float:
        return float(np.square(self._x.T @ w - target).sum() + self._ridge @ w**2)

    def _objective(self, w: Doubles) -> float:
        return self._squares(w, self._target) / 2 + self._settings.lambda_l1 * float(w.sum())

    def _solved_among(self, w: Doubles, slopes: Doubles) -> Doubles:
        """The exact solution on w's items and the steepest others, or w where there is none."""
        if (n_weights := np.count_nonzero(w)) >= MOST_WEIGHTS:
            return w
        priority = np.where(w > 0, np.inf, slopes)
        chosen = np.argsort(-priority, kind="stable")[: min(2 * n_weights + 64, MOST_WEIGHTS)]
        scales = self._curvatures[chosen] ** -0.5
        x = sp.diags_array(scales) @ self._x[chosen]
        curvature, b = (x @ x.T).toarray(), x @ self._target + scales * self._shifts[chosen]
        np.fill_diagonal(curvature, 1)
        with suppress(np.linalg.LinAlgError, RuntimeError):  # It is singular even in float64.
            upper = scipy.linalg.cholesky(curvature)
            b = scipy.linalg.solve_triangular(upper, b, trans="T")
            solved = scales * nnls(upper, b, maxiter=30 * len(b))[0]
            w = np.zeros(len(w))
            w[chosen] = solved
        return w


def _one_row(indices: Indices, values: Doubles) -> Rows:
    return Rows(np.array([0, len(indices)], np.int64), indices, values.astype(np.float32))
