"""Launches kernels/gram.cu, and cuBLAS between its kernels."""

import importlib
from math import ceil

import numpy as np

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions, interactions_bytes
from oxicuda_py.backends.cuda.limits import WARP, Limits
from oxicuda_py.backends.problem import Problem


def build_gram(gpu: Gpu, problem: Problem, limits: Limits) -> Array:
    n_items = problem.n_items
    gpu.release_idle_memory()
    gram = gpu.cupy.empty((n_items, n_items), np.float32)
    fill_triangle = _by_syrk if _chunk_users(problem, limits) else _by_sparse_product
    fill_triangle(gpu, problem, gram, limits)
    gpu.release_idle_memory()
    n_tiles = ceil(n_items / WARP)
    gpu.launch("gram.mirror", (n_tiles, n_tiles), limits.gram_threads, n_items, gram)
    return gram


def gram_bytes(problem: Problem, limits: Limits) -> int:
    """G, and what building it takes."""
    n_rows = problem.n_items + _chunk_users(problem, limits)
    return 4 * problem.n_items * n_rows + interactions_bytes(problem)


def _chunk_users(problem: Problem, limits: Limits) -> int:
    """The users in a dense chunk for SYRK, or 0 if the sparse product is the faster way."""
    sparse_work = limits.sparse_product_cost * float(problem.reach.sum())
    n_users = min(max(limits.chunk_bytes // (4 * problem.n_items), 1), problem.n_users)
    return n_users if problem.n_users * problem.n_items**2 < sparse_work else 0


def _by_syrk(gpu: Gpu, problem: Problem, gram: Array, limits: Limits) -> None:
    syrk, x = importlib.import_module("cupy.cublas").syrk, DeviceInteractions.of(gpu, problem)
    chunk_users, threads = _chunk_users(problem, limits), limits.gram_threads
    buffer = gpu.cupy.empty((chunk_users, problem.n_items), np.float32)
    for first in range(0, problem.n_users, chunk_users):
        chunk = buffer[: min(chunk_users, problem.n_users - first)]
        chunk.fill(0)
        gpu.launch("gram.densify", (len(chunk),), threads, x, first, problem.n_items, chunk)
        syrk("T", chunk, out=gram, beta=float(first > 0), lower=True)
        gpu.cupy.cuda.get_current_stream().synchronize()  # Ctrl-C then waits for one chunk only.


def _by_sparse_product(gpu: Gpu, problem: Problem, gram: Array, limits: Limits) -> None:
    kernel, sum_bytes = ("gram.sparse_counts", 4) if problem.binary else ("gram.sparse_sums", 8)
    width = min(limits.gram_tile_bytes // sum_bytes, problem.n_items)
    grid = (problem.n_items, ceil(problem.n_items / width))
    args = (DeviceInteractions.of(gpu, problem), problem.n_items, width, gram)
    gpu.launch(kernel, grid, limits.gram_threads, args, shared_bytes=width * sum_bytes)
