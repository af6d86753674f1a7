"""How much memory this process may still take, and how sizes are written."""

import re
from pathlib import Path
from typing import Any

import psutil

from oxicuda_py.checks import is_finite_number
from oxicuda_py.errors import InvalidConfig

# Per cgroup version: its folder, and the names of its limit, its usage and its reclaimable cache.
_CGROUP_V2 = ("", "memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def free_host_memory() -> int:
    """Bytes that can be allocated without swapping or passing a container's limit."""
    return min([psutil.virtual_memory().available, *container_headroom()])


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


def parse_memory_limit(limit: Any) -> int | None:
    """Bytes from None, a number of bytes, or text such as "6GB" or "512 MiB"."""
    if limit is None:
        return None
    size = limit
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit.strip())):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if not is_finite_number(size) or size < 1:
        raise InvalidConfig(
            f"memory_limit must be a number of bytes or a size such as '6GB', not {limit!r}."
        )
    return int(size)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
