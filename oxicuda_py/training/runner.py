"""Running a fit on one machine: the solver and the batches that fit its memory, and the solve."""

import threading
from functools import partial

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.profiles import Profile
from oxicuda_py.backends.protocol import TILE, Backend, Footprint, Settings, Solution, Solver
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import LESS_DATA, host_budget, require_memory
from oxicuda_py.host.threads import as_finished
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement, budget_on
from oxicuda_py.training.batching import StartRows
from oxicuda_py.training.columns import (
    BYTES_PER_WEIGHT,
    DEVICE_BYTES_PER_WEIGHT,
    Results,
    SolvedColumns,
    most_weights_held,
)
from oxicuda_py.training.neighbors import NeighborSearch
from oxicuda_py.training.optimality import GapCheck, least_safe_penalty
from oxicuda_py.training.plan import Claim, Plan, for_claims
from oxicuda_py.training.solvers import SOLVERS, Bands, Estimate

# For each weight that a batch could have: its start, its output, and a trimmed or pruned copy.
BYTES_PER_BATCH_ENTRY = 24
# For each column: its numbers, its report, its row and column of W, and the sums that size them.
BYTES_PER_COLUMN = 80
# Parts of CuPy count in 32 bits, so the host puts together any larger W.
LARGEST_DEVICE_SORT = 2**31 - 1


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


def plan_fit(
    arrangement: Arrangement,
    backend: Backend,
    parameters: SlimParameters,
    budget: int | None = None,
    claims: tuple[Claim, ...] = (),
) -> tuple[Plan, Estimate]:
    """Take the fastest solver that fits, with as many workers and as large batches as fit.

    `budget` is the backend's memory that the fit may use, X included: by default, what is free.
    `claims` are those of the fit's other steps, which all run on the host.
    """
    problem, profile = arrangement.problem, backend.profile
    held, available = budget_on(backend, parameters, arrangement)
    budget = budget or available
    smallest_batch = int(np.sort(problem.candidate_bounds)[-TILE:].sum())  # the widest tile
    batch_bytes = BYTES_PER_BATCH_ENTRY * smallest_batch
    most_weights = _most_weights(problem, parameters)
    # Memory is held back for weights that have nowhere else to go. Their bound is loose, so it may
    # claim only a part.
    weight_bytes = BYTES_PER_WEIGHT + sum(claim.per_weight for claim in claims)
    reserve = 0 if profile.spills_weights else weight_bytes * most_weights
    claimed, sharing = sum(claim.beside for claim in claims), claims if backend.on_host else ()
    before = held + max((claim.before for claim in sharing), default=0)

    estimates = _estimates(arrangement, profile, parameters)
    footprints = {
        name: backend.footprint(name, problem, **estimate.options, **estimate.sizes)
        for name, estimate in estimates.items()
    }
    beside = held + BYTES_PER_COLUMN * problem.n_items + batch_bytes + (claimed if sharing else 0)
    least = {name: beside + each.shared + each.per_worker for name, each in footprints.items()}
    fitting = [name for name in least if least[name] <= budget - min(reserve, budget // 4)]
    smallest = min(least, key=least.__getitem__)
    solver = min(fitting, key=lambda name: estimates[name].seconds, default=smallest)
    needed, what = least[solver], f"{solver} solver on {problem.n_items:,} items"
    remedy = _remedy(backend, estimates[solver], parameters)
    require_memory(max(needed, before), *for_claims(f"The {what}", remedy, sharing), budget)
    host_room = host_budget() if profile.spills_weights else budget
    refusal = for_claims(f"On the host, the {what}", f"Free some memory, or {LESS_DATA}.", claims)
    require_memory(batch_bytes + claimed, *refusal, host_room)

    spare = budget - needed
    all_at_once = int(problem.candidate_bounds.sum())
    largest_batch = min(profile.largest_batch, host_room // BYTES_PER_BATCH_ENTRY, all_at_once)
    n_workers, batch_entries, spent = _spend(
        spare - min(reserve, spare // 2), footprints[solver], smallest_batch, largest_batch, profile
    )
    weights_budget, device_budget = spare - spent, 0
    if profile.spills_weights:
        device_budget = min(weights_budget, DEVICE_BYTES_PER_WEIGHT * LARGEST_DEVICE_SORT)
        weights_budget = host_room - claimed
    needed += spent + min(device_budget, DEVICE_BYTES_PER_WEIGHT * most_weights)
    plan = Plan(
        backend=backend.name,
        solver=solver,
        shape=(problem.n_users, problem.n_items),
        n_entries=problem.n_entries,
        memory_needed=max(needed, before),
        memory_available=budget,
        work=solver + estimates[solver].detail,
        n_workers=n_workers,
        batch_entries=batch_entries,
        weights_bound=BYTES_PER_WEIGHT * most_weights,
        weights_budget=weights_budget * BYTES_PER_WEIGHT // weight_bytes,
        device_weights_budget=device_budget,
    )
    return plan, estimates[solver]


def _estimates(
    arrangement: Arrangement, profile: Profile, parameters: SlimParameters
) -> dict[str, Estimate]:
    """Of the solver that was asked for, or of each that the backend has."""
    names = [name for name in profile.costs if parameters.solver in ("auto", name)]
    if not names:
        raise InvalidConfig(
            f"This backend has no {argument('solver', parameters.solver)}. Choose from "
            f"{['auto', *profile.costs]}."
        )
    bands = Bands(arrangement, parameters)
    with arrangement.algebra.active():
        return {name: SOLVERS[name](bands, profile.costs[name], profile.tile) for name in names}


def _most_weights(problem: Problem, parameters: SlimParameters) -> int:
    limits = (problem.n_items, parameters.top_k, parameters.max_neighbors)
    most = int(np.minimum(problem.candidate_bounds, min(filter(None, limits))).sum())
    if parameters.row_top_k is None:
        return most
    return min(most, most_weights_held(problem.n_items, parameters.row_top_k))


def _spend(
    spare: int, footprint: Footprint, smallest_batch: int, largest_batch: int, profile: Profile
) -> tuple[int, int, int]:
    """Share spare bytes between more workers and larger batches. Returns both, and the bytes."""
    shared = profile.shares_batches
    per_worker = footprint.per_worker + (0 if shared else BYTES_PER_BATCH_ENTRY * smallest_batch)
    for_workers = spare - spare // 4 if shared else spare
    n_workers = min(footprint.max_workers, 1 + for_workers // max(per_worker, 1))
    spent = (n_workers - 1) * per_worker
    per_entry = BYTES_PER_BATCH_ENTRY * (1 if shared else n_workers)
    # Larger batches take their memory from the weights, so they get only a part of what is left.
    for_batches = (spare - spent) // (3 if shared else 4)
    growth = max(0, min(largest_batch - smallest_batch, for_batches // per_entry))
    return n_workers, smallest_batch + growth, spent + growth * per_entry


def _remedy(backend: Backend, estimate: Estimate, parameters: SlimParameters) -> str:
    if backend.name == "numpy":
        return "The numpy backend always holds a dense Gram matrix: use the cpu or cuda backend."
    if parameters.solver != "auto" and estimate.holds_gram:
        return "Use the solver 'residual' or 'auto', which needs no Gram matrix."
    more = "Free some memory" if parameters.memory_limit is None else "Raise the memory limit"
    elsewhere = "" if backend.name == "cpu" else ", use the cpu backend"
    return f"{more}{elsewhere}, or {LESS_DATA}."
