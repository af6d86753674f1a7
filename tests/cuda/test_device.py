"""Memory, the choice of device, and what a user is told when CUDA does not work."""

import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from math import prod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import oxicuda_py as ox
from oxicuda_py.backends import cuda as package
from oxicuda_py.backends.cuda import diagnosis, installation, open_backend, ranker, selfcheck
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.diagnosis import diagnose
from oxicuda_py.backends.cuda.selfcheck import check_kernels
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.errors import BackendUnavailable, InsufficientMemory, RecsysWarning
from oxicuda_py.sparse.rows import Rows
from tests.cuda.cases import (
    SETTINGS,
    assert_optimal,
    assert_ranks_as_reference,
    interactions,
    ranking_case,
)
from tests.emulator import standin
from tests.emulator.array import memory
from tests.solver_parts import footprint, prepare

pytestmark = pytest.mark.emulator


@pytest.fixture
def driver(emulated_cuda, monkeypatch):
    """A machine whose driver sees a GPU, with no self-check remembered. Gives its CuPy."""
    for module in (package, installation):
        monkeypatch.setattr(module, "gpu_present", lambda: True)
    for module in (selfcheck, diagnosis):
        monkeypatch.setattr(module, "check_kernels", check_kernels.__wrapped__)
    return sys.modules["cupy"]


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.mark.parametrize(("status", "present"), [(0, True), (803, True), (100, False), (34, False)])
def test_a_driver_that_fails_to_start_still_counts_as_a_gpu(monkeypatch, status, present):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuInit=lambda flags: status))
    assert package.gpu_present.__wrapped__() is present


def test_no_driver_is_no_gpu(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", raising(OSError("no such library")))
    assert not package.gpu_present.__wrapped__()


def test_a_gpu_without_cupy_warns_with_the_remedy(driver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        with pytest.warns(RecsysWarning, match=r"CuPy is not installed.*oxicuda_py\[cuda12\]"):
            assert select_backend("auto").name == "cpu"
        assert "CuPy is not installed" in diagnose()["problems"][0]


@pytest.mark.parametrize(
    ("owner", "name", "error", "remedy"),
    [
        ("cupy", "RawModule", RuntimeError("failed to load libnvrtc.so.12"), "library is missing"),
        ("cupy", "RawModule", RuntimeError("nvrtc: invalid value for --gpu-architecture"), "older"),
        ("cupy.cublas", "syrk", ImportError("libcublas.so.12:\nnot found"), "library is missing"),
        ("cupy", "empty", RuntimeError("cudaErrorMemoryAllocation: out of memory"), "is full"),
        ("cupy.cuda.runtime", "getDeviceCount", RuntimeError("old driver"), "Update the NVIDIA"),
    ],
)
def test_a_broken_gpu_fails_by_name_and_warns_on_auto(
    driver, monkeypatch, owner, name, error, remedy
):
    monkeypatch.setattr(sys.modules[owner], name, raising(error))
    monkeypatch.setattr("oxicuda_py.backends.cuda.device._opened", package.device.Gpu)
    with pytest.raises(BackendUnavailable, match=remedy) as caught:
        select_backend("cuda")
    assert "\n" not in str(caught.value)
    with pytest.warns(RecsysWarning, match=remedy):
        assert select_backend("auto").name == "cpu"
    report = diagnose()
    assert not any(device["passed"] for device in report["devices"])
    assert remedy in report["problems"][0]


def test_the_self_check_refuses_wrong_answers(driver, monkeypatch):
    def other_triangle(*args, lower, **kwargs):
        return standin.syrk(*args, lower=not lower, **kwargs)

    monkeypatch.setattr(driver.cublas, "syrk", other_triangle)
    with pytest.raises(BackendUnavailable, match="Gram matrix differs"):
        open_backend(None, 1)


def test_auto_takes_a_working_gpu_and_doctor_lists_each(driver):
    assert select_backend("auto").name == "cuda"
    report = diagnose()
    assert [(each["index"], each["passed"]) for each in report["devices"]] == [(0, True), (1, True)]
    assert report["versions"]["CUDA driver"] == "12.0"
    assert not report["problems"]


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        ("eigh", (23_001, 23_001)),
        ("eigenvalues", (23_001, 23_001)),
        ("svd", (18_901, 18_901)),
        ("svd", (18_901, 20_000)),
        ("svd", (2**21, 2**10)),
        ("orthonormal", (2**21, 2**10)),
        ("triangularise", (2**21, 2**10)),
        ("cholesky", (46_341, 46_341)),
    ],
)
def test_sizes_beyond_cusolver_are_refused_before_it_is_called(emulated_cuda, operation, shape):
    algebra, unread = open_backend(None, 1).algebra, SimpleNamespace(shape=shape, size=prod(shape))
    with pytest.raises(BackendUnavailable, match=f"as large as {shape[0]:,} ×.*backend='cpu'"):
        getattr(algebra, operation)(*[unread] * (2 if operation == "triangularise" else 1))


def test_ridge_passes_that_refusal_on(emulated_cuda, monkeypatch):
    monkeypatch.setattr("oxicuda_py.backends.cuda.algebra.LARGEST_EIGH", 5)
    rng, model = np.random.default_rng(0), ox.Ridge2FoldCV(backend="cuda")
    model.fit(rng.random((40, 5)), rng.random(40))
    with pytest.raises(BackendUnavailable, match="as large as 6 × 6"):
        model.fit(rng.random((40, 6)), rng.random(40))


def test_the_backends_modules_import_one_way():
    """Also inside functions, which is where a circle would hide."""
    paths = {path.stem: path for path in Path(package.__file__).parent.glob("*.py")}
    imports = {}
    for name, path in paths.items():
        found = re.findall(r"backends\.cuda(?:\.| import )(\w+)", path.read_text("utf-8"))
        imports[name] = {each if each in paths else "__init__" for each in found}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("backend") < order.index("selfcheck") < order.index("__init__")


def test_a_device_that_does_not_exist(emulated_cuda):
    with pytest.raises(BackendUnavailable, match="no GPU 2: CUDA sees 2"):
        open_backend(2, 1)


@pytest.mark.parametrize("solver", ["gram", "residual"])
def test_another_thread_solves_on_the_chosen_device(emulated_cuda, solver):
    x, columns = interactions(), np.array([0, 9], np.int32)
    prepared = prepare(open_backend(1, 1), Problem.of(x), solver, 2, 2)
    with ThreadPoolExecutor(1) as pool:
        solution = pool.submit(prepared.solve, columns, SETTINGS, None, None).result()
    assert_optimal(x, solution, columns)


@pytest.mark.parametrize("model", [ox.SLIM, ox.EASE])
def test_the_second_card_works_while_the_first_is_taken(emulated_cuda, model):
    emulated_cuda.taken_devices, x = (0,), interactions(n_items=12)
    with pytest.raises(RuntimeError, match="unavailable"), standin.Device(1):
        pass  # leaving it selects the first

    def fit_and_rank():
        return model(backend="cuda", device=1).fit(x).recommend(x[:2], k=3).indices

    with ThreadPoolExecutor(1) as pool:  # a new thread begins on the first card
        assert (pool.submit(fit_and_rank).result() >= 0).all()


def test_a_thread_that_was_using_another_card_gets_it_back(emulated_cuda):
    on_first = standin.asarray(np.ones(3))
    open_backend(1, 1).free_memory()
    assert on_first.sum() == 3


@pytest.mark.parametrize(("solver", "blocks"), [("gram", 3 * 2), ("residual", 3 * 4)])
def test_the_driver_says_how_many_blocks_are_resident(emulated_cuda, solver, blocks):
    emulated_cuda.multiprocessors, emulated_cuda.threads_per_multiprocessor = 3, 128
    backend, problem = CudaBackend(Gpu(sys.modules["cupy"], 0), 1), Problem.of(interactions())
    assert footprint(backend, problem, solver).max_workers == blocks


@pytest.mark.parametrize(("solver", "n_head"), [("gram", 0), ("residual", 0), ("residual", 10)])
@pytest.mark.parametrize("kind", ["binary", "signed"])
@pytest.mark.parametrize("n_workers", [1, 3])
def test_the_footprint_bounds_the_memory_taken(emulated_cuda, solver, n_head, kind, n_workers):
    backend, problem = open_backend(None, 1), Problem.of(interactions(kind, 150, 80, 0.05))
    taken = footprint(backend, problem, solver, n_head)
    columns = np.arange(0, 80, 8, dtype=np.int32)
    before = memory.peak = memory.used
    prepared = prepare(backend, problem, solver, n_head, n_workers)
    prepared.solve(columns, SETTINGS._replace(max_updates=5), None, None)

    promised = taken.shared + n_workers * taken.per_worker
    promised += 8 * problem.candidate_bounds[columns].sum()
    assert promised / 3 < memory.peak - before <= promised


def test_running_out_of_memory_names_the_remedy(emulated_cuda):
    backend = open_backend(None, 1)
    memory.capacity = memory.used + 1000
    with pytest.raises(InsufficientMemory, match="memory_limit"):
        prepare(backend, Problem.of(interactions()), "gram", 0, 1)


def test_ranking_takes_fewer_blocks_when_memory_is_short(emulated_cuda, monkeypatch):
    backend, (weights, histories) = open_backend(None, 1), ranking_case(n_items=600, density=0.002)
    monkeypatch.setattr(ranker, "_SMALL_SCRATCH", 0)
    room_for_one_block = 1.5 * 12 * 600
    inputs = Rows.of(weights).nbytes + histories.nbytes * 2
    memory.capacity = int(memory.used + inputs + room_for_one_block)
    assert_ranks_as_reference(backend, weights, histories, histories, None, 5)


def test_free_memory_counts_the_idle_pool_within_its_limit(emulated_cuda):
    backend = open_backend(None, 1)
    before = backend.free_memory()
    standin.empty(1 << 20, np.uint8)  # freed at once, and kept by the pool
    assert memory.capacity - memory.reserved < before == backend.free_memory()
    memory.limit = memory.reserved + 100
    assert backend.free_memory() == 100
