"""One command for a machine with an NVIDIA GPU: `python -m bench.gpu_check`.

It runs the GPU tests, times the kernels and whole fits, and then times the cpu backend and any
installed peer on the same work. It needs no network, installs nothing, saves after every step,
and ends on time. Where the packages are missing, `make gpu-env` installs them first.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import psutil

from bench import gpu_workloads
from bench.objective import SAME_ANSWER
from bench.peers import installed_peers

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results" / "gpu.json"
MINUTES = 7.75

# Of the whole time, so that one step that hangs leaves room for the others.
TESTS_SHARE, STEP_SHARE = 0.45, 0.2
SECONDS_TO_REPORT = 10

GPU_TESTS = ["-m", "gpu", "tests"]
REHEARSED_TESTS = ["-m", "emulator", "tests/cuda/test_gram.py::test_narrow_shapes"]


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


def run_tests(selection, seconds):
    """Tests that run out of time are interrupted, so that those that ended are still reported."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "--continue-on-collection-errors", f"--junitxml={report}"]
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

    def having(*tags):
        return [case.get("name") for case in cases if any(part.tag in tags for part in case)]

    failed, skipped = having("failure", "error"), having("skipped")
    passed = len(cases) - len(failed) - len(skipped)
    ended = tests.returncode in (0, 1)
    return {"tests": {"passed": passed, "skipped": len(skipped), "failed": failed, "ended": ended}}


def timing_steps(workloads):
    """Most important first: a name, whether its failure fails the check, and the function."""
    for name, workload in workloads.items():
        yield f"cuda: {name}", True, partial(gpu_workloads.measure_gpu, name, workload)
    for name, workload in workloads.items():
        yield f"cpu: {name}", False, partial(gpu_workloads.measure_cpu, name, workload)
    for name, workload in workloads.items():
        for peer in installed_peers() if workload.has_peers else ():
            yield (
                f"{peer}: {name}",
                False,
                partial(gpu_workloads.measure_peer, name, workload, peer),
            )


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
    def __init__(self, output, seconds, emulated):
        self.results = {"emulated": emulated, "kernels": [], "fits": [], "unfinished": {}}
        self.passed = True
        self._output, self._seconds, self._end = output, seconds, time.monotonic() + seconds

    def step(self, name, essential, run, share=STEP_SHARE):
        """`run(seconds)` gives sections of the results, or raises."""
        seconds = min(share * self._seconds, self._end - time.monotonic())
        print(name, flush=True)
        try:
            if seconds <= 0:
                raise TimeoutError
            for section, value in run(seconds).items():
                is_rows = isinstance(value, list)
                self.results[section] = self.results[section] + value if is_rows else value
        except Exception as error:
            late = isinstance(error, TimeoutError | subprocess.TimeoutExpired)
            reason = "out of time" if late else f"{type(error).__name__}: {error}"
            self.results["unfinished"][name] = reason
            self.passed &= not essential
            print(f"  {reason}", flush=True)
        if "device" in self.results:  # without a GPU, earlier results stay as they are
            compare(self.results)
            self._output.parent.mkdir(parents=True, exist_ok=True)
            self._output.write_text(json.dumps(self.results, indent=1) + "\n")


def summarise(results):
    print(f"\n{results['device']['name']}; tests: {results.get('tests', 'unfinished')}")
    for row in results["kernels"]:
        share = row.get("share_of_copy_bandwidth")
        bandwidth = "" if share is None else f"{share:6.1%} of the copy bandwidth"
        print(f"{row['work']:<44} {row['kernel']:<28} {row['seconds']:9.4f} s {bandwidth}")
    for row in results["fits"]:
        note = "" if row.get("gpu_is_as_good", True) else "a better answer than the GPU's"
        print(f"{row['work']:<44} {row['library']:<28} {row['seconds']:9.4f} s {note}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--minutes", type=float, default=MINUTES)
    parser.add_argument("--skip-tests", action="store_true", help="only take the timings")
    parser.add_argument("--emulated", action="store_true", help="a tiny rehearsal with no GPU")
    options = parser.parse_args(arguments)
    if options.emulated and options.output.resolve() == RESULTS:
        parser.error("emulated timings mean nothing: give another --output")

    check = Check(options.output, 60 * options.minutes, options.emulated)
    worker = Worker(options.emulated)
    try:
        check.step("device", True, partial(worker.run, gpu_workloads.describe_device))
        if not check.passed:
            return 1
        if not options.skip_tests:
            selection = REHEARSED_TESTS if options.emulated else GPU_TESTS
            check.step("tests", True, partial(run_tests, selection), TESTS_SHARE)
            tests = check.results.get("tests")
            check.passed &= bool(
                tests and tests["ended"] and tests["passed"] and not tests["failed"]
            )
        workloads = gpu_workloads.tiny() if options.emulated else gpu_workloads.full_size()
        for name, essential, step in timing_steps(workloads):
            check.step(name, essential, partial(worker.run, step))
    finally:
        worker.close()
    summarise(check.results)
    print(f"Saved {options.output}")
    return int(not check.passed)


if __name__ == "__main__":
    sys.exit(main())
