"""Launches kernels/strongest.cu, once for each width of block that the rows need."""

import numpy as np

from oxicuda_py.backends.cuda.batch import Output
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.interactions import DeviceInteractions
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.cuda.scratch import WORD, Keys, tiers_of
from oxicuda_py.backends.problem import Problem

KERNEL = "strongest.find_rows"


def find_strongest(gpu: Gpu, problem: Problem, limits: Limits, k: int, floor: float) -> Output:
    """Its scratch is one room more than the bytes that putting the rows in order takes next."""
    cupy, items = gpu.cupy, Keys.of(problem.n_items, limits)
    bounds = gpu.to_device(problem.gram_row_bounds, np.int32)
    heaviest_first = cupy.argsort(-bounds).astype(np.int32)
    output = Output.with_room(gpu, problem.n_items, int(cupy.minimum(bounds, k).sum()))
    request = (DeviceInteractions.of(gpu, problem), items, bounds, k, np.float64(floor))
    for tier in tiers_of(bounds, limits):
        tasks, words = heaviest_first[tier.tasks], items.table_bytes(tier.bound) // WORD + 1
        resident = gpu.resident_blocks(KERNEL, tier.threads)
        blocks = min(len(tasks), resident, 1 + len(output.indices) // words)
        gpu.release_idle_memory()
        queue = (tasks, len(tasks), cupy.zeros(1, np.int32))
        arena = (cupy.empty(blocks * words * WORD // 4, np.uint32), np.int64(words))
        gpu.launch(KERNEL, (blocks,), tier.threads, request, queue, arena, output)
        del arena
    return output
