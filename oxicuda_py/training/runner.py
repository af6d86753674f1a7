"""Solving batches of columns in this process."""

import threading
from functools import partial

import numpy as np

from oxicuda_py.backends.protocol import Backend, Settings, Solution, Solver
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.threads import as_finished
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.columns import Results, SolvedColumns
from oxicuda_py.training.neighbors import NeighborSearch
from oxicuda_py.training.optimality import GapCheck, least_safe_penalty
from oxicuda_py.training.plan import Claim, Plan
from oxicuda_py.training.planner import plan_fit
from oxicuda_py.training.starts import StartRows


class LocalRunner:
    """Plans a problem on a backend, prepares it on first use, and solves it for any penalties."""

    plan: Plan

    def __init__(
        self,
        arrangement: Arrangement,
        parameters: SlimParameters,
        backend: Backend,
        previous: "LocalRunner | None" = None,
        claims: tuple[Claim, ...] = (),
    ) -> None:
        """It takes over the memory of `previous`, whose problem had the same X."""
        self.arrangement, self._backend = arrangement, backend
        budget = previous.plan.memory_available if previous else None
        self.plan, self.estimate = plan_fit(arrangement, backend, parameters, budget, claims)
        self.parallelism = 1 if backend.profile.shares_batches else self.plan.n_workers
        self.batch_overhead = backend.profile.batch_overhead
        # The device on which W has room to be put together, if there is one.
        self.device = backend.row_algebra if self.plan.device_weights_budget else None
        self._with_gram: Solver | None = None  # an earlier solver, whose G is taken over
        if previous and self.estimate.holds_gram and previous.plan.solver == self.plan.solver:
            self._with_gram = previous._solver or previous._with_gram
        self._solver: Solver | None = None
        self._least_safe_penalty = least_safe_penalty(arrangement)
        self._neighbors = NeighborSearch(arrangement)
        self._preparing, self._turns = threading.Lock(), threading.Semaphore(self.parallelism)

    def run(
        self, batches: list[Indices], parameters: SlimParameters, start: StartRows, to_host: bool
    ) -> Results:
        """The results come to the host, each while the next is solved, or stay on the device."""

        def solve(columns: Indices) -> SolvedColumns:
            return (self.solve if to_host else self._solve)(columns, parameters, start(columns))

        # On the device, no batch begins while the last is being stored, since they share memory.
        for group in [batches] if to_host else ([batch] for batch in batches):
            yield from as_finished(solve, group, self.parallelism)

    def solve(
        self, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> SolvedColumns:
        """Solve one batch, given by rank, for the host. Any number of threads may call this."""
        with self._turns:
            solved = self._solve(columns, parameters, start)
            with (algebra := self._backend.row_algebra).active():
                return solved._replace(weights=algebra.download(solved.weights))

    def _solve(
        self, columns: Indices, parameters: SlimParameters, start: Rows | None
    ) -> SolvedColumns:
        solver, algebra = self._prepare(), self._backend.row_algebra
        max_updates = min(parameters.max_iter * self.arrangement.problem.n_items, 2**62 - 1)
        settings = Settings(parameters.lambda_l1, parameters.lambda_l2, parameters.tol, max_updates)
        allowed = None
        if parameters.max_neighbors is not None:
            n_threads = max(1, self._backend.n_threads // self.parallelism)
            allowed = self._neighbors.nearest(columns, parameters.max_neighbors, n_threads)
        with algebra.active():
            weights, n_updates, max_step = solver.solve(columns, settings, start, allowed)
            scales = algebra.xp.maximum(algebra.largest_values(weights).astype(np.float64), 1)
            converged, n_updates, max_step = map(
                algebra.to_host, (max_step < parameters.tol * scales, n_updates, max_step)
            )
            if parameters.lambda_l2 < self._least_safe_penalty:
                solution = Solution(algebra.download(weights), n_updates, max_step)
                weights = self._check.confirm(columns, solution, allowed, settings, converged)
                weights = algebra.upload(weights)
            algebra.renumber(weights, self._original)
            if parameters.top_k is not None:
                weights = algebra.keep_largest(weights, parameters.top_k)
        columns = self.arrangement.original[columns]
        return SolvedColumns(columns, weights, converged, n_updates, max_step)

    @cached_property
    def _check(self) -> GapCheck:
        return GapCheck(self.arrangement)

    def _prepare(self) -> Solver:
        with self._preparing:
            if self._solver is None:
                plan, problem = self.plan, self.arrangement.problem
                with (algebra := self._backend.row_algebra).active():
                    self._original = algebra.to_device(self.arrangement.original)
                prepare = partial(self._backend.prepare, plan.solver, problem, plan.n_workers)
                reused = {"previous": self._with_gram} if self._with_gram else {}
                self._solver, self._with_gram = prepare(**self.estimate.options, **reused), None
            return self._solver
