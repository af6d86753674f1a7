"""EASE, the closed-form ridge sibling of SLIM (Steck, 2019)."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import add_to_diagonal
from oxicuda_py.backends.inverse import negated_inverse, workspace_bytes
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.data.convert import as_interactions
from oxicuda_py.errors import InvalidLambda
from oxicuda_py.host.memory import memory_budget, require_memory
from oxicuda_py.host.threads import run_all
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.parameters import EaseParameters, checked, copy_as, memory_bytes
from oxicuda_py.sparse.pruning import keep_largest
from oxicuda_py.sparse.rearrange import join_rows, transpose
from oxicuda_py.sparse.rows import Floats, Rows
from oxicuda_py.training.plan import Plan

# (G_jj + λ₂) · P_jj is how much item j's near-copies magnify float32's rounding. The
# weights err by about 1e-6 times its largest value, so at this limit they keep two digits.
MAX_INFLATION = 1e4

_ROWS_PER_TASK = 256
_ROWS_PRUNED_AT_ONCE = 8
_BYTES_PER_KEPT_WEIGHT = 24  # an index and a value, in three copies while W is assembled
_SHARE_OF_INVERSE = 0.98  # of the progress shown
_MEMORY_REMEDY = (
    "It holds a dense items × items matrix. Drop the rarest items, allow more memory, or use "
    "SLIM, which needs no such matrix."
)


class EASE(EaseParameters, Recommender):
    """Item-to-item ridge regression with a zero diagonal, solved by one matrix inverse.

    With P = (XᵀX + λ₂I)⁻¹, W[i, j] = −P[i, j] / P[j, j]. W is dense and signed. A fit takes
    n_items³ operations and one float32 array of n_items², which becomes `weights_`.

    Parameters
    ----------
    lambda_l2 : float, default 500.0
        The ridge penalty, above 0. It is not divided by the number of users.
    top_k : int, optional
        Keep only this many weights in each column, those of the largest magnitude, in a sparse W.
    backend : {"auto", "cuda", "cpu", "numpy"}, default "auto"
    device : int, optional
        The GPU's number.
    n_threads : int, optional
        By default, every core.
    memory_limit : int or str, optional
        Bytes, or a size such as "6GB". By default, most of what is free.

    Attributes
    ----------
    weights_ : ndarray of float32, items × items, or scipy.sparse.csr_array with `top_k`
    item_ids_, item_popularity_, rule_, backend_
        As for every recommender.
    """

    def fit(
        self, X: Any, y: None = None, *, progress: Callable[[float], None] | None = None
    ) -> Self:
        """Compute the weights.

        Parameters
        ----------
        X : Interactions, DataFrame, or a sparse or dense matrix of users × items
        y : None
            Ignored.
        progress : callable, optional
            Called with the fraction done.

        Returns
        -------
        self

        Raises
        ------
        InsufficientMemory
            Before the matrix is allocated, if it will not fit.
        InvalidLambda
            Also when `lambda_l2` is too small for float32 to invert the matrix of this data.
        """
        parameters = self._checked()
        lambda_l2, top_k = parameters.lambda_l2, parameters.top_k
        backend, data = self._backend(), as_interactions(X)
        problem = Problem.of(data.matrix)
        self._plan(problem, backend, top_k)
        report = progress or (lambda _done: None)
        report(0.0)
        matrix = _invert(backend, problem, lambda_l2, lambda done: report(_SHARE_OF_INVERSE * done))
        if top_k is None:
            weights = _dense_weights(matrix, backend.n_threads)
        else:
            weights = _pruned_weights(matrix, top_k, backend.n_threads)
        self._set_fitted(data, weights, backend.name)
        report(1.0)
        return self

    def plan(self, X: Any) -> Plan:
        """How `fit(X)` would run on this machine, or the error that it would raise for memory.

        Parameters
        ----------
        X : as in `fit`

        Returns
        -------
        Plan
            With `backend`, and `memory_needed` and `memory_available` in bytes. Print it for a
            description.
        """
        top_k = self._checked().top_k
        return self._plan(Problem.of(as_interactions(X).matrix), self._backend(), top_k)

    def _checked(self) -> EaseParameters:
        return checked(copy_as(EaseParameters, self))

    def _plan(self, problem: Problem, backend: Backend, top_k: int | None) -> Plan:
        n = problem.n_items
        matrix = 4 * n * n
        n_workers = backend.n_threads if backend.on_host else 1
        inverting = matrix + workspace_bytes(backend.algebra, n, n_workers)
        finishing = matrix + _BYTES_PER_KEPT_WEIGHT * n * min(top_k or 0, n - 1)  # on the host
        needed = max(backend.gram_bytes(problem), inverting, finishing if backend.on_host else 0)
        available = memory_budget(backend.free_memory(), memory_bytes(self))
        what = f"EASE on {n:,} items"
        require_memory(needed, what, _MEMORY_REMEDY, available)
        if not backend.on_host:
            require_memory(finishing, f"On the host, {what}", _MEMORY_REMEDY)
        sizes = (problem.n_users, n), problem.n_entries, needed, available
        work = f"one matrix inverse, {n**3:.2g} floating-point operations"
        return Plan(backend.name, "inverse", *sizes, work)


def _invert(
    backend: Backend, problem: Problem, lambda_l2: float, progress: Callable[[float], None]
) -> Floats:
    """−P, on the host."""
    algebra = backend.algebra
    matrix = backend.gram(problem)
    with algebra.active():
        add_to_diagonal(algebra, matrix, lambda_l2)
        if negated_inverse(algebra, matrix, progress):
            inflation = -algebra.to_host(matrix.diagonal()) * (problem.norms + lambda_l2)
            if np.all((inflation > 0) & (inflation <= MAX_INFLATION)):
                return algebra.to_host(matrix)
    # P_jj ≤ 1/λ₂, so this penalty keeps the inflation in bounds whatever the data.
    enough = max(2 * problem.norms.max() / MAX_INFLATION, 10 * lambda_l2)
    raise InvalidLambda(
        f"lambda_l2={lambda_l2:g} is too small for this data: some items are so nearly alike that "
        f"float32 cannot invert XᵀX + λ₂I. Raise lambda_l2 to about {enough:.1g}. Large values "
        "such as play counts are better read as binary, or as their logarithms."
    )


def _row_blocks(n: int, size: int = _ROWS_PER_TASK) -> list[slice]:
    return [slice(first, first + size) for first in range(0, n, size)]


def _dense_weights(matrix: Floats, n_threads: int) -> Floats:
    """W from −P, in place."""
    diagonal = -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    run_all(
        lambda rows: np.divide(matrix[rows], diagonal, out=matrix[rows]),
        _row_blocks(len(matrix)),
        n_threads,
    )
    return matrix


def _pruned_weights(matrix: Floats, top_k: int, n_threads: int) -> sp.csr_array:
    """W from −P, whose symmetry makes row j a multiple of W's column j."""
    n = len(matrix)
    parts = []

    def prune(block: slice) -> None:
        columns = np.arange(*block.indices(n), dtype=np.int32)
        weights = matrix[block] / -matrix.diagonal()[block, np.newaxis]
        weights[np.arange(len(columns)), columns] = 0
        parts.append((columns, keep_largest(Rows.of_dense(weights), top_k)))

    run_all(prune, _row_blocks(n, _ROWS_PRUNED_AT_ONCE), n_threads)
    pruned = transpose(join_rows(parts, n), n, n_threads).to_csr(n)
    pruned.eliminate_zeros()
    return pruned
