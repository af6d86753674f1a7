"""The GPU check's script, rehearsed on the emulator. Its timings there mean nothing."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest

from bench import gpu_check
from oxicuda_py.backends.cuda import gpu_present, loader
from tests.emulator.compiler import KERNEL
from tests.emulator.fixtures import require_tool


@pytest.mark.emulator
def test_a_rehearsal_times_every_kernel_and_compares_the_answers(emulated_cuda, tmp_path):
    output = tmp_path / "rehearsal.json"
    options = ["--emulated", "--output", output, "--minutes", "60"]
    command = [sys.executable, "-m", "bench.gpu_check", *options]
    run = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    results = json.loads(output.read_text())
    assert results["emulated"]
    assert results["device"]["name"] == "Emulated GPU"
    assert results["tests"] == {"passed": 8, "skipped": 0, "failed": [], "ended": True}
    assert not results["unfinished"]
    kernels = {
        f"{path.stem}.{name}"
        for path in loader.kernel_folder().glob("*.cu")
        for name in KERNEL.findall(path.read_text())
    }
    measured = {row["kernel"] for row in results["kernels"] if row.get("share_of_copy_bandwidth")}
    assert measured == kernels
    on_cpu = [row for row in results["fits"] if row["library"] == "cpu"]
    assert [row["gpu_is_as_good"] for row in on_cpu] == [True] * 6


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


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "polars", "hatchling", "xdist"]))
import pytest, bench.gpu_check as check
sys.exit(pytest.main(["--collect-only", "-q", *check.GPU_TESTS]))
"""


def test_the_gpu_tests_load_without_dask_and_hold_the_published_results():
    plain = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-c", WITHOUT_EXTRAS]
    run = subprocess.run(command, cwd=gpu_check.ROOT, env=plain, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "test_slim_on_gowalla_matches_bars[real_cuda]" in run.stdout


INTERRUPTED = """
import os, signal, time
def test_passes(): pass
def test_fails(): assert False
def test_is_interrupted(): os.kill(os.getpid(), signal.SIGINT); time.sleep(600)
"""


def test_neither_an_interruption_nor_a_file_that_does_not_load_loses_the_other_tests(tmp_path):
    (tmp_path / "test_a.py").write_text("import a_package_that_is_missing")
    (tmp_path / "test_b.py").write_text(INTERRUPTED)
    tests = gpu_check.run_tests([f"--rootdir={tmp_path}", str(tmp_path)], 600)["tests"]
    assert tests == {"passed": 1, "skipped": 0, "failed": ["test_a", "test_fails"], "ended": False}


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
    check = gpu_check.Check(output, 600, emulated=True)
    check.step("hangs", False, partial(worker.run, partial(time.sleep, 600)), share=1e-4)
    assert check.passed
    check.step("crashes", True, partial(worker.run, partial(os._exit, 1)))
    check.step("device", True, partial(worker.run, partial(dict, device={"name": "none"})))
    worker.close()

    unfinished = json.loads(output.read_text())["unfinished"]
    assert list(unfinished) == ["hangs", "crashes"]
    assert unfinished["hangs"] == "out of time"
    assert not check.passed


def test_a_speedup_counts_only_at_the_same_answer():
    runs = [("cuda", 1.0, 100.0), ("cpu", 5.0, 100.0), ("peer", 9.0, 99.9)]
    fits = [{"work": "fit", "library": name, "seconds": s, "loss": loss} for name, s, loss in runs]
    gpu_check.compare({"kernels": [], "fits": fits})
    assert [row["gpu_speedup"] for row in fits[1:]] == [5.0, None]
