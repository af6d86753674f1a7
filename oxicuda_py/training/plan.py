"""How a fit will run, and the host's memory for the steps before and after its solve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.selection import backend_for
from oxicuda_py.host.memory import format_bytes, free_host_memory, memory_budget, require_memory
from oxicuda_py.host.threads import as_finished, default_thread_count, even_ranges
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.parameters import MachineParameters, memory_bytes
from oxicuda_py.sparse.rows import Indices, Rows

ENTRY_BYTES = 8  # A sparse matrix holds an index and a value for each entry.
# A task takes this much for each of its entries, and all running tasks this share of the budget.
_TASK_ENTRY_BYTES, _TASKS_SHARE = 40, 1 / 8
_MOST_TASK_ENTRIES = 1 << 20


@dataclass(frozen=True)
class Plan:
    """How a fit will run, as `SLIM.plan` and `EASE.plan` return it. Print it for a description.

    Attributes
    ----------
    backend : str
    solver : str
        SLIM's solver, or "inverse" for EASE.
    shape : (int, int)
        Users and items.
    n_entries : int
    memory_needed, memory_available : int
        Bytes of the backend's memory, before any weight of SLIM is stored. On a CPU they include
        the order of events, two hops and item features.
    """

    backend: str
    solver: str
    shape: tuple[int, int]
    n_entries: int
    memory_needed: int
    memory_available: int
    work: str = field(repr=False)  # in words
    # The rest is for a fit that goes by batches of columns.
    n_workers: int = field(default=0, repr=False)
    batch_entries: int = field(default=0, repr=False)
    weights_bound: int = field(default=0, repr=False)  # bytes of the host's memory
    weights_budget: int = field(default=0, repr=False)  # likewise
    device_weights_budget: int = field(default=0, repr=False)  # to put W together on a device

    def __str__(self) -> str:
        n_users, n_items = self.shape
        needed, available = map(format_bytes, (self.memory_needed, self.memory_available))
        lines = {
            "Data": f"{n_users:,} users × {n_items:,} items, {self.n_entries:,} entries",
            "Backend": self.backend,
            "Solver" if self.n_workers else "Work": self.work,
            "Memory": f"{needed} of {available} available",
        }
        if self.n_workers:
            workers = "thread blocks" if self.backend == "cuda" else "threads"
            weights, room = map(format_bytes, (self.weights_bound, self.weights_budget))
            lines["Backend"] += f" ({workers}: {self.n_workers:,})"
            lines["Weights"] = f"at most {weights}, with room for {room}"
        return "\n".join(f"{label:9}{text}" for label, text in lines.items())


class Claim(NamedTuple):
    """The most host memory that a step before or after the solve takes."""

    what: str
    remedy: str
    beside: int  # bytes that are held together with the solver's
    per_weight: int = 0  # more of them for each weight of a sparse W
    before: int = 0  # the peak before the solver has any


def for_claims(what: str, remedy: str, claims: Sequence[Claim]) -> tuple[str, str]:
    """The subject and the remedy of a refusal, with the steps that share the memory."""
    if claims:
        what += f", with {' and '.join(claim.what for claim in claims)},"
    return what, " ".join([remedy, *(claim.remedy for claim in claims)])


class Workspace(NamedTuple):
    """The host's threads and bytes, for steps that make an items × items matrix row by row."""

    n_threads: int
    budget: int

    @classmethod
    def of(cls, parameters: MachineParameters, client: Any = None) -> "Workspace":
        """The memory limit is the backend's, so it binds the host only if the solve runs there."""
        limit = memory_bytes(parameters) if client is None else None
        if limit and not backend_for(parameters).on_host:
            limit = None
        n_threads = parameters.n_threads or default_thread_count()
        return cls(n_threads, memory_budget(free_host_memory(), limit))

    def require(self, claim: Claim) -> Claim:
        what, remedy = for_claims("The fit", "Allow more memory.", [claim])
        require_memory(max(claim.beside, claim.before), what, remedy, self.budget)
        return claim

    def tasks(self, work: np.ndarray) -> list[tuple[int, int]]:
        """Ranges of the rows, which have at most `work` entries each."""
        n_tasks = self.n_threads + int(work.sum()) // self._task_entries(len(work))
        return even_ranges(work, n_tasks)

    def task_bytes(self, n_items: int, n_entries: int) -> int:
        """What the running tasks take, for a matrix of at most so many entries."""
        # A range can be longer by one row, and a product has a few numbers for each column.
        running = min(n_entries, self.n_threads * (self._task_entries(n_items) + n_items))
        return _TASK_ENTRY_BYTES * (running + self.n_threads * n_items)

    def largest(
        self, rows_of: Callable[[slice], Any], work: np.ndarray, k: int, ties: Indices | None = None
    ) -> sp.csr_array:
        """The k largest of each row, off the diagonal. The rows are made a few at a time."""
        n_items = len(work)

        def prune(bounds: tuple[int, int]) -> tuple[Indices, Rows]:
            numbers = np.arange(*bounds, dtype=np.int32)
            rows = Rows.of(sp.csr_array(rows_of(slice(*bounds))))
            rows.values[rows.indices == numbers.repeat(rows.lengths)] = 0
            return numbers, keep_largest(rows, k, ties)

        parts = list(as_finished(prune, self.tasks(np.minimum(work, n_items)), self.n_threads))
        largest = join_rows(parts, n_items).to_csr(n_items)
        largest.eliminate_zeros()
        return largest

    def _task_entries(self, n_items: int) -> int:
        share = int(_TASKS_SHARE * self.budget) // (_TASK_ENTRY_BYTES * self.n_threads)
        return max(n_items, min(share, _MOST_TASK_ENTRIES))
