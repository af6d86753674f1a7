"""Launches kernels/topk.cu."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.sparse.rows import Floats, Indices, Rows

# Scratch up to this size is taken without asking the driver what is free.
_SMALL_SCRATCH = 32 << 20
_SHARE_OF_FREE_MEMORY = 1 / 4


class CudaRanker:
    """Scratch belongs to a call, so any number of threads may call at once."""

    def __init__(self, gpu: Gpu, weights: sp.csr_array | Rows | Floats, limits: Limits) -> None:
        """Rows are on the device already, and their indices may come in any order."""
        given: Any = Rows.of(weights) if sp.issparse(weights) else weights
        is_sparse = isinstance(given, Rows)
        self._gpu, self._limits = gpu, limits
        self._n_items = given.n_rows if is_sparse else len(given)
        self._kernel = "topk.top_k_sparse" if is_sparse else "topk.top_k_dense"
        with gpu.active():
            gpu.release_idle_memory()
            self._weights = gpu.upload(given) if is_sparse else gpu.to_device(given)

    def top_k(
        self, histories: Rows, hidden: Rows, pool: Indices | None, k: int
    ) -> tuple[Indices, Floats]:
        gpu, cupy, limits = self._gpu, self._gpu.cupy, self._limits
        n_users, n_items, k = histories.n_rows, self._n_items, int(k)
        with gpu.active():
            sent = gpu.upload(histories)
            sent_hidden = sent if hidden is histories else gpu.upload(hidden)
            users = (sent, sent_hidden, n_users, cupy.zeros(1, np.int32))
            items, scores = (cupy.empty((n_users, k), kind) for kind in (np.int32, np.float32))
            blocks = self._count_blocks(n_users, k)
            scratch = (
                cupy.zeros((blocks, n_items), np.uint32),  # cells
                cupy.empty((blocks, n_items), np.uint64),  # keys
                cupy.empty((blocks, k), np.uint64),  # chosen
            )
            sizes = (k, limits.small_k, limits.shortlist, n_items)
            request = (users, self._pool_arguments(pool), sizes, scratch, items, scores)
            gpu.launch(self._kernel, (blocks,), limits.top_k_threads, request, self._weights)
            return items.get(), scores.get()

    def _count_blocks(self, n_users: int, k: int) -> int:
        block_bytes = 12 * self._n_items + 8 * k
        blocks = min(n_users, self._gpu.resident_blocks(self._kernel, self._limits.top_k_threads))
        if blocks * block_bytes > _SMALL_SCRATCH:
            affordable = int(_SHARE_OF_FREE_MEMORY * self._gpu.free_memory()) // block_bytes
            blocks = min(blocks, affordable)
        return max(blocks, 1)

    def _pool_arguments(self, pool: Indices | None) -> tuple[Array, Array, int, bool]:
        gpu, cupy = self._gpu, self._gpu.cupy
        if pool is None:
            return cupy.empty(0, np.int32), cupy.empty(0, np.uint8), self._n_items, False
        listed, eligible = gpu.to_device(pool, np.int32), cupy.zeros(self._n_items, np.uint8)
        eligible[listed] = 1
        return listed, eligible, len(pool), True
