"""A whole fit of SLIM: X in, W and its convergence report out."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.backends.selection import backend_for, select_backend
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.batching import (
    batch_share,
    column_order,
    column_shares,
    cut_batches,
    sample_of_columns,
)
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.columns import ColumnStore
from oxicuda_py.training.dask.runner import DaskRunner
from oxicuda_py.training.device_data import DeviceData
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.runner import LocalRunner
from oxicuda_py.training.starts import Start, start_rows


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
        self._runner: LocalRunner | DaskRunner | None = None

    @cached_property
    def popularity(self) -> Offsets:
        """The number of users who gave each item a positive value."""
        return self._plain.popularity()

    def sample(self, share: float) -> Indices:
        """About this share of the columns, with items of every popularity, for `fit(only=…)`."""
        plain, tile = self._plain, self._backend.profile.tile
        return plain.original[sample_of_columns(plain.problem, share, tile)]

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
                self._forget("_backend", "_plain")
        runner = self._runner_for(parameters, linear_term)
        # A checkpoint brings each batch to the host, so W is then put together there.
        device = runner.device if folder is None else None
        store = ColumnStore(runner.plan, parameters.row_top_k, self._backend.n_threads, device)
        for solved in folder.open(runner.plan) if folder else ():
            store.add(solved)

        arrangement, report = runner.arrangement, progress or (lambda fraction: None)
        shares = column_shares(arrangement.problem)[arrangement.rank]
        finished = float(shares[store.done].sum())
        report(min(finished, 1.0))
        order = self._order if only is None else arrangement.rank[only]
        order = order[~store.done[arrangement.original[order]]]
        share = batch_share(runner.estimate.seconds, runner.batch_overhead, runner.parallelism)
        batches = cut_batches(arrangement.problem, order, share, runner.plan.batch_entries)
        starts = start_rows(start, arrangement, parameters.lambda_l2)
        results = runner.run(batches, parameters, starts, to_host=device is None)
        with closing(folder.record(results) if folder else results) as recorded:
            for solved in recorded:
                store.add(solved)
                finished += float(shares[solved.columns].sum())
                report(min(finished, 1.0))
        weights, start = store.take()
        report(1.0)
        return Fit(weights, store.converged, store.n_updates, store.max_step, runner.plan, start)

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

    @cached_property
    def _order(self) -> Indices:
        assert self._runner is not None
        return column_order(self._runner.arrangement.problem, self._runner.estimate)

    def _runner_for(
        self, parameters: SlimParameters, term: Rows | None
    ) -> LocalRunner | DaskRunner:
        weighting = parameters.user_normalization, parameters.item_normalization
        if weighting != self._weighting:
            self._runner = self._weighting = None  # so that there is one G at a time
            self._forget("_weighted")
            self._weighted, self._weighting = self._plain.normalized(*weighting), weighting
        with self._weighted.algebra.active():
            self._weighted.problem.require_penalty_in_range(parameters.lambda_l2)
        if self._runner is None or term is not self._linear_term:
            arrangement = self._weighted.with_linear_term(term, self._backend.n_threads)
            if self._client is None:
                previous = cast(LocalRunner | None, self._runner)
                self._runner = LocalRunner(arrangement, parameters, self._backend, previous)
            else:
                self._runner = DaskRunner(arrangement, parameters, self._client)
            self._linear_term = term
            self._forget("_order")
        return self._runner

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)
