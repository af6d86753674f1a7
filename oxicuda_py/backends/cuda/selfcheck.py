"""The self-check: a GPU is used only after every path of every kernel has been right on it.

Shrunken limits send its small data down the paths of large data.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.installation import explained_by, self_check_remedy
from oxicuda_py.backends.cuda.limits import WARP
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Settings
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.sparse.rows import Rows

_N_USERS, _N_ITEMS, _N_KEPT = 96, 300, 9
_LAMBDA_L1, _TOL, _MAX_UPDATES = 0.5, 1e-4, 10_000
_COLUMNS = np.array([0, 30, 150, 290], np.int32)
_SUPPORT_FITS = {"working_set": 128, "newcomers": 16}


class _Route(NamedTuple):
    solver: str
    values: str
    limits: dict[str, Any]
    n_head: int = 0
    resumed: bool = False  # from a start, and with only some items allowed
    lambda_l2: float = 100


_ROUTES = [
    _Route("gram", "weighted", _SUPPORT_FITS),
    _Route("gram", "binary", {"greedy_threads": WARP}),  # so that each thread fills all its slots
    _Route("gram", "signed", {"working_set": 12, "newcomers": 4}, resumed=True),
    _Route("gram", "ordered", _SUPPORT_FITS, resumed=True),
    _Route("residual", "binary", {"direct_share": 2}, n_head=8),
    _Route("residual", "weighted", {"direct_share": 0}, resumed=True, lambda_l2=20),
    _Route("residual", "weighted", {"scratch_per_warp": 0, "widths": ((None, WARP),)}, n_head=8),
    _Route("residual", "weighted", {"direct_share": 2, "max_sweeps": 1, **_SUPPORT_FITS}, n_head=8),
    _Route("residual", "signed", {"max_sweeps": 0}, n_head=8, resumed=True),
    _Route("residual", "ordered", {"direct_share": 2}, resumed=True),
    _Route("residual", "ordered", {"max_sweeps": 1}, n_head=8),
]


@cache
def check_kernels(gpu: Gpu) -> None:
    """A pass is remembered. A failure is not, as its cause may be a GPU that is full for now."""
    # Items fall in popularity, from one that most users have to some that nobody has.
    rng = np.random.default_rng(0)
    present = rng.random((_N_USERS, _N_ITEMS)) < 0.9 * np.arange(1, _N_ITEMS + 1) ** -0.6
    ratings = sp.csr_array((present * rng.integers(1, 6, present.shape)).astype(np.float32))
    with explained_by(self_check_remedy), gpu.active():
        backend = CudaBackend(gpu, 1)
        _check_rows(backend, ratings[:12, :70])
        _check_gram(backend, ratings[:, :70])
        _check_strongest(backend, ratings[:12, :40])
        _check_solvers(backend, ratings)
        _check_ranking(backend, ratings[:, :_N_USERS])


def _require(what: str, found: Array | Rows, expected: Array) -> None:
    """`found` is on the device, and `expected` is dense and on the host."""
    if isinstance(found, Rows):
        for part, wanted in zip(found, _rows(expected), strict=True):
            _require(what, part, wanted)
    elif not np.array_equal(found.get(), expected):
        raise ArithmeticError(f"{what} differs from the reference")


def _rows(dense: np.ndarray) -> Rows:
    return Rows.of(sp.csr_array(dense))


def _pruned(dense: np.ndarray) -> np.ndarray:
    return dense * (np.argsort(np.argsort(-dense, kind="stable")) < _N_KEPT)


def _with_limits(backend: CudaBackend, **changes: Any) -> CudaBackend:
    return CudaBackend(backend.gpu, 1, replace(backend.limits, **changes))


def _check_rows(backend: CudaBackend, matrix: sp.csr_array) -> None:
    """Each operation on sparse rows, as a fit strings them together."""
    algebra, x, (n_users, n_items) = backend.row_algebra, matrix.toarray(), matrix.shape
    # From 128 elements, CuPy compiles these with CUB's headers, which an install may lack.
    for name in ("all", "any", "sum"):
        _require("a reduction", getattr(algebra.to_device(x > 0), name)(), getattr(x > 0, name)())

    rows = algebra.upload_interactions(matrix)
    _require("the count", algebra.count(rows.indices, n_items), (x > 0).sum(axis=0))
    problem = Problem.of_rows(rows, algebra.transpose(rows, n_items), algebra)
    _require("the transpose", problem.by_item, x.T)
    _require("the reach", algebra.to_device(problem.reach), (x > 0).sum(axis=1) @ (x > 0))
    _require("the norm", problem.norms, norms := (x**2).sum(axis=0))
    _require("the weighted norm", algebra.weighted_squares(rows, problem.norms), x**2 @ norms)
    _require("the maximum", algebra.largest_values(rows), x.max(axis=1))
    _require("the pruning", algebra.keep_largest(rows, _N_KEPT), _pruned(x))

    by_row, by_column = (np.linspace(1, 2, size, dtype=np.float32) for size in x.shape)
    scaled = algebra.scaled(rows, algebra.to_device(by_row), algebra.to_device(by_column))
    _require("the scaling", scaled, x * by_row[:, np.newaxis] * by_column)

    halves = [algebra.numbers(np.arange(first, n_users, 2, dtype=np.int32)) for first in (1, 0)]
    _require("the join", algebra.join([(at, algebra.take(rows, at)) for at in halves], n_users), x)

    (among_head, with_tail), gram = algebra.head_rows(problem, 40), x.T @ x[:, :40]
    _require("the head", among_head, gram[:40])
    gram[:40] = 0
    _require("the head", with_tail, gram)


def _check_gram(backend: CudaBackend, rated: sp.csr_array) -> None:
    """By SYRK in two chunks of users, and by the sparse product in several tiles."""
    in_parts = {"chunk_bytes": 4 * 70 * (_N_USERS // 2 + 1), "gram_tile_bytes": 4 * 69}
    for x in (rated, rated.sign()):
        for cost in (np.inf, 0):
            gram = _with_limits(backend, sparse_product_cost=cost, **in_parts).gram(Problem.of(x))
            _require("the Gram matrix", gram, (x.T @ x).toarray())


def _check_strongest(backend: CudaBackend, rated: sp.csr_array) -> None:
    """In a plain array, and in a hash table with counts, of which many are equal."""
    for x, direct_share, floor in ((rated, 0, 15), (rated.sign(), 2, 0)):
        problem, gram = Problem.of(x), (x.T @ x).toarray()
        np.fill_diagonal(gram, 0)
        forced = _with_every_width(backend, problem.gram_row_bounds, direct_share=direct_share)
        found = forced.strongest_gram_rows(problem, _N_KEPT, floor)
        _require("the choice of neighbors", found, _pruned(gram * (gram > floor)))


def _with_every_width(backend: CudaBackend, bounds: np.ndarray, **changes: Any) -> CudaBackend:
    """Each of the wider blocks gets the tasks with one of the largest bounds."""
    threads = [width for _, width in backend.limits.widths]
    ceilings = [*np.unique(bounds)[1 - len(threads) :].tolist(), None]
    return _with_limits(backend, widths=tuple(zip(ceilings, threads, strict=True)), **changes)


def _check_solvers(backend: CudaBackend, rated: sp.csr_array) -> None:
    signed, weighted = rated.copy(), Problem.of(rated).normalized(0.5, 0.5)
    signed.data -= 2.5
    # This term also links items that share no user, and items that have none.
    draws = np.random.default_rng(1).random((_N_ITEMS, _N_ITEMS), np.float32)
    np.fill_diagonal(draws, 0)
    problems = {"binary": Problem.of(rated.sign()), "signed": Problem.of(signed)}
    problems["weighted"] = weighted
    problems["ordered"] = weighted.with_linear_term(_rows(100 * draws * (draws < 0.2)))
    backend = _with_every_width(backend, weighted.candidate_bounds[_COLUMNS], candidates_per_warp=4)
    for route in _ROUTES:
        _check_route(_with_limits(backend, **route.limits), problems[route.values], route)


def _check_route(backend: CudaBackend, problem: Problem, route: _Route) -> None:
    """The weights must meet the conditions of optimality in float64."""
    x, term = problem.by_user.to_csr(_N_ITEMS).astype(np.float64), problem.linear_term
    gram = (x.T @ x).toarray()
    linear = gram if term is None else term.to_csr(_N_ITEMS).toarray()
    free = np.arange(_N_ITEMS) != _COLUMNS[:, np.newaxis]
    start = allowed = None
    if route.resumed:
        draws = np.random.default_rng(0).random(free.shape, np.float32)
        start, allowed = (_rows(draws * (draws < share)) for share in (0.05, 0.2))
        free &= draws < 0.2
    options = {"n_head": route.n_head} if route.solver == "residual" else {}
    prepared = backend.prepare(route.solver, problem, n_workers=3, **options)
    settings = Settings(_LAMBDA_L1, route.lambda_l2, _TOL, _MAX_UPDATES)
    found, _, reported = prepared.solve(_COLUMNS, settings, start, allowed)

    weights = backend.row_algebra.download(found).to_csr(_N_ITEMS)
    weights.check_format()
    w, ridge = weights.toarray().astype(np.float64), route.lambda_l2 * problem.ridge_scales
    with np.errstate(invalid="ignore"):  # Weights that diverged give NaN, which fails below.
        slopes = linear[_COLUMNS] - _LAMBDA_L1 - w @ gram - ridge * w
        steps = np.abs(free * np.maximum(slopes / (gram.diagonal() + ridge), -w)).max(axis=1)
    is_reported = np.allclose(backend.row_algebra.to_host(reported), steps, rtol=0, atol=_TOL / 10)
    if not ((steps < _TOL).all() and is_reported and not w[~free].any()):
        raise ArithmeticError(f"the {route.solver} solver is wrong on {route.values} data")


def _check_ranking(backend: CudaBackend, weights: sp.csr_array) -> None:
    weights.data -= 1.5
    histories = _rows(weights[-3:].toarray() * [[0], [1], [1]])  # The first user has no history.
    pool = np.arange(0, _N_USERS, 3, dtype=np.int32)
    # The shortlist, a shortlist that overflows, and more than there are to choose from.
    requests = [({}, None, 5), ({"shortlist": 2}, pool, 5), ({"small_k": 4}, None, _N_USERS)]
    for form in (weights, weights.toarray()):
        for limits, eligible, k in requests:
            expected, ranked = (
                each.ranker(form).top_k(histories, histories, eligible, k)
                for each in (ReferenceBackend(1), _with_limits(backend, **limits))
            )
            if not all(map(np.array_equal, ranked, expected)):
                raise ArithmeticError("the ranking differs from the reference")
