"""What `oxicuda doctor` reports about CUDA."""

from contextlib import suppress
from typing import Any

from oxicuda_py.backends.cuda import installation
from oxicuda_py.backends.cuda.algebra import check_libraries
from oxicuda_py.backends.cuda.device import open_gpu
from oxicuda_py.backends.cuda.installation import driver_remedy, explained_by, self_check_remedy
from oxicuda_py.backends.cuda.selfcheck import check_kernels
from oxicuda_py.errors import BackendUnavailable


def diagnose() -> dict[str, Any]:
    """Run the self-check on every GPU. A failure is not raised, but is a line of "problems"."""
    report: dict[str, Any] = {"versions": {}, "devices": [], "problems": []}
    try:
        cupy = installation.import_cupy()
        report["versions"] = cuda_versions(cupy)
        with explained_by(driver_remedy):
            for index in range(cupy.cuda.runtime.getDeviceCount()):
                report["devices"].append(_examine(index, report["problems"]))
    except BackendUnavailable as error:
        report["problems"].append(str(error))
    return {"gpu_present": installation.gpu_present() or bool(report["devices"]), **report}


def _examine(index: int, problems: list[str]) -> dict[str, Any]:
    gpu = open_gpu(index)
    device = {"index": index, "name": gpu.name, "capability": gpu.capability}
    device |= {"total_memory": gpu.total_memory, "free_memory": None, "passed": False}
    try:
        with explained_by(self_check_remedy):
            device["free_memory"] = gpu.free_memory()
        check_kernels(gpu)
        device["passed"] = True
        check_libraries(gpu)  # Only EASE and ridge need these to pass too.
    except BackendUnavailable as error:
        problems.append(f"GPU {index}: {error}")
    return device


def cuda_versions(cupy: Any) -> dict[str, str]:
    versions, runtime = {"CuPy": cupy.__version__}, cupy.cuda.runtime
    queries = {"CUDA driver": runtime.driverGetVersion, "CUDA runtime": runtime.runtimeGetVersion}
    # A part that is missing is left out here, since the self-check says what to do about it.
    for name, query in queries.items():
        with suppress(Exception):
            if number := query():
                versions[name] = f"{number // 1000}.{number % 1000 // 10}"
    with suppress(Exception):
        versions["NVRTC"] = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
    return versions
