"""Each path of the two solvers, held to the conditions of optimality in float64."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.limits import WARP
from oxicuda_py.backends.cuda.selfcheck.sample import N_ITEMS, ratings, with_limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import Settings
from oxicuda_py.sparse.rows import Rows

_LAMBDA_L1, _TOL, _MAX_UPDATES = 0.5, 1e-4, 10_000
_COLUMNS = np.array([0, 30, 150, 290], np.int32)
_N_WORKERS = 3
_SUPPORT_FITS = {"working_set": 128, "newcomers": 16}
_SUPPORT_OVERFLOWS = {"working_set": 12, "newcomers": 4}
_CRAMPED = {"scratch_per_warp": 0, "residual_threads": ((None, WARP),)}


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
    _Route("gram", "signed", _SUPPORT_OVERFLOWS, resumed=True),
    _Route("residual", "binary", {"direct_share": 2}, n_head=8),
    _Route("residual", "weighted", {"direct_share": 0}, resumed=True, lambda_l2=20),
    _Route("residual", "weighted", _CRAMPED, n_head=8),
    _Route("residual", "weighted", {"direct_share": 2, "max_sweeps": 1, **_SUPPORT_FITS}, n_head=8),
    _Route("residual", "signed", {"max_sweeps": 0}, n_head=8, resumed=True),
    _Route("gram", "ordered", _SUPPORT_FITS, resumed=True),
    _Route("residual", "ordered", {"direct_share": 2}, resumed=True),
    _Route("residual", "ordered", {"max_sweeps": 1}, n_head=8),
]


def check_solvers(backend: CudaBackend) -> None:
    rated = ratings()
    signed = rated.copy()
    signed.data -= 2.5
    problems = {
        "binary": Problem.of(rated.sign()),
        "weighted": Problem.of(rated).normalized(0.5, 0.5),
        "signed": Problem.of(signed),
    }
    problems["ordered"] = problems["weighted"].with_linear_term(_random_term())
    backend = _with_a_column_for_each_width(backend, problems["binary"])
    for route in _ROUTES:
        _check_route(with_limits(backend, **route.limits), problems[route.values], route)


def _random_term() -> Rows:
    """It also links items that share no user, and items that have none."""
    draws = np.random.default_rng(1).random((N_ITEMS, N_ITEMS), np.float32)
    np.fill_diagonal(draws, 0)
    return Rows.of(sp.csr_array(100 * draws * (draws < 0.2)))


def _with_a_column_for_each_width(backend: CudaBackend, problem: Problem) -> CudaBackend:
    widths = [threads for _, threads in backend.limits.residual_threads]
    bounds = np.sort(problem.candidate_bounds[_COLUMNS]).tolist()
    ceilings = [*bounds[len(bounds) - len(widths) + 1 :], None]
    tiers = tuple(zip(ceilings, widths, strict=True))
    return with_limits(backend, residual_threads=tiers, candidates_per_warp=4)


def _check_route(backend: CudaBackend, problem: Problem, route: _Route) -> None:
    x = problem.by_user.to_csr(N_ITEMS).astype(np.float64)
    gram = (x.T @ x).toarray()
    linear = gram if problem.linear_term is None else problem.linear_term.to_csr(N_ITEMS).toarray()
    free = np.arange(N_ITEMS) != _COLUMNS[:, np.newaxis]
    start = allowed = None
    if route.resumed:
        draws = np.random.default_rng(0).random(free.shape, np.float32)
        start, allowed = (Rows.of(sp.csr_array(draws * (draws < share))) for share in (0.05, 0.2))
        free &= draws < 0.2
    options = {"n_head": route.n_head} if route.solver == "residual" else {}
    prepared = backend.prepare(route.solver, problem, _N_WORKERS, **options)
    settings = Settings(_LAMBDA_L1, route.lambda_l2, _TOL, _MAX_UPDATES)
    with backend.gpu.active():
        found, _, max_step = prepared.solve(_COLUMNS, settings, start, allowed)
        found, reported = backend.row_algebra.download(found), backend.gpu.cupy.asnumpy(max_step)

    weights = found.to_csr(N_ITEMS)
    weights.check_format()
    w, ridge = weights.toarray().astype(np.float64), route.lambda_l2 * problem.ridge_scales
    with np.errstate(invalid="ignore"):  # Weights that diverged give NaN, which fails below.
        slopes = linear[_COLUMNS] - _LAMBDA_L1 - w @ gram - ridge * w
        steps = np.abs(free * np.maximum(slopes / (gram.diagonal() + ridge), -w)).max(axis=1)
    is_optimal = (steps < _TOL).all() and not w[~free].any()
    if not (is_optimal and np.allclose(reported, steps, rtol=0, atol=_TOL / 10)):
        raise ArithmeticError(f"the {route.solver} solver is wrong on {route.values} data")
