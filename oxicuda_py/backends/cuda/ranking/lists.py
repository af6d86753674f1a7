"""Launches kernels/lists.cu."""

from math import ceil
from typing import Any

import numpy as np

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.resident import N_USER_METRICS, Answers
from oxicuda_py.sparse.rows import Rows


class CudaLists:
    def __init__(self, gpu: Gpu, limits: Limits) -> None:
        self._gpu, self._threads = gpu, limits.top_k_threads

    def fill(
        self,
        lists: Array,
        scores: Array,
        histories: Rows,
        hidden: Rows,
        order: Array,
        longest: int | None,
    ) -> None:
        only_ties = (longest is not None, longest or 0)
        self._launch("lists.fill", lists, scores, histories, hidden, only_ties, order, len(order))

    def measure(
        self, lists: Array, answers: Answers, discounts: Array, k: int, times_listed: Array
    ) -> Array:
        metrics = self._gpu.cupy.empty((N_USER_METRICS, len(lists)), np.float64)
        self._launch(
            "lists.measure", lists, answers, discounts, np.float64(k), metrics, times_listed
        )
        return metrics

    def _launch(self, kernel: str, lists: Array, *args: Any) -> None:
        grid = (ceil(len(lists) / self._threads),)
        self._gpu.launch(kernel, grid, self._threads, lists.shape, lists, *args)
