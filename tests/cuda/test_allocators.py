"""CuPy allocating from another library's pool, as it does on dask-cuda's workers."""

import pytest

from oxicuda_py.backends.cuda.allocators import room_in_allocator

DEVICE = 1 << 30


class GreedyPool:
    """As RMM's: it takes from the driver what its idle block cannot give, and keeps it."""

    def __init__(self, idle, driver_free):
        self.idle, self.driver_free = idle, driver_free

    def allocate(self, size):
        if size > max(self.idle, self.driver_free):
            raise MemoryError("std::bad_alloc: out_of_memory: Maximum pool size exceeded")
        if size > self.idle:
            self.idle, self.driver_free = size, self.driver_free - size


@pytest.mark.parametrize(("idle", "free"), [(0.9, 0.05), (0.6, 0), (0.2, 0.7), (0, 0.99), (0, 0)])
def test_the_room_in_a_pool_is_found_without_growing_it(idle, free):
    idle, free = int(idle * DEVICE), int(free * DEVICE)
    pool = GreedyPool(idle, free)
    room = room_in_allocator(pool.allocate, free, DEVICE)
    assert 0 <= max(idle, free) - room < 0.01 * DEVICE
    assert (pool.idle, pool.driver_free) == (idle, free)
