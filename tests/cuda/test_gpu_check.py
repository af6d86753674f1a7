"""The GPU check's script, rehearsed on the emulator. Its timings there mean nothing."""

import json
import os
import subprocess
import sys
import time
from functools import partial

import pytest

from bench import gpu_check
from oxicuda_py.backends.cuda import gpu_present, loader
from tests.emulator.compiler import KERNEL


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
    assert results["tests"] == {"passed": 8, "skipped": 0, "failed": []}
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
