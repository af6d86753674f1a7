"""Solving batches of columns in this process."""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.protocol import Backend, Prepared, Settings
from oxicuda_py.backends.selection import backend_for
from oxicuda_py.host.threads import as_finished
from oxicuda_py.parameters import SlimParameters, memory_bytes
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.neighbors import NeighborSearch
from oxicuda_py.training.planner import plan_fit
from oxicuda_py.training.starts import without_wild_rows


class _Ready(NamedTuple):
    arrangement: Arrangement  # on the backend
    loops: Prepared
    turns: threading.Semaphore


class Engine:
    """A backend, its plan, and X prepared on it once it is needed, for any penalties."""

    def __init__(
        self,
        arrangement: Arrangement,
        parameters: SlimParameters,
        host_limit: int | None = None,
        backend: Backend | None = None,
    ) -> None:
        """`host_limit` is the memory that is left to a Dask worker's process."""
        self._arrangement = arrangement
        self._backend = backend or backend_for(parameters)
        if host_limit and self._backend.on_host:
            limit = min(host_limit, memory_bytes(parameters) or host_limit)
            parameters = replace(parameters, memory_limit=limit)
        self.plan, self.solver = plan_fit(
            arrangement.problem, arrangement.nbytes, self._backend, parameters, host_limit
        )
        self.parallelism = self.plan.n_workers if self._backend.on_host else 1
        self._neighbors = NeighborSearch(arrangement)
        self._ready: _Ready | None = None
        self._preparing = threading.Lock()

    @property
    def arrangement(self) -> Arrangement:
        """On the backend."""
        return self._prepare().arrangement

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: Rows | None
    ) -> Results:
        """The results come to the host, each while the next is solved."""

        def solve(columns: Indices) -> SolvedColumns:
            return self.solve(columns, parameters, self.arrangement.ranked_rows(start, columns))

        if batches:
            yield from as_finished(solve, batches, self._prepare().loops.concurrency)

    def run_on_device(
        self, batches: list[Indices], parameters: SlimParameters, start: Rows | None
    ) -> Results:
        """The results stay there. No batch begins while the last is in use: they share memory."""

        def solve(columns: Indices) -> SolvedColumns:
            return self._solve(columns, parameters, self.arrangement.ranked_rows(start, columns))

        for columns in batches:
            yield from as_finished(solve, [columns], 1)

    def solve(
        self, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> SolvedColumns:
        """Solve one batch, given by rank, for the host. Any number of threads may call this."""
        ready = self._prepare()
        with ready.turns:
            return self._solve(columns, parameters, start).downloaded(ready.arrangement.algebra)

    def _solve(
        self, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> SolvedColumns:
        arrangement, loops, _ = self._prepare()
        algebra, problem = arrangement.algebra, arrangement.problem
        max_updates = min(parameters.max_iter * problem.n_items, 2**62 - 1)
        settings = Settings(parameters.lambda_l1, parameters.lambda_l2, parameters.tol, max_updates)
        allowed = None
        if parameters.max_neighbors is not None:
            n_threads = max(1, self._backend.n_threads // loops.concurrency)
            allowed = self._neighbors.nearest(columns, parameters.max_neighbors, n_threads)
        with algebra.active():
            if start is not None:
                start = without_wild_rows(start, columns, arrangement, parameters.lambda_l2)
            weights, n_updates, max_step = loops.solve(columns, settings, start, allowed)
            scales = algebra.xp.maximum(algebra.largest_values(weights).astype(np.float64), 1)
            converged = max_step < parameters.tol * scales
            algebra.renumber(weights, arrangement.numbering.original)
            if parameters.top_k is not None:
                weights = algebra.keep_largest(weights, parameters.top_k)
        return SolvedColumns(arrangement.original[columns], weights, converged, n_updates, max_step)

    def _prepare(self) -> _Ready:
        with self._preparing:
            if self._ready is None:
                moved = self._arrangement.moved_to(self._backend.row_algebra)
                loops = self.solver.prepare(self._backend, moved.problem, self.plan.n_workers)
                self._ready = _Ready(moved, loops, threading.Semaphore(loops.concurrency))
            return self._ready
