"""Tiny jobs that reach compiled code: for `oxicuda compile`, and beside the first search."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import product
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import oxicuda_py as ox
from oxicuda_py.errors import RecsysError, RecsysWarning

# The helper's input closes when the command ends, even by a kill, and that ends the helper too.
_HELPER = """import gc, os, threading; gc.disable()
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
from oxicuda_py.native.residual import solver; solver.solve_nothing(); os._exit(0)"""


def compile() -> None:
    """Compile ahead what fits, searches and batches of recommendations need, for images and CI.

    The CUDA kernels are compiled too if there is a GPU. NUMBA_CACHE_DIR and CUPY_CACHE_DIR say
    where the results are kept.
    """
    from oxicuda_py.backends.cuda import gpu_present
    from oxicuda_py.native.jit import cache_folder

    if (folder := cache_folder()) is None:
        raise RecsysError(
            "Compiled code cannot be kept, since no folder for it can be written. Set "
            "NUMBA_CACHE_DIR to one that can."
        )
    print(f"Compiling for the CPU into {folder}", flush=True)
    _run("the solvers", _fit_every_way)
    _run("searching and recommending", partial(_search_and_serve, "cpu"))
    if not gpu_present():
        print("There is no GPU here. On one, the CUDA kernels are compiled at their first use.")
        return
    folder = Path(os.environ.get("CUPY_CACHE_DIR", Path.home() / ".cupy" / "kernel_cache"))
    print(f"Compiling for the GPU into {folder}", flush=True)
    _run("the kernels, which passed their self-check", partial(_search_and_serve, "cuda"))


def _run(what: str, job: Callable[[], None]) -> None:
    """The jobs' own warnings, and the notice that compiling has begun, would mean nothing here."""
    began, logger = time.perf_counter(), logging.getLogger("oxicuda_py")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=RecsysWarning):
            job()
    finally:
        logger.disabled = was_disabled
    print(f"  {what}: {time.perf_counter() - began:.1f} s", flush=True)


@contextmanager
def solver_compiled_alongside(n_threads: int | None) -> Iterator[None]:
    """In the first search, a helper process compiles the usual solver, and this one the rest."""
    from oxicuda_py.host.threads import default_thread_count
    from oxicuda_py.native import jit
    from oxicuda_py.native.ranking.ranker import CpuRanker
    from oxicuda_py.native.residual import solver
    from oxicuda_py.sparse.rows import Rows

    @jit.global_compiler_lock  # Every thread of the fit arrives here.
    def after_helper(signature: Any) -> Any:
        CpuRanker(Rows.empty(1).to_csr(1)).top_k(Rows.empty(0), Rows.empty(0), None, 1)
        if helper.poll() is None:
            jit.announce(solver.__name__)
        helper.wait()
        return type(solve).compile(solve, signature)  # It loads, or compiles if the helper failed.

    solve: Any = solver.solve_tiles
    helper: Any = None
    folder = solve.stats.cache_path
    has_run = Path(folder or os.devnull, f"{jit.digest_of_compiled_sources()}.searched")
    if folder and not has_run.exists() and n_threads != 1 and default_thread_count() > 1:
        with suppress(OSError):
            helper = Popen([sys.executable, "-Pc", _HELPER], stdin=PIPE, stderr=DEVNULL)
            solve.compile = after_helper
    with helper or nullcontext():
        yield
    with suppress(OSError):
        has_run.touch()


def _fit_every_way() -> None:
    """The loops are compiled apart for each kind of value, weighting and precision."""
    import numpy as np

    from oxicuda_py.training.solvers import SOLVERS

    # Best-sellers and rare items each have loops of their own.
    popularity = np.repeat([0.3, 0.002], [64, 300])
    binary = 1.0 * (np.random.default_rng(0).random((2000, len(popularity))) < popularity)
    for x, beta in product((binary, 2 * binary), (0, 0.5)):
        ox.EASE(user_normalization=beta, backend="cpu").fit(x)
        model = ox.SLIM(lambda_l1=1, lambda_l2=100, user_normalization=beta, backend="cpu")
        for solver, tol in product(SOLVERS, (1e-2, 1e-6)):
            model.set_params(solver=solver, tol=tol).fit(x)


def _search_and_serve(backend: str) -> None:
    log = _shop_log()
    for model in (
        ox.SLIM(row_neighbors=3, top_k=3, row_top_k=3),
        ox.SLIM(order_window=2, two_hops=1, fade=1, repeats=True, repeat_weight=1),
        ox.SLIM(max_neighbors=3),
        ox.EASE(),
    ):
        grid: dict[str, Any] = {"lambda_l2": [10, 20], "user_normalization": [0.5]}
        model.set_params(backend=backend)
        fitted = ox.tune(model, log, validation="time", k=3, **grid).model
        fitted.recommend(log, k=3)
        fitted.predict(log, pairs=[(0, 0), (1, 1)])
    clicks = log.to_frame(events=True)[["user", "item", "time"]].assign(
        event=["view", "purchase"] * 75
    )
    ox.SLIM(backend=backend).fit(clicks).recommend(clicks, k=3)


def _shop_log() -> "ox.Interactions":
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    events = {"user": rng.integers(20, size=150), "item": rng.integers(12, size=150)}
    times = pd.date_range("2024-01-01", periods=150, freq="6h")
    return ox.read_interactions(pd.DataFrame({**events, "time": times}), binary=True)
