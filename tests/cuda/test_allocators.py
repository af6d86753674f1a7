"""CuPy allocating from another library's pool, as it does on dask-cuda's workers."""

import pytest

import oxicuda_py as ox
from oxicuda_py.backends.cuda.allocators import room_in_allocator
from oxicuda_py.backends.cuda.device import open_gpu
from tests.cuda.cases import interactions
from tests.slim_checks import assert_same_bits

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


@pytest.mark.emulator
def test_a_fit_uses_a_pool_that_has_taken_the_whole_device(emulated_cuda, monkeypatch):
    x, model = interactions(), ox.SLIM(backend="cuda")
    expected, gpu = ox.SLIM(backend="cuda").fit(x), open_gpu(None)
    monkeypatch.setattr(gpu.cupy.cuda.runtime, "memGetInfo", lambda: (0, gpu.total_memory))
    with pytest.raises(ox.InsufficientMemory):  # CuPy's own pool cannot reach it
        model.fit(x)
    pool = GreedyPool(gpu.total_memory, 0)
    monkeypatch.setattr(gpu.cupy.cuda, "get_allocator", lambda: pool.allocate)
    assert_same_bits(model.fit(x), expected)


@pytest.mark.emulator
def test_a_full_pool_is_told_from_a_full_host(emulated_cuda):
    gpu = open_gpu(None)
    with pytest.raises(ox.InsufficientMemory, match=r"GPU .* ran out of memory"), gpu.active():
        GreedyPool(0, 0).allocate(1)
    with pytest.raises(MemoryError, match=r"^Unable to allocate"), gpu.active():
        raise MemoryError("Unable to allocate 8 GiB for an array")
