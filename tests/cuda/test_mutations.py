"""Faults planted in copies of the real kernels must make the emulated checks fail."""

import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from oxicuda_py.backends.cuda import limits, loader
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.problem import Problem
from oxicuda_py.sparse.rows import Rows
from tests.cuda import cases
from tests.emulator.launch import KernelFault
from tests.slim_checks import random_term
from tests.solver_parts import prepare

pytestmark = pytest.mark.emulator

KERNELS = loader.kernel_folder()
SOURCES = "".join(
    map(loader.source_of, ["gram", "topk", "slim_gram", "slim_residual", "strongest"])
)
BARRIERS = [
    (path.name, number)
    for path in sorted(KERNELS.iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads();" in line and f'"{path.name}"' in SOURCES
]

# Lets one build stand for every mutant: a launch of `drop_barrier` says which barrier to leave out.
SWITCH = """
static int dropped = -1;
UNCHECKED static bool is_dropped(int barrier) { return barrier == dropped; }
UNCHECKED static void set_dropped(int barrier) { dropped = barrier; }
extern "C" __global__ void drop_barrier(int barrier) { set_dropped(barrier); }
"""


def exercise_gram(backend):
    x = cases.interactions("binary")
    assert (cases.gram_on_host(backend, x) == (x.T @ x).toarray()).all()
    prepare(backend, Problem.of(cases.interactions("binary", 10, 140)), "gram", 0, 1)  # narrows G


def exercise_solver(backend, solver):
    x, columns = cases.interactions("fractions", 60, 100, 0.1), [0, 1, 5, 30, 60]
    settings = cases.SETTINGS._replace(lambda_l2=100.0)
    request = {"n_head": 40, "settings": settings}
    shared_out = cases.solve(backend, x, solver, columns, n_workers=2, **request)
    cases.assert_optimal(x, shared_out, columns, settings)
    cases.assert_same_bits(shared_out, cases.solve(backend, x, solver, columns, **request))
    term = random_term(x)
    ordered = cases.solve(backend, x, solver, columns, n_workers=2, term=term, **request)
    cases.assert_optimal(x, ordered, columns, settings, term=term)
    some = Rows.of(sp.csr_array(np.tri(len(columns), 100, 50, np.float32)))
    ordered = cases.solve(backend, x, solver, columns, term=term, allowed=some, **request)
    cases.assert_optimal(x, ordered, columns, settings, some.to_csr(100).toarray() > 0, term)
    greedy = CudaBackend(backend.gpu, 1, replace(backend.limits, max_sweeps=0))
    warm = cases.solve(greedy, x, solver, columns, start=shared_out.weights, **request)
    cases.assert_optimal(x, warm, columns, settings)


def exercise_deferral(backend):
    """Rooms so small that columns are turned away before their screening."""
    x, columns = cases.interactions("binary", 20, 60), np.arange(12)
    cramped = replace(backend.limits, scratch_per_warp=0, working_set=8)
    solution = cases.solve(
        CudaBackend(backend.gpu, 1, cramped), x, "residual", columns, n_workers=6
    )
    cases.assert_optimal(x, solution, columns)


def exercise_collisions(backend):
    """Few keys out of many, so that tables are as full as they get, and in no pattern."""
    x = cases.interactions("binary", 300, 3000, 0.002)
    columns = np.arange(20, 60)
    cases.assert_optimal(x, cases.solve(backend, x, "residual", columns), columns)


def exercise_residual(backend):
    exercise_solver(backend, "residual")
    exercise_deferral(backend)
    exercise_collisions(backend)


def exercise_strongest(backend):
    cases.assert_strongest(backend, Problem.of(cases.interactions("binary", 30, 60)), 9)


def exercise_ranking(backend):
    weights, histories = cases.ranking_case()
    for k in (10, 100):
        cases.assert_ranks_as_reference(backend, weights, histories, histories, None, k)


EXERCISES = {
    "gram": exercise_gram,
    "topk": exercise_ranking,
    "slim_gram": lambda backend: exercise_solver(backend, "gram"),
    "slim_residual": exercise_residual,
    "strongest": exercise_strongest,
}


@pytest.fixture
def mutant(emulated_cuda, monkeypatch, tmp_path):
    """Makes a backend on kernels whose text has gone through edit(file name, text)."""
    emulated_cuda.max_steps = 3 * 10**7

    def make(edit):
        shutil.copytree(KERNELS, tmp_path, dirs_exist_ok=True)
        for path in tmp_path.iterdir():
            path.write_text(edit(path.name, path.read_text()))
        monkeypatch.setattr(loader, "kernel_folder", lambda: tmp_path)
        forcing = replace(
            limits.DEFAULT,
            sparse_product_cost=0,
            widths=((None, 64),),
            candidates_per_warp=4,
            direct_share=2,
            max_sweeps=1,
            working_set=40,
            newcomers=8,
        )
        return CudaBackend(Gpu(sys.modules["cupy"], 0), 1, forcing)

    return make


def with_switches(name, text):
    lines = text.splitlines()
    for index, (file, number) in enumerate(BARRIERS):
        if file == name:
            lines[number - 1] = f"if (!is_dropped({index})) {lines[number - 1]}"
    return SWITCH * name.endswith(".cu") + "\n".join(lines)


def exercise_without(backend, kernel, barrier):
    backend.gpu.launch(f"{kernel}.drop_barrier", (1,), 1, barrier)
    EXERCISES[kernel](backend)


@pytest.mark.parametrize("kernel", EXERCISES)
def test_the_exercises_pass_with_nothing_dropped(mutant, kernel):
    exercise_without(mutant(with_switches), kernel, -1)


@pytest.mark.parametrize(("file", "line"), BARRIERS)
def test_the_loss_of_any_one_barrier_is_caught(mutant, file, line):
    backend = mutant(with_switches)
    with pytest.raises(KernelFault, match=r"race within a block|unwritten"):
        for kernel in EXERCISES:
            if f'"{file}"' in loader.source_of(kernel):
                exercise_without(backend, kernel, BARRIERS.index((file, line)))


def replacing(file, old, new):
    def edit(name, text):
        if name != file:
            return text
        edited, count = re.subn(old, new, text)
        assert count == 1, f"the mutation no longer fits {file}"
        return edited

    return edit


@pytest.mark.parametrize(
    ("kernel", "file", "array"),
    [
        ("slim_gram", "slim_gram.cu", "steps"),
        ("slim_gram", "slim_gram.cu", "targets"),
        ("slim_residual", "slim_residual.cu", "head_places"),
        ("slim_residual", "slim_residual.cu", "reinterpret_cast<Fixed*>(arena)"),
        ("strongest", "strongest.cu", "reinterpret_cast<Fixed*>(arena)"),
        ("topk", "topk.cu", "cells"),
    ],
)
def test_blocks_that_share_scratch_are_caught(mutant, kernel, file, array):
    backend = mutant(replacing(file, rf"own_part\({re.escape(array)}, [^)]*\)", array))
    with pytest.raises(KernelFault, match="race between blocks"):
        EXERCISES[kernel](backend)


@pytest.mark.parametrize(
    ("kernel", "file", "cleaning"),
    [
        ("strongest", "scratch.cuh", r"sums.clear\(\)"),
        ("slim_residual", "residual.cuh", r"own.fitted.clear\(\)"),
        ("slim_residual", "residual.cuh", r"working_slots\(size\).clear\(\)"),
        ("slim_residual", "residual.cuh", r"block.head_places\[column.items\[c\]\] = 0"),
        ("topk", "topk.cu", r"request.cells\[index_of\(request.keys\[i\]\)\] = kUntouched"),
        ("topk", "topk.cu", r"block_mark_hidden\(request, user, kUntouched\)"),
    ],
)
def test_scratch_left_dirty_is_caught(mutant, kernel, file, cleaning):
    backend = mutant(replacing(file, cleaning, "__syncthreads()" * cleaning.startswith("block")))
    with pytest.raises((AssertionError, KernelFault)):
        EXERCISES[kernel](backend)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("scratch.cuh", r"if \(holder == kVacant \|\| holder == key\) break", "break"),
        ("scratch.cuh", r"place \+ 1 == size \? 0 : place \+ 1", "place + 1"),
        ("residual.cuh", r"return !room.overflowed\(\)", "return true"),
    ],
    ids=["keys collide", "probes pass the end", "a room overflows"],
)
def test_faults_in_the_tables_and_rooms_are_caught(mutant, file, old, new):
    with pytest.raises((AssertionError, KernelFault)):
        exercise_residual(mutant(replacing(file, old, new)))


@pytest.mark.parametrize(
    ("kernel", "file", "old", "new"),
    [
        ("slim_gram", "column.cuh", r"has_term != 0", "false"),
        ("slim_residual", "column.cuh", r"if \(batch.has_term\) pool = [^;]*;", ""),
        ("slim_gram", "common.cuh", r"at < last && index\(at\) == wanted", "at < last"),
        ("strongest", "scratch.cuh", r"if \(other != item\) ", ""),
    ],
    ids=["a term is ignored", "its items are not sought", "a miss is a hit", "the diagonal counts"],
)
def test_faults_in_the_linear_term_are_caught(mutant, kernel, file, old, new):
    with pytest.raises((AssertionError, KernelFault)):
        EXERCISES[kernel](mutant(replacing(file, old, new)))


def test_the_reductions_of_cards_before_ampere(mutant, emulated_cuda):
    emulated_cuda.architecture = 700
    EXERCISES["slim_gram"](mutant(lambda name, text: text))
