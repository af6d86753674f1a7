"""The choice of backend."""

import warnings
from typing import Any

from oxicuda_py import checks
from oxicuda_py.backends.protocol import Backend
from oxicuda_py.errors import BackendUnavailable, RecsysWarning
from oxicuda_py.host.threads import default_thread_count

BACKENDS = ("auto", "cuda", "cpu", "numpy")


def check_choice(name: Any, device: Any, n_threads: Any) -> tuple[str, int | None, int | None]:
    return (
        checks.one_of("backend", name, BACKENDS),
        checks.optional_whole_number("device", device, minimum=0),
        checks.thread_count(n_threads),
    )


def select_backend(name: str, device: int | None = None, n_threads: int | None = None) -> Backend:
    """Check the three settings and open the backend. Each is imported only when it is chosen."""
    name, device, n_threads = check_choice(name, device, n_threads)
    n_threads = n_threads or default_thread_count()
    if name == "numpy":
        from oxicuda_py.backends.reference import ReferenceBackend

        return ReferenceBackend(n_threads)

    if name != "cpu":
        from oxicuda_py.backends.cuda import gpu_present, open_backend

        if name == "cuda" or gpu_present():
            try:
                return open_backend(device, n_threads)
            except BackendUnavailable as error:
                if name == "cuda":
                    raise
                warnings.warn(f"Using the CPU. {error}", RecsysWarning, stacklevel=3)

    from oxicuda_py.backends.cpu.backend import CpuBackend

    return CpuBackend(n_threads)
