"""`oxicuda doctor`."""

import platform
from importlib import metadata
from typing import Any

from oxicuda_py import __version__
from oxicuda_py.cli.console import FAILED, print_json, print_table
from oxicuda_py.cli.options import AsJson

_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pandas", "pyarrow")
_EXTRAS = {"distributed": "dask", "matplotlib": "plot"}


def doctor(as_json: AsJson = False) -> int:
    """Show devices and versions, run the GPU's self-check, and say what to mend.

    The exit status is 1 if there is a GPU and none works.
    """
    from oxicuda_py.backends.cuda.diagnosis import diagnose
    from oxicuda_py.host.memory import free_host_memory
    from oxicuda_py.host.threads import default_thread_count

    diagnosis = diagnose()
    versions = {"oxicuda": __version__, "Python": platform.python_version()}
    versions |= {name: _version(name) for name in (*_PACKAGES, *_EXTRAS)} | diagnosis["versions"]
    passed = [device["passed"] for device in diagnosis["devices"]]
    report = diagnosis | {
        "versions": versions,
        "cpu": {"threads": default_thread_count(), "free_memory": free_host_memory()},
        "backend": "cuda" if passed and passed[0] else "cpu",
    }
    (print_json if as_json else _print_report)(report)
    return FAILED if diagnosis["gpu_present"] and not any(passed) else 0


def _version(package: str) -> Any:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _print_report(report: dict[str, Any]) -> None:
    from oxicuda_py.host.memory import format_bytes

    rows = []
    for name, version in report["versions"].items():
        extra = f" (extra: {_EXTRAS[name]})" if name in _EXTRAS else ""
        rows.append([name, version or f"not installed{extra}"])
    cpu = report["cpu"]
    rows.append(["CPU", f"{cpu['threads']} threads, {format_bytes(cpu['free_memory'])} free"])
    for gpu in report["devices"]:
        free = "" if gpu["free_memory"] is None else f"{format_bytes(gpu['free_memory'])} free of "
        memory = free + format_bytes(gpu["total_memory"])
        facts = f"{gpu['name']}, compute capability {gpu['capability']}, {memory}"
        verdict = "passed" if gpu["passed"] else "FAILED"
        rows.append([f"GPU {gpu['index']}", f"{facts}, self-check {verdict}"])
    label = "Problem" if report["gpu_present"] else "GPU"
    rows += [[label, problem] for problem in report["problems"]]
    print_table([*rows, ["Backend", f"auto takes {report['backend']}"]])
