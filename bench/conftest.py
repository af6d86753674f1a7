import json
import os
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

from bench.measure import rounded
from bench.report import RESULTS, table
from oxicuda_py.host.threads import default_thread_count

PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "irspack", "lenskit", "implicit", "skmatter")
# The headline figures come first, so that a run that is cut short has them. Other files follow.
FIRST = ("neighbors", "peers", "shops", "accuracy", "job", "daily", "scaling")
TARGETS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--threads", type=int, default=default_thread_count(), help="for every library"
    )
    parser.addoption("--results", type=Path, default=RESULTS, help="the JSON file to update")
    parser.addoption("--long", action="store_true", help="also run what takes many minutes")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(FIRST)))


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(TARGETS, []):
        terminalreporter.section("targets")
        terminalreporter.write(table("targets", {"targets": rows}))


@pytest.fixture
def target(request, record):
    """Record a figure beside its targets, and fail if it misses the one that it must reach."""

    def check(what, value, must, aim=None, *, at_most=False):
        row = {
            "what": what,
            "value": rounded(value, 4),
            "must": must,
            "aim": aim,
            "at_most": at_most,
        }
        request.config.stash.setdefault(TARGETS, []).append(row)
        record("targets", row, key="what")
        assert must is None or (value <= must if at_most else value >= must), what

    return check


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

    def add(section, row, key=None):
        """With a `key`, only the old row that has the same value of it is replaced."""
        old = [each for each in results.get(section, []) if key and each[key] != row[key]]
        if section not in fresh:
            fresh.add(section)
            results[section] = []
            others = [each for each in results["machines"] if each["section"] != section]
            results["machines"] = [*others, {"section": section, "machine": machine}]
        results[section] = [*(old if key else results[section]), row]
        path.parent.mkdir(exist_ok=True)
        path.write_text(_a_row_a_line(results))

    return add


def real(name):
    """The path of data that has no generated stand-in."""
    path = Path(os.environ.get("OXICUDA_DATA", "."), name)
    if not path.exists():
        pytest.skip(f"$OXICUDA_DATA has no {name}")
    return path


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
