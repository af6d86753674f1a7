"""A whole fit of SLIM: X in, W and its convergence report out."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.selection import backend_for, select_backend
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.batching import column_shares, cut_batches
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.columns import ColumnStore
from oxicuda_py.training.device_data import DeviceData
from oxicuda_py.training.distributed import Cluster
from oxicuda_py.training.engine import Engine
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.solvers.tiles import sample_of_tiles
from oxicuda_py.training.starts import Start

# A batch should be long beside its overhead, and short enough for progress and Ctrl-C.
HOST_BATCH_SECONDS = 0.03
REMOTE_BATCH_SECONDS = 0.5  # on a device or a Dask worker
# With fewer, the last batch would leave the other workers idle for long.
LEAST_BATCHES_PER_WORKER = 16


class Fit(NamedTuple):
    """W and each column's report, on the host and in the caller's numbering of the items."""

    weights: sp.csr_array
    converged: NDArray[np.bool_]
    n_updates: Offsets
    max_step: Floats
    plan: Plan
    start: Start  # for a later fit of the same trainer


class Trainer:
    """Fits SLIM on one X, any number of times, and keeps what the next fit can use again.

    X is arranged once, and G is built again only when the weighting of X changes. The plan is
    made again when the weighting or the linear term does.
    """

    def __init__(
        self, X: sp.csr_array | DeviceData, parameters: SlimParameters, client: Any = None
    ) -> None:
        """X is canonical. It is fitted on the backend of `parameters`, or by a client's workers."""
        self._data, self._machine, self._client = X, parameters, client
        self._weighting: tuple[float, float] | None = None
        self._linear_term: Rows | None = None
        self._runner: Engine | Cluster | None = None
        self._order: Indices | None = None

    @cached_property
    def popularity(self) -> Offsets:
        """The number of users who gave each item a positive value."""
        return self._plain.popularity()

    def sample(self, share: float) -> Indices:
        """About this share of the columns, with items of every popularity, for `fit(only=…)`."""
        plain = self._plain
        if self._backend.on_host:
            return plain.original[sample_of_tiles(plain.problem, share)]
        step = round(1 / share)
        return plain.original[step // 2 :: step].copy()

    def plan(self, parameters: SlimParameters, linear_term: Rows | None = None) -> Plan:
        return self._runner_for(parameters, linear_term).plan

    def fit(
        self,
        parameters: SlimParameters,
        *,
        linear_term: Rows | None = None,
        start: Start | sp.csr_array | None = None,
        only: Indices | None = None,
        checkpoint: Any = None,
        progress: Callable[[float], None] | None = None,
    ) -> Fit:
        """Solve all columns, or `only` some and leave the rest empty.

        `linear_term` is as in `Problem`, but on the host and in the caller's numbering. It is
        taken to be unchanged for as long as it is the same object. `start` is an earlier fit's,
        or any W. `checkpoint` is the path of a folder, and needs X on the host.
        """
        if sp.issparse(start):
            start = Start.of(start, parameters.n_threads)
        folder = None
        if checkpoint is not None:
            folder = Checkpoint(checkpoint, self._data, parameters, start, linear_term)
            parameters = folder.resumed(parameters)
            if parameters.backend != self._machine.backend:
                self._machine, self._weighting = parameters, None
                vars(self).pop("_backend", None)
                vars(self).pop("_plain", None)
        runner = self._runner_for(parameters, linear_term)
        arrangement, plan = self._arrangement, runner.plan
        # A checkpoint brings each batch to the host, so W is then put together there.
        if isinstance(runner, Engine) and plan.device_weights_budget and folder is None:
            arrangement, run = runner.arrangement, runner.run_on_device
            device_budget = plan.device_weights_budget
        else:
            run, device_budget = runner.run, None
        n_threads = self._backend.n_threads
        store = ColumnStore(
            arrangement, plan.weights_budget, parameters.row_top_k, n_threads, device_budget
        )
        if folder is not None:
            for solved in folder.open(plan):
                store.add(solved)

        report = progress or (lambda fraction: None)
        shares = column_shares(arrangement.problem)[arrangement.rank]
        finished = float(shares[store.done].sum())
        report(min(finished, 1.0))
        order = self._column_order(runner) if only is None else arrangement.rank[only]
        remaining = order[~store.done[arrangement.original[order]]]
        by_column = None if start is None else start.by_column
        results = run(self._batches(runner, remaining), parameters, by_column)
        with closing(results if folder is None else folder.record(results)) as recorded:
            for solved in recorded:
                store.add(solved)
                finished += float(shares[solved.columns].sum())
                report(min(finished, 1.0))
        weights, reports, next_start = store.take()
        report(1.0)
        return Fit(weights, *reports, plan, next_start)

    @cached_property
    def _backend(self) -> Backend:
        if isinstance(self._data, DeviceData):
            return self._data.backend
        if self._client is not None:  # the workers choose their own
            return select_backend("cpu", None, self._machine.n_threads)
        return backend_for(self._machine)

    @cached_property
    def _plain(self) -> Arrangement:
        if not isinstance(self._data, DeviceData):
            return Arrangement.on(self._backend, self._data, self._machine)
        with (algebra := self._backend.row_algebra).active():
            return Arrangement.of_rows(self._data.take_rows(), len(self._data.item_ids), algebra)

    def _runner_for(self, parameters: SlimParameters, linear_term: Rows | None) -> Engine | Cluster:
        weighting = parameters.user_normalization, parameters.item_normalization
        if weighting != self._weighting:
            self._runner = self._weighting = None  # so that there is one G at a time
            self._weighted = self._plain.normalized(*weighting)
            self._weighting = weighting
        with self._weighted.algebra.active():
            self._weighted.problem.require_penalty_in_range(parameters.lambda_l2)
        if self._runner is None or linear_term is not self._linear_term:
            self._runner, self._order = None, None
            self._arrangement = self._weighted.with_linear_term(
                linear_term, self._backend.n_threads
            )
            self._linear_term = linear_term
            self._runner = (
                Engine(self._arrangement, parameters, backend=self._backend)
                if self._client is None
                else Cluster(self._client, self._arrangement, parameters)
            )
        return self._runner

    def _column_order(self, runner: Engine | Cluster) -> Indices:
        if self._order is None:
            self._order = runner.solver.column_order(self._arrangement.problem)
        return self._order

    def _batches(self, runner: Engine | Cluster, order: Indices) -> list[Indices]:
        nearby = isinstance(runner, Engine) and runner.plan.backend != "cuda"
        share = (HOST_BATCH_SECONDS if nearby else REMOTE_BATCH_SECONDS) / runner.solver.seconds
        if runner.parallelism > 1:
            share = min(share, 1 / (LEAST_BATCHES_PER_WORKER * runner.parallelism))
        return cut_batches(self._arrangement.problem, order, share, runner.plan.batch_entries)
