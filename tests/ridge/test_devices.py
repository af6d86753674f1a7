"""How ridge and EASE use the host's threads and the GPU."""

import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import oxicuda_py as ox
from oxicuda_py.backends import inverse
from oxicuda_py.backends.algebra import HostAlgebra
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.backends.cuda.algebra import check_libraries
from tests.emulator.array import memory
from tests.ridge.direct import ease_weights, fit_and_check, problem, ratings


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize(("own", "asked", "expected"), [(2, 1, 1), (2, 2, 2), (1, 2, 1)])
def test_n_threads_caps_blas_and_never_raises_the_users_own_limit(own, asked, expected):
    with threadpool_limits(own):
        seen = []
        model = ox.Ridge2FoldCV([1], backend="numpy", n_threads=asked)
        model.set_params(scoring=lambda *_: seen.append(blas_threads()) or 0).fit(*problem(9, 2))
        assert seen == [{expected}] * 2
        assert blas_threads() == {own}


def test_fits_that_overlap_in_time_give_the_threads_back():
    first, second = HostAlgebra(1).active(), HostAlgebra(1).active()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_tasks_run_side_by_side_on_one_blas_thread_each():
    both_running = threading.Barrier(2, timeout=30)

    def task(number):
        both_running.wait()
        return number, blas_threads()

    assert HostAlgebra(2).map(task, [0, 1]) == [(0, {1}), (1, {1})]


@pytest.mark.emulator
@pytest.mark.usefixtures("emulated_cuda")
class TestOnTheEmulator:
    def test_another_device_than_the_first(self):
        fit_and_check(*problem(30, 4, 2), [0.1, 1], backend="cuda", device=1)
        X = ratings(20, 9)
        weights = ox.EASE(lambda_l2=5, backend="cuda", device=1).fit(X).weights_
        np.testing.assert_allclose(weights, ease_weights(X, 5), atol=2e-6)

    def test_cupy_arrays_as_input(self):
        x, y = problem(30, 4)
        on_gpu = sys.modules["cupy"].asarray
        model = ox.Ridge2FoldCV(random_state=0, backend="cuda")
        expected = model.fit(x, y).predict(x)
        assert np.array_equal(model.fit(on_gpu(x), on_gpu(y)).predict(on_gpu(x)), expected)

    def test_a_full_gpu_gets_a_clear_error(self):
        model = ox.Ridge2FoldCV(backend="cuda").fit(*problem(30, 4))
        memory.capacity = memory.used + 50_000
        with pytest.raises(ox.InsufficientMemory, match="cpu backend"):
            model.fit(*problem(500, 10))

    @pytest.mark.parametrize(
        ("failure", "error", "message"),
        [
            (ImportError("libcusolver.so.11"), ox.BackendUnavailable, r"libcusolver.*\[cuda12\]"),
            (np.linalg.LinAlgError("devInfo = 3"), ox.InvalidData, "could not be factorised"),
        ],
    )
    def test_a_missing_or_failing_solver(self, monkeypatch, failure, error, message):
        def fail(*args):
            raise failure

        assert open_backend(None, 1).algebra
        if isinstance(failure, ImportError):  # The self-check is the first to load a library.
            check_libraries.cache_clear()
        monkeypatch.setattr(sys.modules["cupy.linalg"], "eigh", fail)
        with pytest.raises(error, match=message):
            ox.Ridge2FoldCV(backend="cuda").fit(*problem(30, 4))

    def test_the_inverse_stays_within_its_stated_workspace(self, monkeypatch):
        monkeypatch.setattr(inverse, "block_size", lambda n: 8)
        algebra = open_backend(0, 1).algebra
        algebra.tile = 16
        with algebra.active():
            matrix = algebra.to_device(np.eye(128, dtype=np.float32))
            memory.peak = held = memory.used
            assert inverse.negated_inverse(algebra, matrix, lambda done: None)
        assert (
            0 < memory.peak - held <= inverse.workspace_bytes(algebra, 128, 1) < matrix.nbytes / 4
        )
