"""The choice of backend."""

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.errors import BackendUnavailable, warn
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.parameters import MachineParameters, checked


def backend_for(machine: MachineParameters) -> Backend:
    return select_backend(machine.backend, machine.device, machine.n_threads)


def select_backend(name: str, device: int | None = None, n_threads: int | None = None) -> Backend:
    """Check the three settings and open the backend. Each is imported only when it is chosen."""
    machine = checked(MachineParameters(backend=name, device=device, n_threads=n_threads))
    device, n_threads = machine.device, machine.n_threads or default_thread_count()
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
                warn(f"Using the CPU. {error}")

    from oxicuda_py.backends.cpu.backend import CpuBackend

    return CpuBackend(n_threads)
