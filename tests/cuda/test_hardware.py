"""What no emulator can show: real sizes, real concurrency, and CuPy's own arrays."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench.datasets import shaped_like
from bench.objective import relative_steps
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.host.memory import free_host_memory
from oxicuda_py.sparse.rows import Rows
from tests.cuda import cases

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_cuda")]

PAST_32_BITS = 47_000  # items, whose square is above 2³¹
PENALTIES = {"lambda_l1": 1.0, "lambda_l2": 10.0}


@pytest.fixture
def gpu():
    gpu = open_backend(None, 1).gpu
    yield gpu
    gpu.cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def wide(gpu):
    """Ratings that reach the far corner of G."""
    if gpu.free_memory() < 5 * PAST_32_BITS**2:
        pytest.skip("this GPU has no room for a Gram matrix of over 2³¹ entries")
    x = sp.random_array((300, PAST_32_BITS), density=0.005, rng=0, format="csr", dtype="f4")
    x.data = np.ceil(5 * x.data)
    return x


def last_used_items(x):
    return np.unique(x.indices)[-40:]


@pytest.mark.parametrize("cost", [0, np.inf], ids=["sparse", "syrk"])
def test_a_gram_matrix_past_32_bit_offsets(gpu, wide, cost):
    backend = CudaBackend(gpu, 1, Limits(sparse_product_cost=cost, chunk_bytes=32 << 20))
    gram = backend.gram(Problem.of(wide))
    for item in [wide.indices.min(), *last_used_items(wide)]:
        expected = (wide[:, [item]].T @ wide).toarray()[0]
        np.testing.assert_array_equal(gram[int(item)].get(), expected)
        np.testing.assert_array_equal(gram[:, int(item)].get(), expected)


def test_the_gram_solver_past_32_bit_offsets(gpu, wide):
    columns = last_used_items(wide)
    solution = cases.solve(CudaBackend(gpu, 1), wide, "gram", columns, n_workers=40)
    assert solution.weights.lengths.all()
    cases.assert_optimal(wide, solution, columns)


def test_ease_past_32_bit_offsets(wide):
    if free_host_memory() < 5 * PAST_32_BITS**2:
        pytest.skip("the host has no room for the weights")
    weights = ox.EASE(lambda_l2=500, backend="cuda").fit(wide).weights_

    # With few users, Woodbury's identity gives columns of λ₂P from a small matrix.
    x, columns = wide.astype(np.float64), np.r_[wide.indices.min(), last_used_items(wide)]
    among_users = (x @ x.T).toarray() + 500 * np.eye(x.shape[0])
    expected = x.T @ np.linalg.solve(among_users, x[:, columns].toarray())
    diagonal = columns, np.arange(len(columns))
    expected /= 1 - expected[diagonal]
    expected[diagonal] = 0
    np.testing.assert_allclose(weights[:, columns], expected, atol=1e-3 * expected.max())


def test_dense_ranking_past_32_bit_offsets(gpu, wide):
    weights = np.zeros((PAST_32_BITS, PAST_32_BITS), np.float32)
    weights[-3:] = np.random.default_rng(0).normal(size=(3, PAST_32_BITS))
    history = Rows(np.array([0, 3]), np.arange(PAST_32_BITS, dtype=np.int32)[-3:], np.ones(3, "f4"))
    cases.assert_ranks_as_reference(CudaBackend(gpu, 1), weights, history, history, None, 20)


@pytest.mark.parametrize("solver", ["gram", "residual"])
def test_a_full_gpu_gives_the_same_bits_twice_and_with_less_memory(solver):
    x = shaped_like(6000, 5000, 200_000)
    x.data = np.random.default_rng(0).uniform(0.5, 2, x.nnz).astype(np.float32)
    first, *others = (
        ox.SLIM(**PENALTIES, solver=solver, backend="cuda", memory_limit=limit).fit(x)
        for limit in (None, None, "400MB")
    )
    for other in others:
        assert (first.weights_ != other.weights_).nnz == 0
        np.testing.assert_array_equal(first.n_updates_, other.n_updates_)
    assert relative_steps(x, first.weights_, 1.0, 10.0, np.arange(0, 5000, 50)).max() < first.tol


def test_a_large_catalogue_within_6_gb(gpu):
    x, pool = catalogue(200_000), gpu.cupy.get_default_memory_pool()
    before = pool.get_limit()
    pool.free_all_blocks()
    pool.set_limit(size=6 * 10**9)
    try:
        model = ox.SLIM(**PENALTIES, backend="cuda").fit(x)
        ranked = model.recommend(x[:5000], k=10)
    finally:
        pool.set_limit(size=before)
    assert model.converged_.all()
    columns = np.r_[:8, 100:200_000:5000]
    assert relative_steps(x, model.weights_, 1.0, 10.0, columns).max() < model.tol
    expected = model.set_params(backend="cpu").recommend(x[:5000], k=10)
    np.testing.assert_array_equal(ranked.indices, expected.indices)


WITHOUT_A_GPU = """
import pickle
import numpy, scipy.sparse, oxicuda_py
x = scipy.sparse.load_npz("x.npz")
for model in (oxicuda_py.load("model.npz"), pickle.load(open("model.pickle", "rb"))):
    assert (model.recommend(x, k=10).indices == numpy.load("expected.npy")).all()
"""


def test_a_model_from_a_gpu_recommends_the_same_without_one(tmp_path):
    x = catalogue(2000)
    model = ox.SLIM(**PENALTIES, backend="cuda").fit(x)
    np.save(tmp_path / "expected.npy", model.recommend(x, k=10).indices)
    sp.save_npz(tmp_path / "x.npz", x)
    model.save(tmp_path / "model.npz")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))

    hidden = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(Path(ox.__file__).parent.parent)}
    command = [sys.executable, "-c", WITHOUT_A_GPU]
    subprocess.run(command, cwd=tmp_path, env=os.environ | hidden, check=True)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_cupy_arrays_as_input(gpu, form):
    from cupyx.scipy.sparse import csr_matrix

    x = cases.interactions()
    on_gpu = gpu.cupy.asarray(x.toarray()) if form == "dense" else csr_matrix(sp.csr_matrix(x))
    model, expected = (ox.SLIM(backend="cuda").fit(data) for data in (on_gpu, x))
    assert (model.weights_ != expected.weights_).nnz == 0
    np.testing.assert_array_equal(model.recommend(on_gpu).indices, expected.recommend(x).indices)
