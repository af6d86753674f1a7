import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.training import batching, checkpoint, runner
from tests.cuda.cases import interactions
from tests.slim_checks import assert_same_bits, each_solver, force_best_sellers, scrambled

X = scrambled(interactions("fractions", 50, 53))


@pytest.fixture(autouse=True)
def a_file_for_each_tile(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


def interrupt(model, folder, data=X):
    def stop_after_a_batch(fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(data, checkpoint=folder, progress=stop_after_a_batch)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@each_solver
def test_a_fit_resumes_to_the_same_bits_and_repeats_no_work(backend, solver, folder, monkeypatch):
    force_best_sellers(monkeypatch, 3)
    model = ox.SLIM(lambda_l1=0.3, lambda_l2=5, backend=backend, solver=solver, n_threads=1)
    expected = ox.SLIM(**model.get_params()).fit(X)
    interrupt(model, folder)
    [saved] = folder.glob("columns-*.npz")

    fractions = []
    model.set_params(n_threads=3).fit(X, checkpoint=folder, progress=fractions.append)
    assert_same_bits(model, expected)
    assert fractions[0] > 0
    held = [np.load(path)["columns"] for path in folder.glob("columns-*.npz")]
    assert sorted(np.concatenate(held)) == list(range(53))
    assert saved.exists()

    monkeypatch.delattr(runner.LocalRunner, "solve")
    assert_same_bits(model.fit(X, checkpoint=folder), expected)


KILLED_FIT = """
import os, signal, sys
import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.training import checkpoint

checkpoint.SAVE_SECONDS = 0
folder, n_whole_files = sys.argv[1], int(sys.argv[2])

def die_within_a_write(descriptor):
    global n_whole_files
    if n_whole_files == 0:
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    n_whole_files -= 1

os.fsync = die_within_a_write
ox.SLIM(lambda_l2=9, backend="cpu", solver="residual", n_threads=2).fit(
    catalogue(2000), checkpoint=folder
)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_kill_9_within_the_first_write_and_within_later_ones(folder, pytestconfig):
    model = ox.SLIM(lambda_l2=9, backend="cpu", solver="residual")
    expected = ox.SLIM(**model.get_params()).fit(catalogue(2000))
    for n_whole_files, n_held in [(0, 0), (3, 3), (5, 8)]:
        command = [sys.executable, "-c", KILLED_FIT, folder, str(n_whole_files)]
        assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -9
        assert len(list(folder.glob("*.npz"))) == n_held
    assert_same_bits(model.fit(catalogue(2000), checkpoint=folder), expected)


def test_it_resumes_with_the_backend_and_solver_that_it_recorded(folder):
    began = {"lambda_l2": 50, "backend": "numpy", "solver": "residual"}
    interrupt(ox.SLIM(**began), folder)
    model = ox.SLIM(lambda_l2=50).fit(X, checkpoint=folder)
    assert (model.backend_, model.solver_) == ("numpy", "residual")
    assert_same_bits(model, ox.SLIM(**began).fit(X))
    with pytest.warns(ox.RecsysWarning, match="Resuming with the solver 'residual'"):
        ox.SLIM(lambda_l2=50, solver="gram").fit(X, checkpoint=folder)


@pytest.mark.parametrize(
    ("difference", "parameters", "arguments"),
    [
        ("data", {}, {"X": X[::-1]}),
        ("data, lambda_l1, lambda_l2", {}, {"X": 2 * X}),
        ("data", {}, {"X": X[:, :-1]}),
        ("lambda_l1", {"lambda_l1": 0.5}, {}),
        ("tol, top_k", {"tol": 1e-3, "top_k": 5}, {}),
        ("row_top_k, user_normalization", {"user_normalization": 1, "row_top_k": 3}, {}),
        ("init", {}, {"init": True}),
    ],
)
def test_the_folder_of_another_fit_is_refused_and_kept(folder, difference, parameters, arguments):
    interrupt(ox.SLIM(), folder)
    before = contents(folder)
    arguments = {"X": X, **arguments} | ({"init": ox.SLIM().fit(X)} if "init" in arguments else {})
    with pytest.raises(ox.InvalidConfig, match=f"differs in its {difference}\\."):
        ox.SLIM(**parameters).fit(**arguments, checkpoint=folder)
    assert contents(folder) == before


def test_a_folder_or_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ox.InvalidConfig, match="is not a checkpoint"):
            ox.SLIM().fit(X, checkpoint=path)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["columns", "lengths", "indices"])
def test_an_index_out_of_range_never_reaches_compiled_code(folder, name):
    interrupt(ox.SLIM(), folder)
    [path] = folder.glob("columns-*.npz")
    arrays = dict(np.load(path))
    arrays[name][0] = 53
    np.savez(path, **arrays)
    with pytest.raises(ox.InvalidModelFile, match=f"{path.name} is damaged"):
        ox.SLIM().fit(X, checkpoint=folder)


def test_a_format_1_folder_resumes(folder):
    """Field by field, as docs/reference/model-files.md has it. Every release must open this."""

    def header(**fields):
        text = json.dumps({"format": "oxicuda checkpoint", "version": 1, **fields})
        return np.frombuffer(text.encode(), np.uint8)

    rows = np.array([0, 2], np.int64), np.array([0, 1], np.int32), np.array([1, 3], np.float32)
    digest = hashlib.sha256(b"1 2" + b"".join(part.tobytes() for part in rows)).hexdigest()
    fit = {"data": digest, "init": None, "lambda_l1": 1.0, "lambda_l2": 1.0, "max_iter": 100}
    fit |= {"tol": 1e-4, "top_k": None, "max_neighbors": None}
    folder.mkdir()
    np.savez(folder / "checkpoint.npz", header=header(fit=fit, backend="cpu", solver="gram"))
    np.savez(
        folder / "columns-0.npz",
        header=header(),
        columns=np.array([0], np.int32),
        lengths=np.array([1], np.int64),
        converged=np.array([True]),
        n_updates=np.array([77], np.int64),
        max_step=np.array([0], np.float32),
        indices=np.array([1], np.int32),
        values=np.array([0.25], np.float32),
    )
    model = ox.SLIM(lambda_l1=1, lambda_l2=1).fit([[1, 3]], checkpoint=folder)
    assert model.weights_.toarray().tolist() == [[0, 1], [0.25, 0]]
    assert model.n_updates_[0] == 77


def test_of_two_fits_that_both_found_the_folder_new_the_later_is_refused(folder):
    class Rival:
        """Runs a whole fit between the other's look at the folder and its claim."""

        def __call__(self, *arguments):
            patch.undo()
            ox.SLIM(lambda_l2=500).fit(X, checkpoint=folder)
            self.left = contents(folder)
            return runner.plan_fit(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "plan_fit", rival := Rival())
        with pytest.raises(ox.InvalidConfig, match="differs in its lambda_l2"):
            ox.SLIM().fit(X, checkpoint=folder)
    assert contents(folder) == rival.left


def test_a_part_of_another_fit_is_never_taken(folder, tmp_path):
    interrupt(ox.SLIM(), folder)
    interrupt(ox.SLIM(lambda_l2=500), tmp_path / "other")
    next((tmp_path / "other").glob("columns-*.npz")).rename(folder / "columns-99.npz")
    with pytest.raises(ox.InvalidConfig, match=r"columns-99\.npz holds columns of another fit"):
        ox.SLIM().fit(X, checkpoint=folder)


def test_a_weighted_and_pruned_fit_resumes_whatever_its_shift(folder):
    model = ox.SLIM(user_normalization=0.5, item_normalization=0.5, row_top_k=4)
    interrupt(model, folder)
    expected = ox.SLIM(**model.set_params(rarity_shift=0.1).get_params()).fit(X)
    assert_same_bits(model.fit(X, checkpoint=folder), expected)
