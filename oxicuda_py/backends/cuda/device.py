"""One GPU through CuPy: its context, its memory, and the launching of kernels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxicuda_py.backends.cuda.installation import driver_remedy, explained_by, import_cupy
from oxicuda_py.backends.cuda.loader import OPTIONS, source_of
from oxicuda_py.errors import BackendUnavailable, InsufficientMemory, argument
from oxicuda_py.sparse.rows import Rows

Array = Any  # a cupy.ndarray

# How CuPy's pool, the CUDA runtime, and Thrust or RMM each say that the card is full.
_OUT_OF_MEMORY = re.compile("Out of memory allocating|cudaErrorMemoryAllocation|bad_alloc")


class Gpu:
    """Its arrays and launches belong inside `with gpu.active()`."""

    def __init__(self, cupy: Any, index: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.cupy = cupy
        self.index = index
        self.name: str = properties["name"].decode()
        self.capability = f"{properties['major']}.{properties['minor']}"
        self.total_memory: int = properties["totalGlobalMem"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._module = cache(lambda file: cupy.RawModule(code=source_of(file), options=OPTIONS))
        self._kernel = cache(lambda file, function: self._module(file).get_function(function))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the thread's device, and finish its work before another thread goes on."""
        try:
            with self._selected():
                yield
                self.cupy.cuda.get_current_stream().synchronize()
        except (MemoryError, RuntimeError) as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                raise
            raise InsufficientMemory(
                f"The GPU ({self.name}) ran out of memory. {error} Stop other programs that use "
                f"it, set a lower {argument('memory_limit')}, or use the cpu backend."
            ) from error

    @contextmanager
    def _selected(self) -> Iterator[None]:
        """Select this GPU. A thread that was using none before stays on it afterwards.

        `cupy.cuda.Device` would send it back to device 0. Since CUDA 12 that opens a context
        there, which takes memory, and fails if that card is full or another program's alone.
        """
        cuda = self.cupy.cuda
        previous = cuda.runtime.getDevice() if cuda.driver.ctxGetCurrent() else self.index
        cuda.runtime.setDevice(self.index)
        try:
            yield
        finally:
            cuda.runtime.setDevice(previous)

    def resident_blocks(self, kernel: str, threads: int) -> int:
        """The blocks that the card runs at once, given this kernel's registers and memory."""
        with self._selected():
            function = self._kernel(*kernel.split(".")).kernel.ptr
            occupancy = self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
            return self.multiprocessors * max(int(occupancy(function, threads, 0)), 1)

    def free_memory(self) -> int:
        """What the driver has left, within the limit of CuPy's pool."""
        with self.active():
            self.release_idle_memory()
            pool, free = self.cupy.get_default_memory_pool(), self.cupy.cuda.runtime.memGetInfo()[0]
            limit = pool.get_limit()
            return int(min(free, max(limit - pool.total_bytes(), 0)) if limit else free)

    def release_idle_memory(self) -> None:
        """Call before allocating what is large or long-lived.

        CuPy's pool cuts a new array from any idle block that is large enough, and then cannot give
        the rest back. A model's weights would pin the gigabytes that held a Gram matrix.
        """
        self.cupy.get_default_memory_pool().free_all_blocks()

    def to_device(self, source: Array, dtype: DTypeLike | None = None) -> Array:
        """A C-contiguous array. Unlike `cupy.asarray`, it pins no host memory for the copy."""
        if isinstance(source, self.cupy.ndarray):
            return self.cupy.ascontiguousarray(source, dtype=dtype)
        host = np.ascontiguousarray(source, dtype)
        array = self.cupy.empty(host.shape, host.dtype)
        if host.size:
            array.set(host)
        return array

    def upload(self, rows: Rows) -> Rows:
        return Rows(*map(self.to_device, rows))

    def launch(
        self, kernel: str, grid: tuple[int, ...], threads: int, *args: Any, shared_bytes: int = 0
    ) -> None:
        """Run "file.function". Tuples are spread, and Python's numbers go in as int and float."""
        function = self._kernel(*kernel.split("."))
        function(grid, (threads,), tuple(_flatten(args)), shared_mem=shared_bytes)


def _flatten(args: tuple[Any, ...]) -> Iterator[Any]:
    for arg in args:
        if isinstance(arg, tuple):
            yield from _flatten(arg)
        elif type(arg) in (bool, int):
            yield np.int32(arg)
        else:
            yield np.float32(arg) if type(arg) is float else arg


def open_gpu(device: int | None) -> Gpu:
    """The GPU of this index, or CuPy's current one. Each is opened once."""
    cupy = import_cupy()
    with explained_by(driver_remedy):
        if (device or 0) >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise BackendUnavailable(
                f"There is no GPU {device or 0}: CUDA sees {count}, numbered from 0. Choose "
                f"another {argument('device')}, or check CUDA_VISIBLE_DEVICES."
            )
        return _opened(cupy, cupy.cuda.runtime.getDevice() if device is None else device)


_opened = cache(Gpu)
