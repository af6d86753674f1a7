"""Solving batches of columns in this process."""

import threading
from dataclasses import replace

import numpy as np

from oxicuda_py.backends.protocol import Prepared
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.host.jit import entry_point, span
from oxicuda_py.host.rows import Doubles, Indices, Rows
from oxicuda_py.host.sparse import keep_largest, renumber
from oxicuda_py.host.threads import as_finished
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.layout import Layout
from oxicuda_py.training.neighbors import NeighborSearch
from oxicuda_py.training.plan import choose_setup
from oxicuda_py.training.request import Resources, Target
from oxicuda_py.training.starts import without_wild_rows


class Engine:
    """A backend, its setup, and X prepared on it once it is needed. Any target can be solved."""

    def __init__(
        self, layout: Layout, target: Target, resources: Resources, host_limit: int | None = None
    ) -> None:
        """`host_limit` is the memory that is left to a Dask worker's process."""
        self._layout = layout
        self._backend = select_backend(resources.backend, resources.device, resources.n_threads)
        if host_limit and self._backend.on_host:
            limit = min(host_limit, resources.memory_limit or host_limit)
            resources = replace(resources, memory_limit=limit)
        self.setup = choose_setup(layout.problem, layout.nbytes, self._backend, target, resources)
        self.parallelism = self.setup.n_workers if self._backend.on_host else 1
        self._neighbors = NeighborSearch(layout)
        self._prepared: tuple[Prepared, threading.Semaphore] | None = None
        self._preparing = threading.Lock()

    def run(self, batches: list[Indices], target: Target, start: Rows | None) -> Results:
        def solve(columns: Indices) -> SolvedColumns:
            return self.solve(columns, target, self._layout.ranked_rows(start, columns))

        if batches:
            yield from as_finished(solve, batches, self._prepare()[0].concurrency)

    def solve(self, columns: Indices, target: Target, start: Rows | None) -> SolvedColumns:
        """Solve one batch, given by rank. Any number of threads may call this."""
        prepared, turns = self._prepare()
        settings = target.settings(self._layout.problem.n_items)
        with turns:
            if start is not None:
                start = without_wild_rows(start, columns, self._layout.problem, target.lambda_l2)
            allowed = None
            if target.max_neighbors is not None:
                n_threads = max(1, self._backend.n_threads // prepared.concurrency)
                allowed = self._neighbors.nearest(columns, target.max_neighbors, n_threads)
            weights, n_updates, max_step = prepared.solve(columns, settings, start, allowed)
        converged = max_step < target.tol * _step_scales(weights)
        original = self._layout.original
        renumber(weights, original)
        if target.top_k is not None:
            weights = keep_largest(weights, target.top_k)
        return SolvedColumns(original[columns], weights, converged, n_updates, max_step)

    def _prepare(self) -> tuple[Prepared, threading.Semaphore]:
        with self._preparing:
            if self._prepared is None:
                setup, problem = self.setup, self._layout.problem
                prepared = self._backend.prepare(
                    problem, setup.solver, setup.n_head, setup.n_workers
                )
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
