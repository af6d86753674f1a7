"""What `oxicuda doctor` reports about CUDA."""

from dataclasses import dataclass, field
from typing import Any

from oxicuda_py.backends.cuda import gpu_present, remedies
from oxicuda_py.backends.cuda.algebra import CudaAlgebra
from oxicuda_py.backends.cuda.device import count_devices, import_cupy, open_gpu
from oxicuda_py.backends.cuda.parity import require_parity
from oxicuda_py.errors import BackendUnavailable


@dataclass(frozen=True)
class DeviceReport:
    index: int
    name: str
    capability: str
    total_memory: int
    free_memory: int | None  # None if the device could not be asked
    passed: bool  # the self-check


@dataclass
class Diagnosis:
    gpu_present: bool  # according to the driver, whether or not it works
    versions: dict[str, str] = field(default_factory=dict)  # of the parts that were found
    devices: list[DeviceReport] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # a line each: the cause and the remedy

    @property
    def usable(self) -> bool:
        return any(device.passed for device in self.devices)


def diagnose() -> Diagnosis:
    """Run the self-check on every GPU. Failures are reported, and never raised."""
    diagnosis = Diagnosis(gpu_present())
    try:
        cupy = import_cupy()
        diagnosis.versions = _versions(cupy)
        for index in range(count_devices(cupy)):
            diagnosis.devices.append(_examine(index, diagnosis.problems))
    except BackendUnavailable as error:
        diagnosis.problems.append(str(error))
    diagnosis.gpu_present |= bool(diagnosis.devices)
    return diagnosis


def _examine(index: int, problems: list[str]) -> DeviceReport:
    gpu, free_memory, passed = open_gpu(index), None, False
    try:
        free_memory = gpu.free_memory()
        require_parity(gpu)
        passed = True
        CudaAlgebra(index)  # only EASE and ridge need this to pass too
    except Exception as error:
        known = isinstance(error, BackendUnavailable)
        problems.append(f"GPU {index}: {error if known else remedies.for_self_check(error)}")
    capability = ".".join(map(str, gpu.capability))
    return DeviceReport(index, gpu.name, capability, gpu.total_memory, free_memory, passed)


def _versions(cupy: Any) -> dict[str, str]:
    def split(number: int) -> tuple[int, int]:
        return number // 1000, number % 1000 // 10

    queries = {
        "CUDA driver": lambda: split(cupy.cuda.runtime.driverGetVersion()),
        "CUDA runtime": lambda: split(cupy.cuda.runtime.runtimeGetVersion()),
        "NVRTC": lambda: cupy.cuda.nvrtc.getVersion(),
    }
    versions = {"CuPy": cupy.__version__}
    for name, query in queries.items():
        try:
            major, minor = query()
        except Exception:  # it is missing, and the self-check says what to do
            continue
        if major:
            versions[name] = f"{major}.{minor}"
    return versions
