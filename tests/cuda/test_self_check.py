"""The self-check runs every line of the kernels, and notices a fault on each path."""

import shutil
import sys

import numpy as np
import pytest

import oxicuda_py as ox
from oxicuda_py.backends.cuda import algebra, limits, loader
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.diagnosis import diagnose
from oxicuda_py.backends.cuda.selfcheck import check_kernels
from oxicuda_py.errors import BackendUnavailable
from tests.emulator import compiler, standin
from tests.emulator.array import ndarray
from tests.emulator.fixtures import require_tool

pytestmark = pytest.mark.emulator

KERNELS = loader.kernel_folder()

# A file, an expression in it, and a wrong one, in which $ stands for the right one.
TARGET = ("residual.cuh", "linear(column, own.by_item, column.items[c])")
FAULTS = {
    **{
        f"{threads} threads": (*TARGET, f"(n_threads() == {threads} ? 1.05 : 1) * $")
        for _, threads in limits.Limits().widths
    },
    "signed data": (*TARGET, "fabsf($)"),
    "moves made at once": (
        "slim_residual.cu",
        "residual.warp_move(column, c, from, to)",
        "width > 1 ? void() : $",
    ),
    "hashed sums": ("scratch.cuh", "holder == key || holder == kVacant", "true"),
    "direct sums": ("scratch.cuh", "sums[key]", "sums[key] / 2"),
    "among the head": ("residual.cuh", "__ldg(row + column.items[other])", "$ / 2"),
    "between head and tail": ("residual.cuh", "entry * x.scale(other)", "entry"),
    "rows built for the greedy order": (
        "residual.cuh",
        "x.gram_term(move.item, other, product)",
        "-100 * $",
    ),
    "a start": ("residual.cuh", "batch.start.length(column.task) == 0", "true"),
    "a term, with G": ("slim_gram.cu", "batch.term.find(column.item, item)", "1.05f * $"),
    "a term, without G": (*TARGET, "(batch.has_term ? 1.05 : 1) * $"),
    "the unit of a term": ("residual.cuh", "kBoundUnit / bound", "1e6 * $"),
    **{
        f"neighbors by {threads} threads": (
            "strongest.cu",
            "min(count, k)",
            f"min(count, k - (n_threads() == {threads}))",
        )
        for _, threads in limits.Limits().widths
    },
    "a floor": (
        "strongest.cu",
        "block_make_keys(x, item, row, least)",
        "block_make_keys(x, item, row, 0)",
    ),
    "tied neighbors": ("strongest.cu", "rank_key(entry, other)", "rank_key(entry, ~other)"),
    "neighbors in order": ("strongest.cu", "block_sort(items, k)", "void()"),
    "allowed items": ("column.cuh", "batch.restricted", "false"),
    "weighted items": ("column.cuh", "l2 * __ldg(ridge_scales + item)", "l2"),
    "the last slot": (
        "greedy.cuh",
        "column.weights[c] = weights[k]",
        "column.weights[c] = k < 7 ? weights[k] : 0",
    ),
    "a support that overflows": (
        "greedy.cuh",
        "in_support ? fabsf(column.step(c)) : column.steps[c]",
        "-c",
    ),
    "narrowed counts": ("gram.cu", "count(2 * pair + 1) << 16", "0"),
    "a later chunk": ("gram.cu", "first_user + blockIdx.x", "blockIdx.x"),
    "a later tile": ("gram.cu", "item + 1 - first", "first ? 0 : $"),
    "a pool": ("topk.cu", "__ldg(pool + i)", "i"),
    "a full shortlist": ("topk.cu", "block_rank_few(request, user, n_keys, n_best)", "$ || true"),
}

# Lets one build stand for every mutant.
SWITCH = """
static int planted = -1;
UNCHECKED static bool is_planted(int fault) { return fault == planted; }
UNCHECKED static void set_planted(int fault) { planted = fault; }
extern "C" __global__ void plant(int fault) { set_planted(fault); }
"""


@pytest.fixture
def as_shipped(emulated_cuda, monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT", limits.Limits())


def test_it_runs_every_line_of_every_kernel(as_shipped, monkeypatch, tmp_path):
    require_tool(shutil.which("gcov"), "gcov")
    coverage = compiler.LineCoverage(tmp_path)
    monkeypatch.setattr(compiler, "compile_kernels", coverage.compile_kernels)
    check_kernels(Gpu(sys.modules["cupy"], 0))

    counts = coverage.counts()
    sources = {path.name: path.read_text().splitlines() for path in KERNELS.iterdir()}
    assert set(sources) <= {file for file, _ in counts}
    missed = [
        f"{file}:{number}: {sources[file][number - 1].strip()}"
        for (file, number), count in counts.items()
        if file in sources and not count
    ]
    assert not missed, "\n".join(missed)


@pytest.fixture
def check_with(emulated_cuda, monkeypatch, tmp_path):
    """Runs the self-check on kernels with the named fault, or none."""
    sources = {path.name: path.read_text() for path in KERNELS.iterdir()}
    for index, (file, right, wrong) in enumerate(FAULTS.values()):
        assert right in sources[file], f"the fault no longer fits {file}"
        switched = f"(is_planted({index}) ? ({wrong.replace('$', right)}) : ({right}))"
        before, _, after = sources[file].rpartition(right)
        sources[file] = before + switched + after
    for name, text in sources.items():
        (tmp_path / name).write_text(SWITCH * name.endswith(".cu") + text)
    monkeypatch.setattr(loader, "kernel_folder", lambda: tmp_path)

    def check(fault):
        gpu = Gpu(sys.modules["cupy"], 0)
        for path in tmp_path.glob("*.cu"):
            gpu.launch(f"{path.stem}.plant", (1,), 1, [None, *FAULTS].index(fault) - 1)
        check_kernels(gpu)

    return check


def test_it_passes_with_no_fault_planted(check_with):
    check_with(None)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_any_path_fails_it(check_with, request, fault):
    if fault.endswith("threads"):
        request.getfixturevalue("as_shipped")
    with pytest.raises(BackendUnavailable, match="self-check") as caught:
        check_with(fault)
    # A GPU has none of the emulator's checks, so the wrong answer itself must be noticed.
    assert type(caught.value.__cause__) is ArithmeticError


@pytest.mark.parametrize("name", ["all", "any", "sum"])
def test_it_needs_the_headers_that_large_reductions_compile(emulated_cuda, monkeypatch, name):
    reduce = getattr(ndarray, name)

    def without_headers(flags, **options):
        if flags.dtype == bool and flags.size >= 128:
            raise RuntimeError('NVRTC cannot open source file "cub/block/block_reduce.cuh"')
        return reduce(flags, **options)

    monkeypatch.setattr(ndarray, name, without_headers)
    with pytest.raises(BackendUnavailable, match="library is missing or broken"):
        check_kernels(Gpu(sys.modules["cupy"], 0))


@pytest.mark.parametrize(
    "routine",
    [
        "cupy.cublas.gemm",
        *(f"cupy.linalg.{name}" for name in ("cholesky", "eigh", "eigvalsh", "qr", "svd")),
        "cupyx.scipy.linalg.solve_triangular",
    ],
)
def test_a_library_that_answers_wrongly_stops_ease_and_ridge(emulated_cuda, monkeypatch, routine):
    def wrong(*args, **kwargs):
        result = standin.API[routine](*args, **kwargs)
        (result[0] if isinstance(result, tuple) else result)[...] *= 1.01
        return result

    monkeypatch.setattr(routine, wrong)
    algebra.check_libraries.cache_clear()
    with pytest.raises(BackendUnavailable, match="differs from NumPy's"):
        ox.EASE(backend="cuda").fit(np.eye(8))
    with pytest.raises(BackendUnavailable, match="differs from NumPy's"):
        ox.Ridge2FoldCV(backend="cuda").fit(np.eye(8), np.arange(8.0))
    report = diagnose()
    assert report["devices"][0]["passed"]
    assert "differs from NumPy's" in report["problems"][0]
