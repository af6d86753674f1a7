"""The choice of solver, and a fit's memory, settled before the solver allocates anything."""

import numpy as np

from oxicuda_py import checks
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE, Backend, Footprint
from oxicuda_py.backends.resident import algebra_of
from oxicuda_py.host.memory import host_budget, memory_budget, require_memory
from oxicuda_py.parameters import SlimParameters, memory_bytes
from oxicuda_py.training.columns import (
    BYTES_PER_WEIGHT,
    DEVICE_BYTES_PER_ITEM,
    DEVICE_BYTES_PER_WEIGHT,
    most_weights_held,
)
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.solvers import SOLVERS
from oxicuda_py.training.solvers.bands import Bands
from oxicuda_py.training.solvers.protocol import Solver

# For each weight that a batch could have: its start, its output, and a trimmed or pruned copy.
BYTES_PER_BATCH_ENTRY = 24
LARGEST_HOST_BATCH = 2**22
LARGEST_DEVICE_BATCH = 2**27
# Parts of CuPy count in 32 bits, so the host puts together any larger W.
LARGEST_DEVICE_SORT = 2**31 - 1


def plan_fit(
    problem: Problem,
    data_bytes: int,
    backend: Backend,
    parameters: SlimParameters,
    host_limit: int | None = None,
) -> tuple[Plan, Solver]:
    """Take the fastest solver that fits, with as many workers and as large batches as fit.

    `data_bytes` is what the problem already takes, on the host or on the backend's device. In the
    backend's memory it counts towards the user's limit.
    `host_limit` bounds what a fit on a device takes on the host, those bytes included.
    """
    on_host = backend.on_host
    held = data_bytes if on_host == problem.on_host else 0
    budget = memory_budget(backend.free_memory(), memory_bytes(parameters), held)
    # A batch is at least one tile.
    widest_tile = int(np.sort(problem.candidate_bounds)[-TILE:].sum())
    most_weights = _most_weights(problem, parameters)
    weights_bound = BYTES_PER_WEIGHT * most_weights

    def least_memory(solver: Solver) -> int:
        footprint = solver.footprint(backend, problem)
        beside = solver.precomputed_bytes if on_host else DEVICE_BYTES_PER_ITEM * problem.n_items
        shared = held + footprint.shared + beside
        return shared + footprint.per_worker + BYTES_PER_BATCH_ENTRY * widest_tile

    # The bound on the weights is loose, so it may claim only part of the memory.
    for_solver = budget - on_host * min(weights_bound, budget // 4)
    options = _options(problem, parameters, backend)
    fitting = [solver for solver in options if least_memory(solver) <= for_solver]
    solver = min(fitting, key=lambda s: s.seconds) if fitting else min(options, key=least_memory)
    least, what = least_memory(solver), f"The {solver.name} solver on {problem.n_items:,} items"
    require_memory(least, what, _remedy(backend, solver, parameters), budget)

    spare = budget - least
    if on_host:
        spare -= min(spare // 2, weights_bound)
        largest_batch = LARGEST_HOST_BATCH
    else:
        room = host_budget() if host_limit is None else min(host_budget(), host_limit - data_bytes)
        more = "Free some memory" if host_limit is None else "Raise the worker's --memory-limit"
        remedy = f"{more}, or drop rare items and very heavy users."
        needed = BYTES_PER_BATCH_ENTRY * widest_tile  # a batch's weights may come to the host
        require_memory(needed, f"On the host, {what.lower()}", remedy, room)
        all_at_once = int(problem.candidate_bounds.sum())
        largest_batch = min(LARGEST_DEVICE_BATCH, room // BYTES_PER_BATCH_ENTRY, all_at_once)
    footprint = solver.footprint(backend, problem)
    n_workers, batch_entries, extra = _spend(spare, footprint, widest_tile, largest_batch, on_host)
    for_weights = (
        0 if on_host else min(spare - extra, DEVICE_BYTES_PER_WEIGHT * LARGEST_DEVICE_SORT)
    )
    extra += min(for_weights, DEVICE_BYTES_PER_WEIGHT * most_weights)
    plan = Plan(
        backend=backend.name,
        solver=solver.name,
        shape=(problem.n_users, problem.n_items),
        n_entries=problem.n_entries,
        memory_needed=least + extra,
        memory_available=budget,
        work=solver.description,
        n_workers=n_workers,
        batch_entries=batch_entries,
        weights_bound=weights_bound,
        weights_budget=budget - least - extra if on_host else host_budget(),
        device_weights_budget=for_weights,
    )
    return plan, solver


def _options(problem: Problem, parameters: SlimParameters, backend: Backend) -> list[Solver]:
    wanted = checks.one_of("solver", parameters.solver, ("auto", *SOLVERS))
    kinds = SOLVERS.values() if wanted == "auto" else [SOLVERS[wanted]]
    with (algebra := algebra_of(problem, backend)).active():
        bands = Bands(problem, parameters, algebra)
        return [kind.sized_for(bands, backend.on_host) for kind in kinds]


def _most_weights(problem: Problem, parameters: SlimParameters) -> int:
    limits = (problem.n_items, parameters.top_k, parameters.max_neighbors)
    most = int(np.minimum(problem.candidate_bounds, min(filter(None, limits))).sum())
    if parameters.row_top_k is None:
        return most
    return min(most, most_weights_held(problem.n_items, parameters.row_top_k))


def _spend(
    spare: int, footprint: Footprint, widest_tile: int, largest: int, on_host: bool
) -> tuple[int, int, int]:
    """Share spare bytes between more workers and larger batches. Returns both, and the bytes."""
    # On the host every worker has a batch of its own; on a device all share one.
    per_worker = footprint.per_worker + on_host * BYTES_PER_BATCH_ENTRY * widest_tile
    for_workers = spare if on_host else spare - spare // 4
    n_workers = min(footprint.max_workers, 1 + for_workers // max(per_worker, 1))
    spent = (n_workers - 1) * per_worker
    per_entry = BYTES_PER_BATCH_ENTRY * (n_workers if on_host else 1)
    # Larger batches take their memory from the weights, and on the host they gain little.
    for_batches = (spare - spent) // (4 if on_host else 3)
    growth = max(0, min(largest - widest_tile, for_batches // per_entry))
    return n_workers, widest_tile + growth, spent + growth * per_entry


def _remedy(backend: Backend, solver: Solver, parameters: SlimParameters) -> str:
    if backend.name == "numpy":
        return "The numpy backend always holds a dense Gram matrix: use the cpu or cuda backend."
    if parameters.solver == solver.name and solver.lighter_choice:
        return solver.lighter_choice
    more = "Free some memory" if parameters.memory_limit is None else "Raise the memory limit"
    elsewhere = "" if backend.on_host else ", use the cpu backend"
    return f"{more}{elsewhere}, or drop rare items and very heavy users."
