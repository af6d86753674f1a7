"""The self-check: a GPU is used only after every kernel has matched the reference on it."""

from dataclasses import replace
from functools import cache

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda import limits, remedies
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import Prepared, Settings
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.errors import BackendUnavailable
from oxicuda_py.sparse.rows import Rows

_SETTINGS = Settings(lambda_l1=0.5, lambda_l2=20.0, tol=1e-5, max_updates=10_000)
_WEIGHT_TOLERANCE = 1e-3
_N_USERS, _N_ITEMS, _N_HEAD, _N_WORKERS = 48, 40, 4, 2
_COLUMNS = np.array([0, 17, 39], np.int32)


class Mismatch(Exception):
    """A kernel ran, and gave another answer than the reference."""


def require_parity(gpu: Gpu) -> None:
    """A pass is remembered. A failure is not, as its cause may be a GPU that is full for now."""
    try:
        _check(gpu)
    except Exception as error:  # CuPy, NVRTC, cuBLAS and the driver each have their own kinds
        raise BackendUnavailable(remedies.for_self_check(error)) from error


@cache
def _check(gpu: Gpu) -> None:
    draws = np.random.default_rng(0).integers(-12, 6, (_N_USERS, _N_ITEMS))
    ratings = sp.csr_array(np.maximum(draws, 0).astype(np.float32))
    # Small limits send this small problem down the paths that large ones take.
    small = replace(limits.DEFAULT, working_set=16, newcomers=8, max_sweeps=2, small_k=4)
    backend = CudaBackend(gpu, 1, small)
    _check_gram(backend, ratings)
    _check_solvers(backend, Problem.of(ratings).normalized(0.5, 0.5))
    _check_ranking(backend, ratings)


def _check_gram(backend: CudaBackend, ratings: sp.csr_array) -> None:
    for matrix, cost in ((ratings, np.inf), (ratings, 0), (ratings.sign(), 0)):
        forced = CudaBackend(backend.gpu, 1, replace(backend.limits, sparse_product_cost=cost))
        with backend.gpu.active():
            gram = forced.gram(Problem.of(matrix)).get()
        if not np.array_equal(gram, (matrix.T @ matrix).toarray()):
            raise Mismatch("the Gram matrix differs from the reference")


def _check_solvers(backend: CudaBackend, problem: Problem) -> None:
    def weights(prepared: Prepared) -> np.ndarray:
        solution = prepared.solve(_COLUMNS, _SETTINGS, None, None)
        with backend.gpu.active():
            return Rows(*map(backend.gpu.cupy.asnumpy, solution.weights)).to_csr(_N_ITEMS).toarray()

    reference = ReferenceBackend(1)
    expected = weights(reference.prepare("gram", problem, 1))
    with_head = reference.gram(problem)[:, :_N_HEAD]
    among_head, with_head[:_N_HEAD] = with_head[:_N_HEAD].copy(), 0
    head = HeadRows(among_head, Rows.of(sp.csr_array(with_head)))
    for solver, precomputed in {"gram": {}, "residual": {"head": head}}.items():
        found = weights(backend.prepare(solver, problem, _N_WORKERS, **precomputed))
        if not np.allclose(found, expected, rtol=0, atol=_WEIGHT_TOLERANCE):
            raise Mismatch(f"the {solver} solver differs from the reference")


def _check_ranking(backend: CudaBackend, ratings: sp.csr_array) -> None:
    weights, histories = ratings[:_N_ITEMS], Rows.of(ratings[-3:])
    for form in (weights, weights.toarray()):
        for k in (3, _N_ITEMS):
            expected = ReferenceBackend(1).ranker(form).top_k(histories, histories, None, k)
            ranked = backend.ranker(form).top_k(histories, histories, None, k)
            if not all(map(np.array_equal, ranked, expected)):
                raise Mismatch("the ranking differs from the reference")
