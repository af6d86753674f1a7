"""How much memory this process may still take, and the one guard that refuses more."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from oxicuda_py.errors import InsufficientMemory

# Per cgroup version: its folder, and the names of its limit, its usage and its reclaimable cache.
_CGROUP_V2 = ("", "memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
# The rest is left to the allocator, the libraries and the user's other work.
USABLE_SHARE = 0.9
_TOO_SMALL_TO_CHECK = 1 << 20
LESS_DATA = "drop rare items and very heavy users"

_caps: ContextVar[tuple[int, ...]] = ContextVar("caps", default=())


def free_host_memory() -> int:
    """Bytes that can be allocated without swapping or passing a container's limit or a `ulimit`."""
    import psutil  # serving imports this module, and may have only NumPy

    free = [psutil.virtual_memory().available, *container_headroom(), *_caps.get()]
    if sys.platform == "linux":  # Other systems do not enforce these limits.
        process = psutil.Process()
        used = process.memory_info()
        for kind, n_bytes in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(max(limit - n_bytes, 0))
    return min(free)


@contextmanager
def host_memory_at_most(free: int | None, remedy: str) -> Iterator[None]:
    """Let this thread count on no more free bytes than these, and name a way to get more."""
    if free is None:
        yield
        return
    token = _caps.set((free,))
    try:
        yield
    except InsufficientMemory as error:
        raise InsufficientMemory(f"{error.template} {remedy}") from None
    finally:
        _caps.reset(token)


def container_headroom(root: Path = Path("/")) -> list[int]:
    """Free bytes under each memory limit of this process's cgroup and of its ancestors."""
    membership = root / "proc/self/cgroup"
    headroom = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, cache_key = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            try:
                limit = int((folder / limit_file).read_text())
                usage = int((folder / usage_file).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # not mounted here, or the limit is "max"
                continue
            headroom.append(max(0, limit - usage + int(stat.get(cache_key, 0))))
    return headroom


def memory_budget(free: int, limit: int | None = None, held: int = 0) -> int:
    """What a job may use: most of those free and those it holds, up to the user's limit."""
    usable = held + int(USABLE_SHARE * free)
    return min(usable, limit or usable)


def host_budget() -> int:
    return memory_budget(free_host_memory())


def require_memory(needed: int, what: str, remedy: str, budget: int | None = None) -> None:
    """Refuse a job that needs more than the budget, which by default is the host's."""
    if budget is None:
        budget = host_budget() if needed > _TOO_SMALL_TO_CHECK else needed
    if needed > budget:
        raise InsufficientMemory(
            f"{what} needs {format_bytes(needed)} of memory, and {format_bytes(budget)} is "
            f"available. {remedy}"
        )


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
