"""Solving batches of columns in this process."""

import threading
from dataclasses import replace

import numpy as np

from oxicuda_py.backends.protocol import Prepared, Settings
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.host.jit import entry_point
from oxicuda_py.host.threads import as_finished
from oxicuda_py.parameters import SlimParameters, memory_bytes
from oxicuda_py.sparse.access import span
from oxicuda_py.sparse.pruning import keep_largest
from oxicuda_py.sparse.rearrange import renumber
from oxicuda_py.sparse.rows import Doubles, Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.neighbors import NeighborSearch
from oxicuda_py.training.planner import plan_fit
from oxicuda_py.training.starts import without_wild_rows


class Engine:
    """A backend, its plan, and X prepared on it once it is needed, for any penalties."""

    def __init__(
        self, arrangement: Arrangement, parameters: SlimParameters, host_limit: int | None = None
    ) -> None:
        """`host_limit` is the memory that is left to a Dask worker's process."""
        self._arrangement = arrangement
        self._backend = select_backend(parameters.backend, parameters.device, parameters.n_threads)
        if host_limit and self._backend.on_host:
            limit = min(host_limit, memory_bytes(parameters) or host_limit)
            parameters = replace(parameters, memory_limit=limit)
        self.plan, self.solver = plan_fit(
            arrangement.problem, arrangement.nbytes, self._backend, parameters, host_limit
        )
        self.parallelism = self.plan.n_workers if self._backend.on_host else 1
        self._neighbors = NeighborSearch(arrangement)
        self._prepared: tuple[Prepared, threading.Semaphore] | None = None
        self._preparing = threading.Lock()

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: Rows | None
    ) -> Results:
        def solve(columns: Indices) -> SolvedColumns:
            return self.solve(columns, parameters, self._arrangement.ranked_rows(start, columns))

        if batches:
            yield from as_finished(solve, batches, self._prepare()[0].concurrency)

    def solve(
        self, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> SolvedColumns:
        """Solve one batch, given by rank. Any number of threads may call this."""
        prepared, turns = self._prepare()
        max_updates = min(parameters.max_iter * self._arrangement.problem.n_items, 2**62 - 1)
        settings = Settings(parameters.lambda_l1, parameters.lambda_l2, parameters.tol, max_updates)
        with turns:
            if start is not None:
                start = without_wild_rows(
                    start, columns, self._arrangement.problem, parameters.lambda_l2
                )
            allowed = None
            if parameters.max_neighbors is not None:
                n_threads = max(1, self._backend.n_threads // prepared.concurrency)
                allowed = self._neighbors.nearest(columns, parameters.max_neighbors, n_threads)
            weights, n_updates, max_step = prepared.solve(columns, settings, start, allowed)
        converged = max_step < parameters.tol * _step_scales(weights)
        original = self._arrangement.original
        renumber(weights, original)
        if parameters.top_k is not None:
            weights = keep_largest(weights, parameters.top_k)
        return SolvedColumns(original[columns], weights, converged, n_updates, max_step)

    def _prepare(self) -> tuple[Prepared, threading.Semaphore]:
        with self._preparing:
            if self._prepared is None:
                problem = self._arrangement.problem
                prepared = self.solver.prepare(self._backend, problem, self.plan.n_workers)
                self._prepared = prepared, threading.Semaphore(prepared.concurrency)
            return self._prepared


@entry_point
def _step_scales(weights: Rows) -> Doubles:
    """max(1, the largest weight) for each column."""
    scales = np.ones(len(weights.indptr) - 1)
    for row in range(len(scales)):
        for entry in span(weights, row):
            if weights.values[entry] > scales[row]:
                scales[row] = weights.values[entry]
    return scales
