"""The memory that a fit may use."""

from typing import Any

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.errors import InsufficientMemory
from oxicuda_py.host.memory import format_bytes, free_host_memory, parse_memory_limit

# The rest is left to the allocator, the libraries and the user's other work.
USABLE_SHARE = 0.9


def memory_budget(backend: Backend, memory_limit: Any, held: int = 0) -> int:
    """Bytes of the backend's memory: what is free or `held` by the fit, up to the user's limit."""
    free = held + int(USABLE_SHARE * backend.free_memory())
    return min(free, parse_memory_limit(memory_limit) or free)


def host_budget() -> int:
    """Bytes of the host's memory, for a backend whose own memory is a device's."""
    return int(USABLE_SHARE * free_host_memory())


def require_memory(needed: int, budget: int, what: str, remedy: str) -> None:
    if needed > budget:
        raise InsufficientMemory(
            f"{what} needs {format_bytes(needed)} of memory, and {format_bytes(budget)} is "
            f"available. {remedy}"
        )
