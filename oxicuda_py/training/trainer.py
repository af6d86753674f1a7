"""A whole fit: X in, W and its convergence report out."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.host.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.training.batching import column_shares, cut_batches, tiled_order
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.columns import ColumnStore
from oxicuda_py.training.distributed import Cluster
from oxicuda_py.training.engine import Engine
from oxicuda_py.training.layout import Layout
from oxicuda_py.training.request import Resources, Target

# A batch should be long beside its overhead, and short enough for progress and Ctrl-C.
HOST_BATCH_SECONDS = 0.03
REMOTE_BATCH_SECONDS = 0.5  # on a device or a Dask worker
# With fewer, the last batch would leave the other workers idle for long.
LEAST_BATCHES_PER_WORKER = 16


class Fit(NamedTuple):
    weights: sp.csr_array
    converged: NDArray[np.bool_]
    n_updates: Offsets
    max_step: Floats


class Trainer:
    """X, planned for one target and kept ready, so that fits for other penalties can share it."""

    def __init__(
        self, matrix: sp.csr_array, target: Target, resources: Resources, client: Any = None
    ) -> None:
        self._n_threads = resources.n_threads or default_thread_count()
        self._layout = Layout.of(matrix, self._n_threads)
        self._runner: Engine | Cluster = (
            Engine(self._layout, target, resources)
            if client is None
            else Cluster(client, self._layout, target, resources)
        )
        self._setup = self._runner.setup
        self.plan = self._setup.plan(self._layout.problem)

    def fit(
        self,
        target: Target,
        start: Rows | None = None,
        checkpoint: Checkpoint | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Fit:
        """`start` has a row of weights for each column."""
        layout = self._layout
        store = ColumnStore(layout.problem.n_items, self._setup.weights_budget)
        if checkpoint is not None:
            for solved in checkpoint.open(self.plan):
                store.add(solved)

        report = progress or (lambda fraction: None)
        shares = column_shares(layout.problem)[layout.rank]
        finished = float(shares[store.done].sum())
        report(min(finished, 1.0))
        remaining = self._order[~store.done[layout.original[self._order]]]
        results = self._runner.run(self._batches(remaining), target, start)
        with closing(results if checkpoint is None else checkpoint.record(results)) as recorded:
            for solved in recorded:
                store.add(solved)
                finished += float(shares[solved.columns].sum())
                report(min(finished, 1.0))
        weights = store.take_weights(self._n_threads)
        report(1.0)
        return Fit(weights, store.converged, store.n_updates, store.max_step)

    @cached_property
    def _order(self) -> Indices:
        problem = self._layout.problem
        if self.plan.solver == "residual":
            return tiled_order(problem)
        return np.arange(problem.n_items, dtype=np.int32)

    def _batches(self, order: Indices) -> list[Indices]:
        nearby = isinstance(self._runner, Engine) and self.plan.backend != "cuda"
        share = (HOST_BATCH_SECONDS if nearby else REMOTE_BATCH_SECONDS) / self._setup.seconds
        if self._runner.parallelism > 1:
            share = min(share, 1 / (LEAST_BATCHES_PER_WORKER * self._runner.parallelism))
        return cut_batches(self._layout.problem, order, share, self._setup.batch_entries)
