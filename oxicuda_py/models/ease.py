"""EASE, the closed-form ridge sibling of SLIM (Steck, 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from oxicuda_py import checks
from oxicuda_py.backends.algebra import add_to_diagonal
from oxicuda_py.backends.inverse import negated_inverse, workspace_bytes
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.data.convert import as_interactions
from oxicuda_py.errors import InvalidLambda
from oxicuda_py.host.memory import format_bytes
from oxicuda_py.host.rows import Floats, Indices, Rows, offsets_of
from oxicuda_py.host.threads import run_all
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.training.budget import host_budget, memory_budget, require_memory

# (G_jj + λ₂) · P_jj is how much item j's near-copies magnify float32's rounding. The
# weights err by about 1e-6 times its largest value, so at this limit they keep two digits.
MAX_INFLATION = 1e4

_ROWS_PER_TASK = 256
_BYTES_PER_KEPT_WEIGHT = 24  # an index and a value, in three copies while W is assembled
_SHARE_OF_INVERSE = 0.98  # of the progress shown
_MEMORY_REMEDY = (
    "It holds a dense items × items matrix. Drop the rarest items, allow more memory, or use "
    "SLIM, which needs no such matrix."
)


@dataclass(frozen=True)
class EasePlan:
    """How a fit will run. `str(plan)` describes it."""

    backend: str
    shape: tuple[int, int]
    n_entries: int
    memory_needed: int  # of the backend's memory
    memory_available: int

    def __str__(self) -> str:
        n_users, n_items = self.shape
        needed, available = map(format_bytes, (self.memory_needed, self.memory_available))
        return (
            f"Data     {n_users:,} users × {n_items:,} items, {self.n_entries:,} entries\n"
            f"Backend  {self.backend}\n"
            f"Work     one matrix inverse, {n_items**3:.2g} floating-point operations\n"
            f"Memory   {needed} of {available} available"
        )


class EASE(Recommender):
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

    def __init__(
        self,
        *,
        lambda_l2: float = 500.0,
        top_k: int | None = None,
        backend: str = "auto",
        device: int | None = None,
        n_threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.lambda_l2 = lambda_l2
        self.top_k = top_k
        self.backend = backend
        self.device = device
        self.n_threads = n_threads
        self.memory_limit = memory_limit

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
        lambda_l2, top_k = self._checked_settings()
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

    def plan(self, X: Any) -> EasePlan:
        """How `fit(X)` would run on this machine, or the error that it would raise for memory.

        Parameters
        ----------
        X : as in `fit`

        Returns
        -------
        EasePlan
            With `backend`, and `memory_needed` and `memory_available` in bytes. Print it for a
            description.
        """
        _, top_k = self._checked_settings()
        return self._plan(Problem.of(as_interactions(X).matrix), self._backend(), top_k)

    def _checked_settings(self) -> tuple[float, int | None]:
        lambda_l2 = checks.penalty("lambda_l2", self.lambda_l2, may_be_zero=False)
        return lambda_l2, checks.optional_whole_number("top_k", self.top_k)

    def _plan(self, problem: Problem, backend: Backend, top_k: int | None) -> EasePlan:
        n = problem.n_items
        matrix = 4 * n * n
        n_workers = backend.n_threads if backend.on_host else 1
        inverting = matrix + workspace_bytes(backend.algebra, n, n_workers)
        finishing = matrix + _BYTES_PER_KEPT_WEIGHT * n * min(top_k or 0, n - 1)  # on the host
        needed = max(backend.gram_bytes(problem), inverting, finishing if backend.on_host else 0)
        available = memory_budget(backend, self.memory_limit)
        what = f"EASE on {n:,} items"
        require_memory(needed, available, what, _MEMORY_REMEDY)
        if not backend.on_host:
            require_memory(finishing, host_budget(), f"On the host, {what}", _MEMORY_REMEDY)
        return EasePlan(backend.name, (problem.n_users, n), problem.n_entries, needed, available)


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


def _row_blocks(n: int) -> list[slice]:
    return [slice(first, first + _ROWS_PER_TASK) for first in range(0, n, _ROWS_PER_TASK)]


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
    kept: dict[int, tuple[Indices, Floats]] = {}

    def prune(columns: slice) -> None:
        for column in range(n)[columns]:
            weights = matrix[column] / -matrix[column, column]
            weights[column] = 0
            items = _largest(np.abs(weights), min(top_k, n))
            kept[column] = items, weights[items]

    run_all(prune, _row_blocks(n), n_threads)
    items, weights = zip(*(kept[column] for column in range(n)), strict=True)
    indptr = offsets_of(np.array([len(each) for each in items]))
    return Rows(indptr, np.concatenate(items), np.concatenate(weights)).to_csr(n).T.tocsr()


def _largest(magnitudes: Floats, k: int) -> Indices:
    """The places of the k largest above zero. The lowest place wins a tie."""
    least = np.partition(magnitudes, -k)[-k]
    above = np.flatnonzero(magnitudes > least)
    tied = np.flatnonzero(magnitudes == least)[: k - len(above) if least > 0 else 0]
    return np.concatenate([above, tied]).astype(np.int32)
