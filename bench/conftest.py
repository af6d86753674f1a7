import json
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

from oxicuda_py.host.threads import default_thread_count

RESULTS = Path(__file__).parent / "results" / "cpu.json"
PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "irspack", "lenskit", "implicit", "skmatter")


def pytest_addoption(parser):
    parser.addoption(
        "--threads", type=int, default=default_thread_count(), help="for every library"
    )
    parser.addoption("--results", type=Path, default=RESULTS, help="the JSON file to update")


@pytest.fixture(scope="session")
def n_threads(request):
    return request.config.getoption("--threads")


@pytest.fixture(scope="session")
def record(request, n_threads):
    """Add a row to a section of the results. A section that is run replaces its old rows."""
    path = request.config.getoption("--results")
    versions = {"python": platform.python_version(), **dict(_versions())}
    machine = f"{_processor()}, {n_threads} threads. " + ", ".join(map(" ".join, versions.items()))
    results = json.loads(path.read_text()) if path.exists() else {"machines": []}
    fresh = set()

    def add(section, row):
        if section not in fresh:
            fresh.add(section)
            results[section] = []
            others = [each for each in results["machines"] if each["section"] != section]
            results["machines"] = [*others, {"section": section, "machine": machine}]
        results[section].append(row)
        path.parent.mkdir(exist_ok=True)
        path.write_text(_a_row_a_line(results))

    return add


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _versions():
    for package in PACKAGES:
        try:
            yield package, version(package)
        except PackageNotFoundError:
            continue


def _a_row_a_line(results):
    def text(value):
        if not isinstance(value, list):
            return json.dumps(value, ensure_ascii=False)
        return "[\n  " + ",\n  ".join(map(text, value)) + "\n ]"

    return "{\n" + ",\n".join(f' "{name}": {text(v)}' for name, v in results.items()) + "\n}\n"
