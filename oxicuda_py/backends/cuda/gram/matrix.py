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
    fill_triangle = _by_syrk if _prefers_syrk(problem, limits) else _by_sparse_product
    fill_triangle(gpu, problem, DeviceInteractions.of(gpu, problem), gram, limits)
    gpu.release_idle_memory()
    n_tiles = ceil(n_items / WARP)
    gpu.launch("gram.mirror", (n_tiles, n_tiles), limits.gram_threads, n_items, gram)
    return gram


def narrow_gram(gpu: Gpu, gram: Array, limits: Limits) -> None:
    """Pack each row of counts, as 16-bit integers, into its own first half."""
    gpu.launch("gram.narrow", (len(gram),), limits.gram_threads, len(gram), gram.view(np.uint32))


def gram_bytes(problem: Problem, limits: Limits) -> int:
    """G, and what building it takes."""
    chunk_users = _chunk_users(problem, limits) if _prefers_syrk(problem, limits) else 0
    return 4 * problem.n_items * (problem.n_items + chunk_users) + interactions_bytes(problem)


def _prefers_syrk(problem: Problem, limits: Limits) -> bool:
    sparse_work = limits.sparse_product_cost * float(problem.reach.sum())
    return problem.n_users * problem.n_items**2 < sparse_work


def _chunk_users(problem: Problem, limits: Limits) -> int:
    return min(max(limits.chunk_bytes // (4 * problem.n_items), 1), problem.n_users)


def _by_syrk(
    gpu: Gpu, problem: Problem, x: DeviceInteractions, gram: Array, limits: Limits
) -> None:
    syrk = importlib.import_module("cupy.cublas").syrk
    chunk_users = _chunk_users(problem, limits)
    buffer = gpu.cupy.empty((chunk_users, problem.n_items), np.float32)
    for first in range(0, problem.n_users, chunk_users):
        chunk = buffer[: min(chunk_users, problem.n_users - first)]
        chunk.fill(0)
        gpu.launch(
            "gram.densify", (len(chunk),), limits.gram_threads, x, first, problem.n_items, chunk
        )
        syrk("T", chunk, out=gram, beta=float(first > 0), lower=True)
        gpu.cupy.cuda.get_current_stream().synchronize()  # so that Ctrl-C waits for one chunk only


def _by_sparse_product(
    gpu: Gpu, problem: Problem, x: DeviceInteractions, gram: Array, limits: Limits
) -> None:
    kernel, sum_bytes = ("gram.sparse_counts", 4) if problem.binary else ("gram.sparse_sums", 8)
    n_items = problem.n_items
    width = min(limits.gram_tile_bytes // sum_bytes, n_items)
    grid = (n_items, ceil(n_items / width))
    gpu.launch(
        kernel, grid, limits.gram_threads, x, n_items, width, gram, shared_bytes=width * sum_bytes
    )
