"""A strict stand-in for the part of CuPy that the backend uses.

test_standin.py holds every name and signature here to the installed CuPy.
"""

import threading
import time
from types import ModuleType

import numpy as np

from tests.emulator import array, launch, linalg, ordering
from tests.emulator.array import (
    REDUCTION,
    memory,
    meter,
    ndarray,
    on_device,
    this_thread,
    unwrap,
    wrap,
)

UFUNCS = (
    "abs add divide frexp isfinite ldexp log maximum minimum multiply negative sqrt square subtract"
)

# NumPy functions that CuPy mirrors, with the keywords that may be passed.
MIRRORED = {
    **dict.fromkeys(UFUNCS.split(), ("out", "dtype")),
    **dict.fromkeys(["all", "any", "argmax", "argmin", "max", "min"], REDUCTION),
    **dict.fromkeys(["mean", "sum"], (*REDUCTION, "dtype")),
    **dict.fromkeys(["full", "ones", "zeros", "zeros_like"], ("dtype", "order")),
    **dict.fromkeys(["arange", "ascontiguousarray", "asfortranarray", "eye"], ("dtype",)),
    **dict.fromkeys(["concatenate", "count_nonzero", "diff", "stack"], ("axis",)),
    "matmul": ("out",),
    **dict.fromkeys(["tril", "triu"], ("k",)),
    **dict.fromkeys(["copyto", "einsum", "fill_diagonal", "outer", "where"], ()),
}


@meter.as_device()
def empty(shape, dtype=float, order="C"):
    """Every bit is set, so that what is read before it is written is NaN or −1."""
    set_device(this_thread.device)
    host = np.empty(shape, dtype, order)
    host.ravel("K").view(np.uint8).fill(0xFF)
    return ndarray(host)


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, dtype or prototype.dtype)


def asarray(a, dtype=None, order=None):
    set_device(this_thread.device)
    if isinstance(a, ndarray):
        # It copies an array of another device.
        return wrap(
            np.array(a.host, dtype, order=order, copy=None if a.is_on_current_device else True)
        )
    host = np.array(a, dtype, order=order or "K")
    if host.dtype.kind not in "biuf":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    meter.uploaded += host.nbytes
    return ndarray(host)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def syrk(trans, a, out=None, alpha=1.0, beta=0.0, lower=False):
    """Writes one triangle only. CuPy's can be wrong for other layouts, so they are refused."""
    rows, result = unwrap(a), unwrap(out)
    if not (rows.flags.c_contiguous and result.flags.c_contiguous and rows.dtype == result.dtype):
        raise TypeError("syrk needs C-contiguous arrays of one type.")
    product = {"T": rows.T @ rows, "N": rows @ rows.T}[trans]
    if product.shape != result.shape:
        raise ValueError("syrk was given an output of the wrong shape.")
    triangle = (np.tril_indices if lower else np.triu_indices)(len(result))
    result[triangle] = alpha * product[triangle] + (beta * result[triangle] if beta else 0)
    return out


def set_device(device):
    """As since CUDA 12, selecting a device opens a context on it."""
    if device in launch.machine.taken_devices:
        raise RuntimeError("cudaErrorDevicesUnavailable: the device is busy or unavailable")
    launch.machine.contexts[threading.current_thread()] = this_thread.device = device


def current_context():
    return int(threading.current_thread() in launch.machine.contexts)


def occupancy(func, blockSize, dynamicSMemSize):
    return launch.machine.threads_per_multiprocessor // blockSize


class Device:
    def __init__(self, device=None):
        self.id = this_thread.device if device is None else device

    def __enter__(self):
        self._previous = this_thread.device
        set_device(self.id)
        return self

    def __exit__(self, *args):
        set_device(self._previous)


class Stream:
    def synchronize(self):
        """Emulated work is done by the time its call returns."""


class Event:
    def record(self):
        self._time = time.perf_counter()

    def synchronize(self):
        """As `Stream.synchronize`."""


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event._time - start_event._time)


class MemoryPool:
    def total_bytes(self):
        return memory.reserved

    def get_limit(self):
        return memory.limit

    def free_all_blocks(self):
        memory.release_idle()


_POOL = MemoryPool()


def device_properties(device):
    return {
        "name": b"Emulated GPU",
        "major": launch.machine.architecture // 100,
        "minor": 0,
        "multiProcessorCount": launch.machine.multiprocessors,
        "totalGlobalMem": memory.capacity,
    }


API = {
    **{f"cupy.{name}": on_device(getattr(np, name), keys) for name, keys in MIRRORED.items()},
    "cupy.float32": np.float32,
    "cupy.float64": np.float64,
    "cupy.ndarray": ndarray,
    "cupy.empty": empty,
    "cupy.empty_like": empty_like,
    "cupy.asarray": asarray,
    "cupy.asnumpy": asnumpy,
    "cupy.RawModule": launch.RawModule,
    "cupy.get_default_memory_pool": lambda: _POOL,
    "cupy.cublas.syrk": syrk,
    "cupy.cuda.Device": Device,
    "cupy.cuda.Event": Event,
    "cupy.cuda.driver.ctxGetCurrent": current_context,
    "cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor": occupancy,
    "cupy.cuda.get_current_stream": lambda: Stream(),
    "cupy.cuda.get_elapsed_time": get_elapsed_time,
    "cupy.cuda.nvrtc.getVersion": lambda: (12, 0),
    "cupy.cuda.runtime.driverGetVersion": lambda: 12000,
    "cupy.cuda.runtime.runtimeGetVersion": lambda: 12000,
    "cupy.cuda.runtime.getDevice": lambda: this_thread.device,
    "cupy.cuda.runtime.getDeviceCount": lambda: array.N_DEVICES,
    "cupy.cuda.runtime.getDeviceProperties": device_properties,
    "cupy.cuda.runtime.setDevice": set_device,
    "cupy.cuda.runtime.memGetInfo": lambda: (memory.capacity - memory.reserved, memory.capacity),
    **linalg.FUNCTIONS,
    **ordering.FUNCTIONS,
}


def make_modules():
    """The API as entries for sys.modules."""
    modules = {}

    def module(name):
        if name not in modules:
            modules[name] = ModuleType(name)
            modules[name].__path__ = []  # a package, with no submodules but ours
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(module(parent), child, modules[name])
        return modules[name]

    for path, value in API.items():
        owner, _, name = path.rpartition(".")
        setattr(module(owner), name, value)
    modules["cupy"].__version__ = "emulated"
    return modules
