"""Finds the driver and CuPy. Where CUDA does not work, one line says why, and what to do."""

import ctypes
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from oxicuda_py.errors import BackendUnavailable

# What cuInit returns from the toolkit's stub library, and where no device is visible.
_STUB_LIBRARY, _NO_DEVICE = 34, 100

_INSTALL = (
    "pip install 'oxicuda_py[cuda12]', or 'oxicuda_py[cuda13]' if nvidia-smi shows CUDA 13 and "
    "the card is no older than Turing"
)
_NO_GPU = (
    "No NVIDIA GPU was found. Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in Docker, --gpus all; "
    "or use the cpu backend."
)


@cache
def gpu_present() -> bool:
    """Whether the NVIDIA driver has a device for us, working or not. CuPy plays no part."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return driver.cuInit(0) not in (_STUB_LIBRARY, _NO_DEVICE)
    except (OSError, AttributeError):
        return False


def import_cupy() -> Any:
    with explained_by(_import_remedy):
        cupy = importlib.import_module("cupy")
    # Before 14.1, a sort that runs out of memory goes on without its workspace (cupy#9894).
    if re.match(r"(1[0-3]|14\.0)\.", version := cupy.__version__):
        raise BackendUnavailable(f"CuPy {version} is older than 14.1. To upgrade it, {_INSTALL}.")
    return cupy


@contextmanager
def explained_by(remedy: Callable[[Exception], str]) -> Iterator[None]:
    """Turn any failure into BackendUnavailable. CuPy and each library have their own kinds."""
    try:
        yield
    except BackendUnavailable:
        raise
    except Exception as error:
        raise BackendUnavailable(remedy(error)) from error


def _import_remedy(error: Exception) -> str:
    if not (isinstance(error, ModuleNotFoundError) and error.name == "cupy"):
        return f"CuPy does not load ({_brief(error)}). Remove every cupy package, then {_INSTALL}."
    if gpu_present():
        return f"There is an NVIDIA GPU, but CuPy is not installed: {_INSTALL}."
    return f"{_NO_GPU} A GPU also needs CuPy: {_INSTALL}."


def driver_remedy(error: Exception) -> str:
    if not gpu_present():
        return _NO_GPU
    return (
        f"CUDA does not start ({_brief(error)}). Update the NVIDIA driver and restart the machine, "
        "or install the extra, cuda12 or cuda13, that matches the version in nvidia-smi."
    )


def self_check_remedy(error: Exception) -> str:
    cause = _brief(error)
    if "out of memory" in cause.lower():
        return f"The GPU is full ({cause}). Stop other programs that use it, or choose another."
    if "gpu-architecture" in str(error):
        return (
            f"This CUDA cannot compile for the card ({cause}). Use the cuda12 extra for a card "
            "older than Turing, and cuda13 for the newest."
        )
    if re.search("nvrtc|cublas|cusolver|cuda header|cuda_path", str(error), re.IGNORECASE):
        return f"A CUDA library is missing or broken ({cause}): {_INSTALL}."
    return (
        f"The GPU failed its self-check ({cause}). Use the cpu backend, and report this with the "
        "output of `oxicuda doctor`."
    )


def _brief(error: Exception) -> str:
    text = " ".join(str(error).replace("==", "").split())  # CuPy frames its messages with "=====".
    return f"{type(error).__name__}: {text[:300]}"
