"""The first search after an install, which compiles, and the next one."""

import subprocess
import sys
from functools import partial

from bench.conftest import real
from bench.measure import rounded, timed


def test_the_first_tune(record, n_threads, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    command = [sys.executable, "-m", "oxicuda_py", "tune", real("online-retail")]
    command += ["-o", tmp_path / "model.npz", "--threads", str(n_threads)]
    run = partial(subprocess.run, command, capture_output=True, text=True, check=True)
    (first, first_seconds), (second, second_seconds) = timed(run), timed(run)
    seconds = {"first": rounded(first_seconds), "second": rounded(second_seconds)}
    record("first_run", {"data": "Online Retail", **seconds})
    assert "Compiling" in first.stderr and "Compiling" not in second.stderr
    assert first.stdout == second.stdout
