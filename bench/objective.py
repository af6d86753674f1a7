"""The one float64 yardstick by which every solver's weights are judged."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse as sp

# A time counts only when our objective is no further above the peer's than this.
SAME_ANSWER = 1e-6
COLUMNS_AT_ONCE, THREADS = 512, 2


def objective(X, W, l1, l2, columns=None) -> float:
    """½‖X − XW‖² + λ₁‖W‖₁ + ½λ₂‖W‖², over the given columns or all."""
    X, W = sp.csc_array(X, dtype=np.float64), sp.csc_array(W, dtype=np.float64)
    columns = np.arange(X.shape[1]) if columns is None else columns

    def part(first):
        block = columns[first : first + COLUMNS_AT_ONCE]
        weights = W[:, block]
        residual = X[:, block] - X @ weights
        penalty = l1 * np.abs(weights.data).sum() + 0.5 * l2 * np.square(weights.data).sum()
        return 0.5 * np.square(residual.data).sum() + penalty

    with ThreadPoolExecutor(THREADS) as pool:
        return float(sum(pool.map(part, range(0, len(columns), COLUMNS_AT_ONCE))))


def relative_steps(X, W, l1, l2, columns=None) -> np.ndarray:
    """Per column, the largest coordinate step ÷ max(1, max w): below `tol` when converged."""
    X, W = sp.csc_array(X, dtype=np.float64), sp.csc_array(W)
    curvature = X.multiply(X).sum(axis=0) + l2
    largest = []
    for column in range(X.shape[1]) if columns is None else columns:
        w = W[:, [column]].toarray().ravel().astype(np.float64)
        support = np.flatnonzero(w)
        residual = X[:, [column]].toarray().ravel() - X[:, support] @ w[support]
        steps = np.maximum((X.T @ residual - l1 - l2 * w) / curvature, -w)
        steps[column] = w[column]
        largest.append(np.abs(steps).max() / max(1, w.max()))
    return np.array(largest)
