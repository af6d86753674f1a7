"""What only a real process shows: imports, pipes, signals and terminals."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import oxicuda_py as ox

pty = pytest.importorskip("pty", reason="these tests need POSIX terminals and signals")

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def start():
    """Starts `python -m oxicuda_py`, and leaves nothing running after the test."""
    processes = []

    def start_command(line, *words, env=None, **streams):
        home = {"PYTHONPATH": str(Path(ox.__file__).parent.parent), "TERM": "xterm"}
        process = subprocess.Popen(
            [sys.executable, "-m", "oxicuda_py", *line.split(), *words],
            env=os.environ | home | (env or {}),
            # A runner that was started in the background would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **PIPES | streams,
        )
        processes.append(process)
        return process

    yield start_command
    for process in processes:
        with process:
            process.kill()


def read_terminal(terminal, until=None):
    text = b""
    while until is None or until not in text:
        try:
            chunk = os.read(terminal, 1 << 16)
        except OSError:  # how Linux ends a terminal's output
            chunk = b""
        if not chunk:
            break
        text += chunk
    return text


def save_dense_model(n_items):
    ox.EASE().fit(np.random.default_rng(0).random((20, n_items))).save("dense.npz")


def test_help_loads_no_heavy_library(start):
    process = start("fit --help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    out, err = process.communicate()
    imported = {line.split("|")[-1].strip().split(".")[0] for line in err.decode().splitlines()}
    assert process.returncode == 0 and b"Usage" in out
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "pandas", "pyarrow", "numba", "sklearn", "cupy"}


def test_a_closed_pipe_ends_the_command_quietly(start):
    save_dense_model(300)
    process = start("export dense.npz")
    assert process.stdout.readline() == b"item,neighbor,weight\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device here is always full")
def test_a_full_disk_is_one_line(start, model):
    with Path("/dev/full").open("wb") as full:
        process = start("similar m.npz 001", stdout=full)
    assert (process.stderr.read(), process.wait()) == (b"error: No space left on device.\n", 1)


def test_ctrl_c_stops_a_fit_whose_bar_is_on_the_terminal(start, model):
    """Left alone, this fit would spend minutes in compiled code."""
    rng = np.random.default_rng(0)
    alike = rng.random((50, 1)) + 1e-3 * rng.random((50, 2000))
    sp.save_npz("slow.npz", sp.csr_array(alike))
    terminal, its_end = pty.openpty()
    process = start(
        "fit slow.npz -o m.npz --backend cpu --l1 0 --tol 1e-30 --max-iter 100000", stderr=its_end
    )
    os.close(its_end)
    before = Path("m.npz").read_bytes()
    shown = read_terminal(terminal, until=b"0:00:02")
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == -signal.SIGINT
    shown += read_terminal(terminal)
    os.close(terminal)
    assert b"Fitting" in shown and b"Traceback" not in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")  # the cursor is visible
    assert Path("m.npz").read_bytes() == before


def test_ctrl_c_during_a_write_leaves_no_file(start):
    save_dense_model(1500)
    before = set(Path().iterdir())
    process = start("export dense.npz -o weights.csv.xz")
    while process.poll() is None and not any(
        path.stat().st_size for path in Path().glob(".weights*")
    ):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)
    assert set(Path().iterdir()) == before


def test_ids_cannot_steer_the_terminal(start):
    ids = ["a", "\x1b[2J", "[red]x", "b\nc"]
    ox.SLIM().fit(ox.Interactions(np.ones((3, 4)), item_ids=ids)).save("a.npz")
    terminal, its_end = pty.openpty()
    start("similar a.npz a", stdout=its_end)
    os.close(its_end)
    lines = read_terminal(terminal).decode().splitlines()
    os.close(terminal)
    assert {line.split(",")[0] for line in lines[1:]} == {r"\x1b[2J", "[red]x", r"b\nc"}


def test_movietweetings_from_file_to_recommendations(start, data_folder):
    path = data_folder / "movietweetings" / "ratings.dat"
    for command in ("fit -o m.npz", "recommend m.npz -o out.csv"):
        process = start(command, path)
        assert b"warning" not in process.communicate()[1]
        assert process.returncode == 0
    model = ox.load("m.npz")
    assert model.converged_.all() and model.backend_ != "numpy"
    pairs = {tuple(line.split("::")[:2]) for line in path.read_text().splitlines()}
    users, items = map(set, zip(*pairs, strict=True))
    out = pd.read_csv("out.csv", dtype=str)
    assert out["user"].value_counts().to_dict() == dict.fromkeys(users, 10)
    assert set(out["item"]) <= items
    assert not pairs & set(zip(out["user"], out["item"], strict=True))
