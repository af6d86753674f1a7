"""CuPy allocating in other ways than from its own pool, as it does on dask-cuda's workers."""

import pytest

import oxicuda_py as ox
from oxicuda_py.backends.cuda import open_backend
from tests.cuda.cases import assert_optimal, interactions, solve
from tests.emulator import pool
from tests.emulator.array import memory

REFUSALS = {
    "CuPy's pool": pool.OutOfMemoryError(8, 0),
    "no pool": RuntimeError("cudaErrorMemoryAllocation: out of memory"),
    "RMM": MemoryError("std::bad_alloc: out_of_memory: Maximum pool size exceeded"),
}
OTHER_ERRORS = {
    "a full host": MemoryError("Unable to allocate 8 GiB for an array"),
    "a fault": RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered"),
}


@pytest.mark.parametrize("error", REFUSALS.values(), ids=REFUSALS)
def test_each_allocators_refusal_names_the_remedy(cuda, error):
    with pytest.raises(ox.InsufficientMemory, match="ran out of memory") as caught:
        raise_on(cuda().gpu, error)
    assert caught.value.arguments == ("memory_limit",)


@pytest.mark.parametrize("error", OTHER_ERRORS.values(), ids=OTHER_ERRORS)
def test_other_errors_do_not_pass_for_a_full_card(cuda, error):
    with pytest.raises(type(error)) as caught:
        raise_on(cuda().gpu, error)
    assert caught.value is error


def raise_on(gpu, error):
    with gpu.active():
        raise error


@pytest.mark.emulator
def test_asking_for_the_free_memory_allocates_nothing(emulated_cuda, monkeypatch):
    backend = open_backend(None, 1)
    monkeypatch.delattr(pool.Memory, "track")
    assert backend.free_memory() == memory.capacity - memory.reserved


@pytest.mark.gpu
@pytest.mark.parametrize("managed", [False, True])
def test_a_fit_without_cupys_pool(real_cuda, managed):
    backend, x = open_backend(None, 1), interactions()
    cuda = backend.gpu.cupy.cuda
    previous = cuda.get_allocator()
    cuda.set_allocator(cuda.malloc_managed if managed else None)
    try:
        assert 0 < backend.free_memory() < backend.gpu.total_memory
        assert_optimal(x, solve(backend, x, "gram"))
        assert ox.SLIM(backend="cuda").fit(x).converged_.all()
    finally:
        cuda.set_allocator(previous)
