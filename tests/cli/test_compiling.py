"""`oxicuda compile` reaches all compiled code, and a call that has to compile says so."""

import json
import os
import subprocess
import sys
from functools import cache

import psutil
import pytest

from oxicuda_py.backends import cuda
from oxicuda_py.backends.cuda import loader
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.cli import compiling

# A new process has loaded nothing, so it shows what each step needs however full the cache is.
COMPILES_AND_THEN_WORKS = """
import importlib, json, pkgutil, warnings
import numpy as np, scipy.sparse as sp
import oxicuda_py as ox
from oxicuda_py import native
from oxicuda_py.cli import main

def loaded():
    found = pkgutil.walk_packages(native.__path__, "oxicuda_py.native.")
    modules = [importlib.import_module(each.name) for each in found]
    return {
        f"{each.__module__}.{each.__name__}": sorted(map(str, each.signatures))
        for module in modules
        for each in vars(module).values()
        if getattr(each, "targetoptions", {}).get("nogil")
    }

assert main(["compile"]) == 0
before = loaded()
warnings.simplefilter("ignore")
for command in [
    "tune ratings.csv --split time --repeats --order-window 5 -o m.npz",
    "tune ratings.csv --binary --row-neighbors 5 -o m.npz",
    "recommend m.npz ratings.csv -o lists.csv",
    "evaluate ratings.csv --model ease",
]:
    assert main(command.split()) == 0
signed = sp.random_array((90, 70), density=0.3, rng=0, data_sampler=np.random.default_rng(0).normal)
for solver in ("gram", "residual"):
    ox.SLIM(solver=solver).fit(signed).recommend(signed)
print(json.dumps([before, loaded()]))
"""


def python(program, **environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_it_loads_every_entry_point_and_other_work_then_needs_no_more():
    done = python(COMPILES_AND_THEN_WORKS, CUDA_VISIBLE_DEVICES="")
    before, after = json.loads(done.stdout.splitlines()[-1])
    assert len(before) > 10
    assert [name for name, signatures in before.items() if not signatures] == []
    assert [name for name in after if after[name] != before[name]] == []
    assert "Compiling for the CPU into" in done.stdout and "no GPU" in done.stdout
    assert "Compiling" not in done.stderr


@pytest.mark.emulator
def test_with_a_gpu_it_compiles_each_file_of_kernels(oxicuda, emulated_cuda, monkeypatch):
    compiled, source_of = set(), loader.source_of
    monkeypatch.setattr(cuda, "gpu_present", lambda: True)
    monkeypatch.setattr(compiling, "_fit_every_way", lambda: None)
    monkeypatch.setattr(cuda.device, "_opened", cache(Gpu))
    monkeypatch.setattr(
        cuda.device, "source_of", lambda name: compiled.add(name) or source_of(name)
    )
    monkeypatch.setenv("CUPY_CACHE_DIR", "/somewhere")
    assert "GPU into /somewhere" in oxicuda("compile").out
    assert compiled == {path.stem for path in loader.kernel_folder().glob("*.cu")}


def test_it_refuses_where_nothing_can_be_kept(oxicuda, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: os.open("/", os.O_WRONLY))
    assert "Set NUMBA_CACHE_DIR" in oxicuda("compile", status=1).err


COMPILES_TWO_LOOPS = """
import numba, numpy as np, sys
from oxicuda_py.native import rearrange, summaries
from oxicuda_py.native.jit import cache_folder
from oxicuda_py.sparse.rows import Rows

numba.njit(lambda: 1)()
print("Ours:", file=sys.stderr)
summaries.squared_norms(Rows.empty(1))
rearrange.renumber(Rows.empty(1), np.zeros(1, np.int32))
print(cache_folder())
"""


def test_compiling_says_so_once_and_neither_the_cache_nor_others_code_does(tmp_path):
    first, second = (python(COMPILES_TWO_LOOPS, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first.stderr.startswith("Ours:\nCompiling") and first.stderr.count("\n") == 2
    assert second.stderr == "Ours:\n"
    assert first.stdout == f"{tmp_path}\n"


# It has two cores wherever it runs, and reports the helpers that it has while it reads the log.
TUNES = """
import os, sys, psutil
from oxicuda_py.cli import main, training
from oxicuda_py.host import threads
from oxicuda_py.native.residual.solver import solve_tiles

def read_log(*arguments, read=training.read_log):
    print(*[child.pid for child in psutil.Process().children()], flush=True)
    exec(os.environ.get("WHILE_READING", ""))
    return read(*arguments)

training.read_log, threads.default_thread_count = read_log, lambda: 2
exec(os.environ.get("FIRST", ""))
assert main(os.environ["COMMAND"].split()) == 0
print(len(solve_tiles.stats.cache_hits), len(solve_tiles.stats.cache_misses))
"""
TUNE = "tune ratings.csv --solver residual --backend cpu"


def test_the_first_search_alone_gets_its_solver_from_a_helper(tmp_path):
    first, second = (python(TUNES, NUMBA_CACHE_DIR=str(tmp_path), COMMAND=TUNE) for _ in range(2))
    helper, *_, loaded_and_compiled = first.stdout.splitlines()
    assert not psutil.pid_exists(int(helper)) and loaded_and_compiled == "1 0"
    assert first.stderr.count("Compiling the ranker.") == 1
    assert second.stdout.splitlines()[0] == "" and "Compiling" not in second.stderr


@pytest.mark.parametrize(
    ("flags", "first"),
    [
        ("--threads 1", ""),
        ("", "threads.default_thread_count = lambda: 1"),
        ("", "import numba; solve_tiles._cache = numba.core.caching.NullCache()"),
        ("", "sys.executable = 'absent'"),
    ],
)
def test_no_helper_starts_without_a_second_core_a_cache_or_a_python(tmp_path, flags, first):
    given = {"COMMAND": f"{TUNE} {flags}", "FIRST": first, "WHILE_READING": "sys.exit()"}
    assert python(TUNES, NUMBA_CACHE_DIR=str(tmp_path), **given).stdout == "\n"


def test_the_helper_ends_with_a_command_that_is_killed(tmp_path):
    given = {"COMMAND": TUNE, "WHILE_READING": "os._exit(0)"}
    # This returns once the helper has ended too, since it shares the command's output.
    assert python(TUNES, NUMBA_CACHE_DIR=str(tmp_path), **given).stdout.strip().isdigit()
    assert not list(tmp_path.rglob("*.nbc"))
