"""Free device memory where CuPy allocates from another library's pool, as RMM's under dask-cuda."""

from collections.abc import Callable
from typing import Any

_HALVINGS = 7  # to within 1% of the device


def room_in_allocator(allocate: Callable[[int], Any], driver_free: int, total: int) -> int:
    """The largest block that `allocate` gives, or what the driver has left if that is more.

    The driver counts such a pool as used, and RMM cannot say how much of it is idle. Only sizes
    beyond the driver's are tried, so that the pool cannot grow by them and keep what it took.
    """
    given, refused = driver_free, total
    for _ in range(_HALVINGS):
        size = (given + refused + 1) // 2
        try:
            allocate(size)
            given = size
        except MemoryError:
            refused = size
    return given
