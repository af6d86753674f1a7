"""A whole fit of SLIM: X in, W and its convergence report out."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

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
    Start,
    batch_share,
    column_order,
    column_shares,
    cut_batches,
    sample_of_columns,
    start_rows,
)
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.columns import ColumnStore
from oxicuda_py.training.dask.runner import DaskRunner
from oxicuda_py.training.device_data import DeviceData
from oxicuda_py.training.neighbors import term_floor, with_linear_term
from oxicuda_py.training.penalties import with_penalties
from oxicuda_py.training.plan import Claim, Plan
from oxicuda_py.training.runner import LocalRunner

Made = TypeVar("Made")
_FLOOR_MARGIN = 4  # so that the next steps down in λ₁ find their entries kept


class _Step(IntEnum):
    """Of a fit's preparation. Each rests on those before it."""

    ARRANGE, WEIGHT_USERS, CUT_TERM, PLAN, ORDER = range(5)


class Fit(NamedTuple):
    """W and each column's report, on the host and in the caller's numbering of the items."""

    weights: Any  # CSR, or if it may stay on a device, its rows there
    converged: NDArray[np.bool_]
    n_updates: Offsets
    max_step: Floats
    plan: Plan
    start: Start  # for a later fit of the same trainer


class Trainer:
    """Fits SLIM on one X, any number of times, and keeps what the next fit can use again.

    Only the steps from the first whose parameters have changed are done again. Other penalties
    change none of them, but for a λ₁ that cuts a large linear term, and G is kept while β holds.
    """

    def __init__(
        self, X: sp.csr_array | DeviceData, parameters: SlimParameters, client: Any = None
    ) -> None:
        """X is canonical. It is fitted on the backend of `parameters`, or by a client's workers."""
        self._data, self._parameters, self._client = X, parameters, client
        self._steps: list[tuple[object, Any]] = []  # what each was made for, and what it made
        self._runner: LocalRunner | DaskRunner | None = None
        self._term: Rows | None = None  # held, so that no other object gets its id
        # For a sample of the columns, by weighting and neighbors: a floor, and G's entries above it
        self._sampled_terms: dict[object, tuple[float, Rows | None]] = {}

    @cached_property
    def popularity(self) -> Offsets:
        """The number of users who gave each item a positive value."""
        return (self._runner.arrangement if self._runner else self._arranged()).popularity()

    def sample(self, share: float) -> Indices:
        """About this share of the columns, with items of every popularity, for `fit(only=…)`."""
        plain, tile = self._arranged(), self._backend.profile.tile
        return plain.original[sample_of_columns(plain.problem, share, tile)]

    def with_penalties(self, parameters: SlimParameters) -> SlimParameters:
        """`plan` and `fit` take only parameters that have them."""
        if None not in (parameters.lambda_l1, parameters.lambda_l2):
            return parameters
        plain = self._arranged(parameters)
        return with_penalties(parameters, plain.problem, plain.algebra)

    def plan(
        self,
        parameters: SlimParameters,
        linear_term: Rows | None = None,
        claims: tuple[Claim, ...] = (),
    ) -> Plan:
        return self._runner_for(parameters, linear_term, claims).plan

    def fit(
        self,
        parameters: SlimParameters,
        *,
        linear_term: Rows | None = None,
        claims: tuple[Claim, ...] = (),
        start: Start | sp.csr_array | None = None,
        only: Indices | None = None,
        may_stay: bool = False,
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
            if parameters.backend != self._parameters.backend:
                self._parameters, self._steps, self._sampled_terms = parameters, [], {}
                vars(self).pop("_backend", None)
        runner = self._runner_for(parameters, linear_term, claims, only)
        # A checkpoint brings each batch to the host, so W is then put together there.
        device = runner.device if folder is None else None
        store = ColumnStore(runner.plan, parameters.row_top_k, self._backend.n_threads, device)
        for solved in folder.open(runner.plan) if folder else ():
            store.add(solved)

        arrangement, report = runner.arrangement, progress or (lambda fraction: None)
        problem = arrangement.problem
        shares = column_shares(problem)[arrangement.rank]
        finished = float(shares[store.done].sum())
        report(min(finished, 1.0))
        in_order = partial(column_order, problem, runner.estimate.tile_stages)
        order = self._step(_Step.ORDER, None, in_order) if only is None else arrangement.rank[only]
        order = order[~store.done[arrangement.original[order]]]
        share = batch_share(runner.estimate.seconds, runner.batch_overhead, runner.parallelism)
        batches = cut_batches(problem, order, share, runner.plan.batch_entries)
        starts = start_rows(start, arrangement, parameters.lambda_l2)
        results = runner.run(batches, parameters, starts, to_host=device is None)
        with closing(folder.record(results) if folder else results) as recorded:
            for solved in recorded:
                store.add(solved)
                finished += float(shares[solved.columns].sum())
                report(min(finished, 1.0))
        weights, start = store.take(may_stay)
        report(1.0)
        return Fit(weights, store.converged, store.n_updates, store.max_step, runner.plan, start)

    @cached_property
    def _backend(self) -> Backend:
        if isinstance(self._data, DeviceData):
            return self._data.backend
        if self._client is not None:  # the workers choose their own
            return select_backend("cpu", None, self._parameters.n_threads)
        return backend_for(self._parameters)

    def _step(self, step: _Step, key: object, make: Callable[[], Made]) -> Made:
        """What this step made for the key, made again if the key or an earlier step has changed."""
        if len(self._steps) <= step or self._steps[step][0] != key:
            del self._steps[step:]
            if step <= _Step.WEIGHT_USERS:  # G changes, and there is room for one at a time.
                self._runner = None
            self._steps.append((key, make()))
        return self._steps[step][1]

    def _arranged(self, parameters: SlimParameters | None = None) -> Arrangement:
        data, backend, k = self._data, self._backend, (parameters or self._parameters).row_neighbors

        def arrange() -> Arrangement:
            if not isinstance(data, DeviceData):
                return Arrangement.on(backend, data, replace(self._parameters, row_neighbors=k))
            with (algebra := backend.row_algebra).active():
                return Arrangement.of_rows(data.take_rows(), len(data.item_ids), algebra, bool(k))

        return self._step(_Step.ARRANGE, bool(k), arrange)

    def _runner_for(
        self,
        parameters: SlimParameters,
        term: Rows | None,
        claims: tuple[Claim, ...],
        only: Indices | None = None,
    ) -> LocalRunner | DaskRunner:
        beta, gamma = parameters.user_normalization, parameters.item_normalization
        plain, backend = self._arranged(parameters), self._backend
        weighted = self._step(_Step.WEIGHT_USERS, beta, lambda: plain.normalized(beta, 0))
        sampled = None if only is None or term else self._sampled(weighted, parameters, only)
        if sampled is not None:
            key, self._term = (id(sampled), parameters.row_neighbors, 0.0), sampled
            cut_term = partial(weighted.with_term, sampled, True)
        else:
            floor = term_floor(weighted, parameters) if term is None else 0
            key, self._term = (id(term), parameters.row_neighbors, floor), term
            cut_term = partial(with_linear_term, weighted, term, parameters, backend)
        cut = self._step(_Step.CUT_TERM, key, cut_term)

        def plan() -> LocalRunner | DaskRunner:
            arrangement, previous = cut.normalized(0, gamma), self._runner
            if self._client is not None:
                return DaskRunner(arrangement, parameters, self._client)
            assert not isinstance(previous, DaskRunner)
            return LocalRunner(arrangement, parameters, backend, previous, claims)

        self._runner = runner = self._step(_Step.PLAN, (gamma, parameters.solver, claims), plan)
        with runner.arrangement.algebra.active():
            runner.arrangement.problem.require_penalty_in_range(parameters.lambda_l2)
        return runner

    def _sampled(
        self, weighted: Arrangement, parameters: SlimParameters, only: Indices
    ) -> Rows | None:
        """G's strongest entries in these columns. They take a pass over all of X, and are few."""
        key = parameters.user_normalization, parameters.row_neighbors, only.tobytes()
        floor = term_floor(weighted, parameters)
        if key not in self._sampled_terms or self._sampled_terms[key][0] > floor:
            lower = replace(parameters, lambda_l1=floor / _FLOOR_MARGIN)
            cut = with_linear_term(weighted, None, lower, self._backend, weighted.rank[only])
            self._sampled_terms[key] = lower.lambda_l1, cut.problem.linear_term
        return self._sampled_terms[key][1]
