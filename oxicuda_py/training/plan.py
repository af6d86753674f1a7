"""The choice of solver, and a fit's memory, settled before the solver allocates anything."""

from dataclasses import dataclass, field

import numpy as np

from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.backends.protocol import TILE, Backend, Footprint, Solver
from oxicuda_py.host.memory import format_bytes
from oxicuda_py.training.budget import host_budget, memory_budget, require_memory
from oxicuda_py.training.request import Resources, Target
from oxicuda_py.training.workload import Workload

SOLVERS = ("auto", "gram", "residual")

# A weight is 8 bytes, and is held twice while W is put together.
BYTES_PER_WEIGHT = 16
# For each weight that a batch could have: its output, and a copy that is trimmed or pruned.
BYTES_PER_BATCH_ENTRY = 24
LARGEST_HOST_BATCH = 2**22
LARGEST_DEVICE_BATCH = 2**27


@dataclass(frozen=True)
class Plan:
    """How a fit will run. `str(plan)` describes it."""

    backend: str
    solver: Solver
    shape: tuple[int, int]
    n_entries: int
    memory_needed: int  # of the backend's memory, before any weight is stored
    memory_available: int
    _description: str = field(repr=False)

    def __str__(self) -> str:
        return self._description


@dataclass(frozen=True)
class Setup:
    """All that was decided for a fit. Users see the part of it that is a `Plan`."""

    backend: str
    solver: Solver
    memory_needed: int
    memory_available: int
    n_head: int
    n_workers: int
    batch_entries: int
    seconds: float  # on one thread or device; only good enough to size batches
    weights_bound: int  # bytes of the host's memory, as is the budget
    weights_budget: int

    def plan(self, problem: Problem) -> Plan:
        n_users, n_items = shape = problem.n_users, problem.n_items
        memory = self.memory_needed, self.memory_available
        workers = "thread blocks" if self.backend == "cuda" else "threads"
        head = f", with Gram rows for {self.n_head:,} best-sellers" if self.n_head else ""
        needed, available = map(format_bytes, memory)
        weights, room = map(format_bytes, (self.weights_bound, self.weights_budget))
        description = (
            f"Data     {n_users:,} users × {n_items:,} items, {problem.n_entries:,} entries\n"
            f"Backend  {self.backend} ({workers}: {self.n_workers:,})\n"
            f"Solver   {self.solver}{head}\n"
            f"Memory   {needed} of {available} available\n"
            f"Weights  at most {weights}, with room for {room}"
        )
        return Plan(self.backend, self.solver, shape, problem.n_entries, *memory, description)


def choose_setup(
    problem: Problem, data_bytes: int, backend: Backend, target: Target, resources: Resources
) -> Setup:
    """Take the faster solver that fits, with as many workers and as large batches as fit.

    `data_bytes` is what the problem already takes on the host. It counts towards the user's limit.
    """
    workload = Workload.of(problem, target, backend.on_host)
    held = data_bytes if backend.on_host else 0
    budget = memory_budget(backend, resources.memory_limit, held)
    # A batch is at least one tile.
    widest_tile = int(np.sort(problem.candidate_bounds)[-TILE:].sum())
    smallest_batch = BYTES_PER_BATCH_ENTRY * widest_tile

    def head_of(solver: Solver) -> tuple[int, int]:
        return (workload.n_head, workload.head_entries) if solver == "residual" else (0, 0)

    def least_memory(solver: Solver) -> int:
        footprint = backend.footprint(problem, solver, *head_of(solver))
        return held + footprint.shared + footprint.per_worker + smallest_batch

    per_column = min(target.top_k or problem.n_items, target.max_neighbors or problem.n_items)
    most_weights = np.minimum(problem.candidate_bounds, min(per_column, problem.n_items))
    weights_bound = BYTES_PER_WEIGHT * int(most_weights.sum())
    # The bound is loose, so it may claim only part of the memory.
    for_weights = min(weights_bound, budget // 4) if backend.on_host else 0

    both: tuple[Solver, ...] = ("gram", "residual")
    options = [solver for solver in both if resources.solver in ("auto", solver)]
    fitting = [solver for solver in options if least_memory(solver) + for_weights <= budget]
    if fitting:
        solver = min(fitting, key=workload.seconds.__getitem__)
    else:
        solver = min(options, key=least_memory)
    what = f"The {solver} solver on {problem.n_items:,} items"
    require_memory(least_memory(solver), budget, what, _remedy(backend, solver, resources))

    n_head, head_entries = head_of(solver)
    footprint = backend.footprint(problem, solver, n_head, head_entries)
    spare = budget - least_memory(solver)
    if backend.on_host:
        spare -= min(spare // 2, weights_bound)
    else:
        require_memory(
            HeadRows.peak_bytes(n_head, head_entries),
            host_budget(),
            "Preparing the best-sellers on the host",
            "Free some memory, or drop rare items and very heavy users.",
        )
    n_workers, batch_entries, extra = _spend(spare, footprint, widest_tile, backend.on_host)
    needed = least_memory(solver) + extra
    return Setup(
        backend=backend.name,
        solver=solver,
        memory_needed=needed,
        memory_available=budget,
        n_head=n_head,
        n_workers=n_workers,
        batch_entries=batch_entries,
        seconds=workload.seconds[solver],
        weights_bound=weights_bound,
        weights_budget=budget - needed if backend.on_host else host_budget(),
    )


def _spend(
    spare: int, footprint: Footprint, widest_tile: int, on_host: bool
) -> tuple[int, int, int]:
    """Share spare bytes between more workers and larger batches. Returns both, and the bytes."""
    # On the host every worker has a batch of its own; on a device all share one.
    per_worker = footprint.per_worker + on_host * BYTES_PER_BATCH_ENTRY * widest_tile
    for_workers = spare if on_host else spare - spare // 4
    n_workers = min(footprint.max_workers, 1 + for_workers // max(per_worker, 1))
    spent = (n_workers - 1) * per_worker
    per_entry = BYTES_PER_BATCH_ENTRY * (n_workers if on_host else 1)
    largest = LARGEST_HOST_BATCH if on_host else LARGEST_DEVICE_BATCH
    # On the host larger batches gain little, and take their memory from the weights.
    for_batches = (spare - spent) // (4 if on_host else 1)
    growth = max(0, min(largest - widest_tile, for_batches // per_entry))
    return n_workers, widest_tile + growth, spent + growth * per_entry


def _remedy(backend: Backend, solver: Solver, resources: Resources) -> str:
    if backend.name == "numpy":
        return "The numpy backend always holds a dense Gram matrix: use the cpu or cuda backend."
    if resources.solver == solver == "gram":
        return "Use the solver 'residual' or 'auto', which needs no Gram matrix."
    more = "Free some memory" if resources.memory_limit is None else "Raise the memory limit"
    elsewhere = "" if backend.on_host else ", use the cpu backend"
    return f"{more}{elsewhere}, or drop rare items and very heavy users."
