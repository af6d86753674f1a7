"""The GPU check's script, rehearsed on the emulator. Its timings there mean nothing."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

import oxicuda_py as ox
from bench import gpu_check, gpu_workloads
from bench.gpu_check import Step
from oxicuda_py.backends.cuda import gpu_present, loader
from tests.emulator.compiler import KERNEL
from tests.emulator.fixtures import require_tool


@pytest.mark.emulator
def test_a_rehearsal_times_every_kernel_and_compares_the_answers(emulated_cuda, tmp_path):
    output = tmp_path / "rehearsal.json"
    options = ["--emulated", "--output", output]
    command = [sys.executable, "-m", "bench.gpu_check", *options]
    run = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    results = json.loads(output.read_text())
    assert results["emulated"]
    assert results["device"]["name"] == "Emulated GPU"
    assert [(row["passed"], row["failed"]) for row in results["tests"]] == [(8, {})]
    assert not results["unfinished"]
    kernels = {
        f"{path.stem}.{name}"
        for path in loader.kernel_folder().glob("*.cu")
        for name in KERNEL.findall(path.read_text())
    }
    measured = {row["kernel"] for row in results["kernels"] if row.get("share_of_copy_bandwidth")}
    assert measured == kernels
    on_cpu = [row for row in results["fits"] if row["library"] == "cpu"]
    assert [row["gpu_is_as_good"] for row in on_cpu] == [True] * len(gpu_workloads.tiny())


def test_make_starts_the_check_without_installing(tmp_path):
    require_tool(shutil.which("make"), "make")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(gpu_check.ROOT / name, tmp_path)
    command = [
        "make",
        "--dry-run",
        "--no-print-directory",
        "gpu-check",
        "PYTHON=python3.12",
        "ARGS=",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["python3.12", "-m", "bench.gpu_check"]


@pytest.mark.parametrize("name", ["neighbors", "term"])
def test_weights_that_are_not_optimal_for_the_term_fail_their_step(name):
    workload = gpu_workloads.tiny()[name]
    weights = workload.ready("numpy")().weights_
    assert workload.loss(SimpleNamespace(weights_=weights)) < 0
    exact = ox.SLIM(lambda_l1=workload.l1, lambda_l2=workload.l2, backend="numpy")
    for wrong in (1.01 * weights, exact.fit(workload.data).weights_):
        with pytest.raises(ArithmeticError, match="not optimal"):
            workload.loss(SimpleNamespace(weights_=wrong))


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "polars", "hatchling", "xdist"]))
import pytest, bench.gpu_check as check
for paths in [*check.TEST_GROUPS.values(), ["tests"]]:
    assert pytest.main(["--collect-only", "-q", "-m", "gpu", *paths]) == 0
"""


def test_without_dask_or_polars_the_groups_hold_each_gpu_test_once():
    plain = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-c", WITHOUT_EXTRAS]
    run = subprocess.run(command, cwd=gpu_check.ROOT, env=plain, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    listed = Counter(line for line in run.stdout.splitlines() if re.match(r"tests/\S+::", line))
    assert set(listed.values()) == {2}  # in its group, and among all tests
    assert next(iter(listed)).startswith("tests/cuda/test_solvers.py")
    assert "test_slim_on_gowalla_matches_bars[real_cuda]" in run.stdout
    skipped_files = set(re.findall(r"SKIPPED \[\d+\] (\S+?):", run.stdout))
    assert all(file.startswith("tests/cluster/") for file in skipped_files), skipped_files


INTERRUPTED = """
import os, signal, time
def test_passes(): pass
def test_fails(): assert False, "the reason"
def test_is_interrupted(): os.kill(os.getpid(), signal.SIGINT); time.sleep(600)
"""


def test_neither_an_interruption_nor_a_file_that_does_not_load_loses_the_other_tests(tmp_path):
    (tmp_path / "test_a.py").write_text("import a_package_that_is_missing")
    (tmp_path / "test_b.py").write_text(INTERRUPTED)
    check = gpu_check.Check(tmp_path / "gpu.json", emulated=True)
    run = partial(gpu_check.run_tests, "some", [f"--rootdir={tmp_path}", str(tmp_path)])
    check.run(Step("tests", run, 600))
    assert "stopped early" in check.results["unfinished"]["tests"]
    (row,) = check.results["tests"]
    assert (row["passed"], list(row["failed"])) == (1, ["::test_a", "test_b::test_fails"])
    assert "a_package_that_is_missing" in row["failed"]["::test_a"]
    assert "the reason" in row["failed"]["test_b::test_fails"]


def test_emulated_figures_cannot_become_the_published_ones(capsys):
    with pytest.raises(SystemExit):
        gpu_check.main(["--emulated"])
    assert "another --output" in capsys.readouterr().err


def test_without_a_gpu_it_says_why_and_writes_nothing(tmp_path, capsys):
    if gpu_present():
        pytest.skip("there is a GPU")
    assert gpu_check.main(["--output", str(tmp_path / "gpu.json")]) == 1
    assert "No NVIDIA GPU" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_step_that_hangs_or_crashes_is_noted_and_the_next_one_runs(tmp_path):
    output, worker = tmp_path / "gpu.json", gpu_check.Worker(emulated=False)
    check = gpu_check.Check(output, emulated=True)
    check.run(Step("hangs", partial(worker.run, partial(time.sleep, 600)), 0.05, essential=False))
    assert check.passed
    check.run(Step("crashes", partial(worker.run, partial(os._exit, 1)), 600))
    check.run(Step("raises", partial(worker.run, partial(int, "a word")), 600))
    check.run(Step("device", partial(worker.run, partial(dict, device={"name": "none"})), 600))
    worker.close()

    unfinished = json.loads(output.read_text())["unfinished"]
    assert list(unfinished) == ["hangs", "crashes", "raises"]
    assert unfinished["hangs"] == "out of time"
    assert re.search("Traceback.*ValueError.*a word", unfinished["raises"], re.DOTALL)
    assert not check.passed


def test_a_resumed_check_runs_what_is_left_and_each_step_gets_its_own_time(tmp_path):
    output, given = tmp_path / "gpu.json", []

    def step(seconds):
        given.append(seconds)
        return {"device": {}, "tests": [{"passed": 1, "failed": {}}]}

    steps = [Step("first", step, 70), Step("second", step, 90)]
    gpu_check.Check(output, emulated=True).run(steps[0])
    for seconds, passed in ((0, False), (1000, True)):
        check = gpu_check.Check(output, emulated=True, seconds=seconds, resume=True)
        for each in steps:
            check.run(each)
        assert check.passed is passed
    assert given == [70, 90]
    assert [row["step"] for row in check.results["tests"]] == ["first", "second"]
    assert not check.results["unfinished"]


def test_a_resumed_check_tries_new_steps_before_those_that_overran(tmp_path, monkeypatch):
    output, clock, tried = tmp_path / "gpu.json", [0], []
    monkeypatch.setattr(gpu_check, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def step(name, seconds):
        tried.append(name)
        if name.startswith("slow"):
            clock[0] += seconds
            raise TimeoutError
        return {"device": {}}

    steps = [Step(name, partial(step, name), 100) for name in ("a", "slow 1", "slow 2", "b")]
    for _ in range(4):
        gpu_check.Check(output, emulated=True, seconds=60, resume=True).run_all(steps)
    assert tried == ["a", "slow 1", "slow 2", "b", "slow 1", "slow 2"]
    unfinished = json.loads(output.read_text())["unfinished"]
    assert unfinished == {"slow 1": "out of time", "slow 2": "out of time"}


def test_a_speedup_counts_only_at_the_same_answer():
    runs = [("cuda", 1.0, 100.0), ("cpu", 5.0, 100.0), ("peer", 9.0, 99.9)]
    fits = [{"work": "fit", "library": name, "seconds": s, "loss": loss} for name, s, loss in runs]
    gpu_check.compare({"kernels": [], "fits": fits})
    assert [row["gpu_speedup"] for row in fits[1:]] == [5.0, None]
