"""The CUDA backend: the only package that imports CuPy, and only once a GPU is opened."""

from oxicuda_py.backends.cuda.installation import gpu_present
from oxicuda_py.backends.protocol import Backend

__all__ = ["gpu_present", "open_backend"]


def open_backend(device: int | None, n_threads: int) -> Backend:
    """The backend on a GPU that has passed the self-check, or BackendUnavailable."""
    from oxicuda_py.backends.cuda.backend import CudaBackend
    from oxicuda_py.backends.cuda.device import open_gpu
    from oxicuda_py.backends.cuda.selfcheck import check_kernels

    gpu = open_gpu(device)
    check_kernels(gpu)
    return CudaBackend(gpu, n_threads)
