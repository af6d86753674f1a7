"""The CUDA backend: the only package that imports CuPy, and only once a GPU is opened."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxicuda_py.backends.protocol import Backend

# What cuInit returns from the toolkit's stub library, and where no device is visible.
_STUB_LIBRARY, _NO_DEVICE = 34, 100


@cache
def gpu_present() -> bool:
    """Whether the NVIDIA driver has a device for us, working or not. CuPy plays no part."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return driver.cuInit(0) not in (_STUB_LIBRARY, _NO_DEVICE)
    except (OSError, AttributeError):
        return False


def open_backend(device: int | None, n_threads: int) -> Backend:
    """The backend on a GPU that has passed the self-check, or BackendUnavailable."""
    from oxicuda_py.backends.cuda.backend import CudaBackend
    from oxicuda_py.backends.cuda.device import open_gpu
    from oxicuda_py.backends.cuda.parity import require_parity

    gpu = open_gpu(device)
    require_parity(gpu)
    return CudaBackend(gpu, n_threads)
