"""Files, the cache of compiled code and forks, as a server or a batch job meets them."""

import io
import os
import stat
import subprocess
import sys

import pytest

import oxicuda_py as ox

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs modes and fork")

X = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
COMPILES_A_LITTLE = (
    "import oxicuda_py as ox; print(ox.EASE(backend='numpy').fit([[1, 1]]).backend_)"
)


def run(program, **environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_again_keeps_the_mode(tmp_path, mode):
    (path := tmp_path / "model.npz").touch()
    path.chmod(mode)
    ox.SLIM().fit(X).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_output_to_a_standard_stream_is_appended(tmp_path, name):
    ox.SLIM().fit(X).save(tmp_path / "model.npz")
    (log := tmp_path / "job.log").write_text("earlier\n")
    with log.open("a") as stream:
        words = ["-m", "oxicuda_py", "export", tmp_path / "model.npz", "-o", name]
        subprocess.run([sys.executable, *words], stdout=stream, check=True)
    assert log.read_text().startswith("earlier\nitem,neighbor,weight\n0,1,")


def test_a_model_in_a_file_object():
    (model := ox.SLIM().fit(X)).save(buffer := io.BytesIO())
    with pytest.raises(ox.InvalidModelFile, match=r"seek\(0\)"):
        ox.load(buffer)
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        model.save(pipe)
    with os.fdopen(reading, "rb") as pipe:
        for file in (pipe, io.BytesIO(buffer.getvalue())):
            assert (ox.load(file).weights_ != model.weights_).nnz == 0
    with pytest.raises(ox.InvalidConfig, match="open to write bytes"):
        model.save(io.StringIO())


def test_a_damaged_cache_of_compiled_code_is_made_again(tmp_path):
    run(COMPILES_A_LITTLE, NUMBA_CACHE_DIR=str(tmp_path))
    for pattern in ("*.nbc", "*.nbi"):
        [path] = tmp_path.rglob(pattern)
        path.write_bytes(b"")
        assert run(COMPILES_A_LITTLE, NUMBA_CACHE_DIR=str(tmp_path)) == "numpy\n"
        assert path.stat().st_size


@pytest.mark.parametrize(
    "fault",
    [
        "import tempfile; tempfile.TemporaryFile = lambda **_: open('/', 'w')",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))",
    ],
    ids=["no folder can be written", "a full disk"],
)
def test_a_fit_runs_where_compiled_code_cannot_be_kept(tmp_path, fault):
    assert run(f"{fault}\n{COMPILES_A_LITTLE}", NUMBA_CACHE_DIR=str(tmp_path)) == "numpy\n"
    assert not list(tmp_path.rglob("*.nbc"))


FORKS_WHILE_THREADS_HOLD_LOCKS = """
import os, signal, threading
import numpy as np
import oxicuda_py as ox
from oxicuda_py.data.events import Events
from oxicuda_py.host import threads

model, held = ox.SLIM().fit([[1, 1], [1, 0]]), threading.Barrier(3)

class Stuck:
    def __len__(self):
        held.wait()
        threading.Event().wait()

def hold_blas():
    with threads.blas_threads_at_most(1), threads._blas_threads()._lock:
        len(Stuck())

for work in (hold_blas, lambda: Events(None, Stuck(), 1).opens_pair):
    threading.Thread(target=work, daemon=True).start()
held.wait()
if (child := os.fork()) == 0:
    signal.alarm(200)
    model.recommend(items=[0])
    ox.Ridge2FoldCV().fit(np.eye(4), np.ones(4))
    os._exit(len(threads._blas_threads()._limits))
print(os.waitpid(child, 0)[1])
"""


def test_a_child_does_not_wait_for_the_threads_of_its_parent():
    assert run(FORKS_WHILE_THREADS_HOLD_LOCKS) == "0\n"
