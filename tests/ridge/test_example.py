import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # other tests share the cores


def test_the_example_compares_the_methods_and_draws_them(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    command = [sys.executable, ROOT / "examples/ridge.py", tmp_path / "ridge.png", "--rounds=1"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, env=ONE_THREAD)
    rows = [line.split() for line in output.splitlines()[1:-1]]
    errors = {(workload, model): float(error) for workload, model, _, error, _ in rows}
    assert len(errors) == 6
    assert all(errors[name, "cutoff"] < 1e-6 * errors[name, "tikhonov"] for name in "AB")
    assert image.imread(tmp_path / "ridge.png").std() > 0
