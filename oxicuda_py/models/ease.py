"""EASE, the closed-form ridge sibling of SLIM (Steck, 2019)."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.algebra import Array, add_to_diagonal
from oxicuda_py.backends.inverse import negated_inverse, workspace_bytes
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.errors import InvalidLambda, argument
from oxicuda_py.host.memory import memory_budget, require_memory
from oxicuda_py.host.threads import run_all
from oxicuda_py.models.fitter import Fitter, Solved
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.models.training_data import training_data
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows, transpose
from oxicuda_py.parameters import EaseParameters, checked, memory_bytes
from oxicuda_py.sparse.rows import Floats, Rows
from oxicuda_py.training.device_data import DeviceData, weighted_problem
from oxicuda_py.training.plan import ENTRY_BYTES, Claim, Plan, for_claims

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
    lambda_l2 : float, optional
        The ridge penalty, above 0. It is not divided by the number of users. By default it is
        twice the diagonal of XᵀX for a typical entry's item. `lambda_l2_` has the value in use.
    user_normalization, item_normalization, rarity_shift, half_life, popularity_blend, fade
        As for `SLIM`.
    repeats, repeat_weight, kind_weights, own_weights, together, feature_weight, fill_popular
        Likewise.
    row_top_k : int, optional
        Keep only each history item's strongest weights. It loses less than `top_k`.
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
    weights_ : ndarray of float32, items × items, or scipy.sparse.csr_array if it is pruned
    item_ids_, item_popularity_, rule_, backend_
        As for every recommender.
    """

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        item_features: Any = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Compute the weights.

        Parameters
        ----------
        X : Interactions, path, DataFrame, or a sparse or dense matrix of users × items
        y : None
            Ignored.
        item_features : DataFrame or path, optional
            A table of items: their ids, then names, categories or tags, in any number of rows.
            Those that X lacks join the catalogue.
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
        self._fit_with(self._fitter(X, item_features), progress=progress)
        return self

    def plan(self, X: Any, *, item_features: Any = None) -> Plan:
        """How `fit` would run on this machine, or the error that it would raise for memory.

        Parameters
        ----------
        X, item_features : as in `fit`

        Returns
        -------
        Plan
            With `backend`, and `memory_needed` and `memory_available` in bytes. Print it for a
            description.
        """
        fitter = self._fitter(X, item_features)
        backend, problem, _, parameters = weighted_problem(fitter.matrix, fitter.parameters())
        return _plan(problem, backend, parameters, fitter.claims(parameters))

    def _fitter(self, X: Any, item_features: Any) -> "EaseFitter":
        on_device = DeviceData.of(X, checked(self)) if item_features is None else None
        return EaseFitter(self, on_device or training_data(X, item_features, self.together))


class EaseFitter(Fitter):
    kind, parameter_class = "EASE", EaseParameters

    def solve(self, parameters: EaseParameters, **options: Any) -> Solved:
        backend, problem, popularity, parameters = weighted_problem(self.matrix, parameters)
        _plan(problem, backend, parameters, self.claims(parameters))
        report = options.get("progress") or (lambda _done: None)
        report(0.0)
        matrix = _invert(
            backend, problem, parameters.lambda_l2, lambda done: report(_SHARE_OF_INVERSE * done)
        )
        with backend.algebra.active():
            matrix = backend.algebra.to_host(matrix)
        weights = _weights(matrix, parameters, backend.n_threads)
        report(1.0)
        return Solved(
            weights, popularity, {"backend_": backend.name, "lambda_l2_": parameters.lambda_l2}
        )


def _plan(
    problem: Problem, backend: Backend, parameters: EaseParameters, claims: tuple[Claim, ...]
) -> Plan:
    n, top_k = problem.n_items, parameters.top_k or parameters.row_top_k
    matrix = 4 * n * n
    n_workers = backend.n_threads if backend.on_host else 1
    inverting = matrix + workspace_bytes(backend.algebra, n, n_workers)
    finishing = matrix + _BYTES_PER_KEPT_WEIGHT * n * min(top_k or 0, n - 1)  # on the host
    for claim in claims:  # Features are added to a copy of W.
        weights = (ENTRY_BYTES + claim.per_weight) * n * min(top_k, n) if top_k else 2 * matrix
        finishing = max(finishing, weights + claim.beside)
    needed = max(backend.gram_bytes(problem), inverting, finishing if backend.on_host else 0)
    held = 0 if problem.on_host else problem.device_bytes
    needed, available = (
        needed + held,
        memory_budget(backend.free_memory(), memory_bytes(parameters), held),
    )
    what, remedy = for_claims(f"EASE on {n:,} items", _MEMORY_REMEDY, claims)
    require_memory(needed, what, remedy, available)
    if not backend.on_host:
        require_memory(finishing, f"On the host, {what}", remedy)
    sizes = (problem.n_users, n), problem.n_entries, needed, available
    work = f"one matrix inverse, {n**3:.2g} floating-point operations"
    return Plan(backend.name, "inverse", *sizes, work)


def _invert(
    backend: Backend, problem: Problem, lambda_l2: float, progress: Callable[[float], None]
) -> Array:
    """−P, on the backend."""
    algebra, matrix = backend.algebra, backend.gram(problem)
    with algebra.active():
        norms, scales = algebra.to_device(problem.norms), algebra.to_device(problem.ridge_scales)
        ridge = lambda_l2 * scales
        add_to_diagonal(algebra, matrix, ridge.astype(np.float32))
        if negated_inverse(algebra, matrix, progress):
            inflation = -matrix.diagonal() * (norms + ridge)
            if ((inflation > 0) & (inflation <= MAX_INFLATION)).all():
                return matrix
        # P_jj ≤ 1/λ₂, so this penalty keeps the inflation in bounds whatever the data.
        enough = max(2 * float((norms / scales).max()) / MAX_INFLATION, 10 * lambda_l2)
    raise InvalidLambda(
        f"{argument('lambda_l2', lambda_l2)} is too small for this data: some items are so nearly "
        f"alike that float32 cannot invert XᵀX + λ₂I. Raise it to about {enough:.1g}. Large values "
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


def _weights(matrix: Floats, parameters: EaseParameters, n_threads: int) -> sp.csr_array | Floats:
    """W from −P, which it overwrites."""
    n, top_k, row_top_k = len(matrix), parameters.top_k, parameters.row_top_k
    if top_k is None:
        dense = _dense_weights(matrix, n_threads)
        if row_top_k is None:
            return dense
        rows = _pruned_rows(dense, row_top_k, n_threads)
    else:
        # P is symmetric, so row j over P_jj is W's column j.
        matrix /= -matrix.diagonal()[:, np.newaxis]
        np.fill_diagonal(matrix, 0)
        rows = transpose(_pruned_rows(matrix, top_k, n_threads), n, n_threads)
    pruned = keep_largest(rows, row_top_k or n).to_csr(n)
    pruned.eliminate_zeros()
    return pruned


def _pruned_rows(matrix: Floats, k: int, n_threads: int) -> Rows:
    n, parts = len(matrix), []

    def prune(block: slice) -> None:
        numbers = np.arange(*block.indices(n), dtype=np.int32)
        parts.append((numbers, keep_largest(Rows.of_dense(matrix[block]), k)))

    run_all(prune, _row_blocks(n, _ROWS_PRUNED_AT_ONCE), n_threads)
    return join_rows(parts, n)
