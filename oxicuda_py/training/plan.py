"""How a fit will run."""

from dataclasses import dataclass, field

from oxicuda_py.host.memory import format_bytes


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
        Bytes of the backend's memory, before any weight of SLIM is stored.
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
