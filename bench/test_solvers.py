"""The parts of a fit on each backend, the choice of solver, and the first call's compilation."""

from functools import partial

import numpy as np
import pytest

import oxicuda_py as ox
from bench import datasets
from bench.measure import best_of, in_turns, peak_memory, rounded, timed
from oxicuda_py.backends.cuda import gpu_present
from oxicuda_py.backends.protocol import Settings
from oxicuda_py.backends.row_algebra import HostRows
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.host.threads import run_all
from oxicuda_py.training.arrangement import Arrangement

MOST_REGRET = 1.5
REFERENCE_COLUMNS = 16


@pytest.mark.parametrize("stage", ["Gram matrix", "solve", "top 20"])
@pytest.mark.parametrize("backend", ["numpy", "cpu", "cuda"])
def test_stage(record, n_threads, backend, stage):
    """On ML-100K at λ₁ = 1, λ₂ = 10. The reference solves a sample of the columns."""
    if backend == "cuda" and not gpu_present():
        pytest.skip("no NVIDIA GPU")
    X, opened = datasets.load("ml-100k"), select_backend(backend, None, n_threads)
    problem = Arrangement.of(X, HostRows(n_threads)).problem
    n_workers = opened.footprint("gram", problem).max_workers
    call, scale = partial(opened.prepare, "gram", problem, n_workers), 1
    if stage == "solve":
        prepared, columns = call(), np.arange(problem.n_items, dtype=np.int32)
        if backend == "numpy":
            scale = problem.n_items // REFERENCE_COLUMNS
            columns = columns[scale // 2 :: scale]
        settings = Settings(1.0, 10.0, 1e-4, 100 * problem.n_items)
        solve = partial(prepared.solve, settings=settings, start=None, allowed=None)
        at_once = 1 if opened.profile.shares_batches else n_workers
        batches = np.array_split(columns, 1 + 8 * (at_once - 1))
        call = partial(run_all, solve, batches, at_once)
    elif stage == "top 20":
        model = ox.SLIM(lambda_l1=1, lambda_l2=10, n_threads=n_threads).fit(X)
        call = partial(model.set_params(backend=backend).recommend, X, 20)
    seconds = rounded(scale * best_of(partial(timed, call))[1], 2)
    row = {"data": datasets.title("ml-100k"), "backend": backend, "stage": stage}
    record("stages", row | {"seconds": seconds})


@pytest.mark.parametrize(
    ("name", "l1", "l2"),
    [
        ("ml-100k", 0.01, 1),
        ("ml-1m", 1, 10),
        ("ml-1m", 0.00566, 475.9),
        ("automotive", 20, 50),
        ("movietweetings", 0.01, 1),
        ("citeulike-a", 1, 10),
    ],
)
def test_auto_takes_the_better_solver(record, n_threads, name, l1, l2):
    X = datasets.load(name)
    slim = partial(ox.SLIM, lambda_l1=l1, lambda_l2=l2, backend="cpu", n_threads=n_threads)
    solvers = ("gram", "residual")
    for solver in solvers:
        slim(solver=solver).fit(X[:, :500])
    runs = [partial(timed, slim(solver=solver).fit, X) for solver in solvers]
    times = dict(zip(solvers, in_turns(runs), strict=True))
    chosen = slim().plan(X).solver
    row = {"data": datasets.title(name), "l1": l1, "l2": l2, "auto": chosen}
    record("solvers", row | {solver: rounded(seconds) for solver, seconds in times.items()})
    assert times[chosen] <= MOST_REGRET * min(times.values())


def first_fit(X, solver):
    return timed(lambda: ox.SLIM(lambda_l1=0.01, lambda_l2=1, backend="cpu", solver=solver).fit(X))[
        1
    ]


@pytest.mark.parametrize("solver", ["gram", "residual"])
def test_the_first_call(record, monkeypatch, tmp_path, solver):
    """A tiny fit in a new process, imports included: with an empty cache, and then a filled one."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    job = (first_fit, datasets.shaped_like(200, 100, 2000), solver)
    compiling, _ = peak_memory(*job)
    cached, _ = peak_memory(*job)
    record(
        "first_call",
        {"solver": solver, "compiling": rounded(compiling, 2), "cached": rounded(cached, 2)},
    )
