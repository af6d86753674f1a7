"""One command for a machine with an NVIDIA GPU: `python -m bench.gpu_check`.

It runs the GPU tests, times the kernels and whole fits, and then times the cpu backend and any
installed peer on the same work. It needs no network and installs nothing. Each step has its own
limit of time, and the results are saved after each. Where packages are missing, run `make gpu-env`.
"""

import argparse
import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import psutil

from bench import gpu_workloads
from bench.objective import SAME_ANSWER
from bench.peers import installed_peers
from oxicuda_py.errors import BackendUnavailable

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results" / "gpu.json"

# In seconds. The self-check is where the kernels, CuPy's own among them, are first compiled.
COMPILING_LIMIT, TESTS_LIMIT, TIMING_LIMIT = 300, 240, 120
SECONDS_TO_REPORT = 10
LONGEST_OUTPUT = 4000  # characters that are kept of a failure, from its end

# Each group runs in a process of its own, since a fault or a hang ruins the tests after it.
TEST_GROUPS = {
    "solvers": ["tests/cuda/test_solvers.py", "tests/cuda/test_strongest.py"],
    "Gram and ranking": ["tests/cuda/test_gram.py", "tests/cuda/test_ranker.py"],
    "contract": ["tests/contract"],
    "hardware": ["tests/cuda/test_hardware.py"],
}
TEST_GROUPS["others"] = [
    "tests",
    *(f"--ignore={path}" for paths in TEST_GROUPS.values() for path in paths),
]
REHEARSED_GROUPS = {"narrow shapes": ["tests/cuda/test_gram.py::test_narrow_shapes"]}


class Step(NamedTuple):
    name: str
    run: Callable  # Given its seconds, it returns sections of the results, or raises.
    seconds: float
    essential: bool = True  # whether the check fails without it


class Unfinished(Exception):
    """Its arguments are the reason, and the sections of the results that the step did reach."""


class Worker:
    """A process that runs the steps. A fault ruins a CUDA context, so a failure replaces it."""

    def __init__(self, emulated):
        self._setup = gpu_workloads.emulate if emulated else None
        self._pool = None

    def run(self, step, seconds):
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), self._setup)
            self._process = psutil.Process(self._pool.submit(os.getpid).result())
        try:
            return self._pool.submit(step).result(seconds)
        except BaseException:
            self.close()
            raise

    def close(self):
        if self._pool is not None:
            if self._process.is_running():
                self._process.kill()
            self._pool.shutdown()
            self._pool = None


def run_tests(group, selection, seconds):
    """Tests that run out of time are interrupted, so that those that ended are still reported."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "--tb=short", "--continue-on-collection-errors", f"--junitxml={report}"]
        # In a bare checkout, this is how a process that a test starts finds the package.
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "pytest", *options, *selection]
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}) as tests:
            try:
                tests.wait(seconds)
            except subprocess.TimeoutExpired:
                tests.send_signal(signal.SIGINT)
                tests.wait(SECONDS_TO_REPORT)
            finally:
                tests.kill()
        if not report.exists():
            raise RuntimeError(f"pytest ended with status {tests.returncode} and no report")
        cases = [case for case in ElementTree.parse(report).iter("testcase") if case.get("name")]

    failed = {
        f"{case.get('classname')}::{case.get('name')}": (part.text or "")[-LONGEST_OUTPUT:]
        for case in cases
        for part in case
        if part.tag in ("failure", "error")
    }
    outcomes = [{part.tag for part in case} for case in cases]
    row = {
        "group": group,
        "passed": sum(not tags & {"failure", "error", "skipped"} for tags in outcomes),
        "skipped": sum("skipped" in tags for tags in outcomes),
        "failed": failed,
    }
    if tests.returncode not in (0, 1):
        raise Unfinished(f"pytest stopped early, with status {tests.returncode}", {"tests": [row]})
    return {"tests": [row]}


def testing_steps(emulated):
    marker, groups = ("emulator", REHEARSED_GROUPS) if emulated else ("gpu", TEST_GROUPS)
    for group, paths in groups.items():
        run = partial(run_tests, group, ["-m", marker, *paths])
        yield Step(f"tests: {group}", run, TESTS_LIMIT)


def timing_steps(workloads, worker):
    """Most important first. Only the GPU's own can fail the check."""
    measures = {"cuda": gpu_workloads.measure_gpu, "cpu": gpu_workloads.measure_cpu}
    peers = {peer: partial(gpu_workloads.measure_peer, peer=peer) for peer in installed_peers()}
    for library, measure in (measures | peers).items():
        if library == "cpu":  # Compiling would otherwise use up the first workload's time.
            run = partial(worker.run, gpu_workloads.warm_up_cpu)
            yield Step("cpu: compiling", run, COMPILING_LIMIT, essential=False)
        for name, workload in workloads.items():
            if library in measures or workload.has_peers:
                run = partial(worker.run, partial(measure, name, workload))
                yield Step(f"{library}: {name}", run, TIMING_LIMIT, essential=library == "cuda")


def compare(results):
    """Set the kernels beside the copy bandwidth, and each other library beside the GPU."""
    for row in results["kernels"]:
        if row["least_bytes"] is not None:
            rate = row["least_bytes"] / row["seconds"]
            row["share_of_copy_bandwidth"] = rate / results["device"]["copy_bytes_per_second"]
    on_gpu = {row["work"]: row for row in results["fits"] if row["library"] == "cuda"}
    for row in results["fits"]:
        if row["library"] != "cuda" and (ours := on_gpu.get(row["work"])):
            row["gpu_is_as_good"] = ours["loss"] <= row["loss"] + SAME_ANSWER * abs(row["loss"])
            row["gpu_speedup"] = row["seconds"] / ours["seconds"] if row["gpu_is_as_good"] else None


class Check:
    def __init__(self, output, emulated, seconds=math.inf, resume=False):
        self.results = {"emulated": emulated, "finished": [], "unfinished": {}, "begun": {}}
        self.results |= {"tests": [], "kernels": [], "fits": []}
        if resume and output.exists():
            self.results |= json.loads(output.read_text())
        self._output, self._end, self._is_whole = output, time.monotonic() + seconds, True

    @property
    def passed(self):
        groups = self.results["tests"]
        return self._is_whole and all(row["passed"] and not row["failed"] for row in groups)

    def run_all(self, steps):
        """In order, but those begun fewest times first, so that no slow step takes every run."""
        for step in sorted(steps, key=lambda step: self.results["begun"].get(step.name, 0)):
            self.run(step)

    def run(self, step):
        results, seconds = self.results, min(step.seconds, self._end - time.monotonic())
        if step.name in results["finished"]:
            return
        print(step.name, flush=True)
        if seconds > 0:  # This is saved first, in case the whole run is killed during the step.
            results["begun"][step.name] = results["begun"].get(step.name, 0) + 1
            self._save()
        sections, reason = _attempt(step, seconds)
        for section, value in sections.items():
            if isinstance(value, list):  # Rows of an earlier, unfinished attempt give way.
                others = [row for row in results[section] if row["step"] != step.name]
                value = others + [{"step": step.name, **row} for row in value]
            results[section] = value
        if reason is None:
            results["finished"].append(step.name)
            results["unfinished"].pop(step.name, None)
        else:
            if seconds > 0 or step.name not in results["unfinished"]:
                results["unfinished"][step.name] = reason
            self._is_whole &= not step.essential
            print(f"  {reason}", flush=True)
        self._save()

    def _save(self):
        if "device" in self.results:  # Without a GPU, earlier results stay as they are.
            compare(self.results)
            self._output.parent.mkdir(parents=True, exist_ok=True)
            self._output.write_text(json.dumps(self.results, indent=1) + "\n")


def _attempt(step, seconds):
    """The step's sections of the results, and why it did not finish, or None."""
    if seconds <= 0:
        return {}, "not started"
    try:
        return step.run(seconds), None
    except Unfinished as error:
        return error.args[1], error.args[0]
    except (TimeoutError, subprocess.TimeoutExpired):
        return {}, "out of time"
    except BackendUnavailable as error:
        return {}, str(error)
    except Exception as error:  # The worker's own traceback comes with it, as its cause.
        return {}, (str(error.__cause__ or "") or repr(error))[-LONGEST_OUTPUT:]


def summarise(results):
    print(f"\n{results['device']['name']}")
    for row in results["tests"]:
        counts = f"{row['passed']} passed, {row['skipped']} skipped, {len(row['failed'])} failed"
        print(f"{row['step']:<44} {counts}")
    for row in results["kernels"]:
        share = row.get("share_of_copy_bandwidth")
        bandwidth = "" if share is None else f"{share:6.1%} of the copy bandwidth"
        print(f"{row['work']:<44} {row['kernel']:<28} {row['seconds']:9.4f} s {bandwidth}")
    for row in results["fits"]:
        note = "" if row.get("gpu_is_as_good", True) else "a better answer than the GPU's"
        print(f"{row['work']:<44} {row['library']:<28} {row['seconds']:9.4f} s {note}")
    for name, reason in results["unfinished"].items():
        print(f"{name:<44} unfinished: {reason.strip().splitlines()[-1]}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--resume", action="store_true", help="run only what the output lacks")
    parser.add_argument("--skip-tests", action="store_true", help="only take the timings")
    parser.add_argument("--emulated", action="store_true", help="a tiny rehearsal with no GPU")
    options = parser.parse_args(arguments)
    if options.emulated and options.output.resolve() == RESULTS:
        parser.error("emulated timings mean nothing: give another --output")

    check = Check(options.output, options.emulated, 60 * options.minutes, options.resume)
    worker = Worker(options.emulated)
    workloads = gpu_workloads.tiny() if options.emulated else gpu_workloads.full_size()
    try:
        check.run(Step("device", partial(worker.run, gpu_workloads.describe_device), TIMING_LIMIT))
        if "device" not in check.results:
            return 1
        # The tests run even if this fails, since they say which path is wrong.
        first = Step("self-check", partial(worker.run, gpu_workloads.self_check), COMPILING_LIMIT)
        tests = () if options.skip_tests else testing_steps(options.emulated)
        check.run_all([first, *tests, *timing_steps(workloads, worker)])
    finally:
        worker.close()
    summarise(check.results)
    print(f"Saved {options.output}")
    return int(not check.passed)


if __name__ == "__main__":
    sys.exit(main())
