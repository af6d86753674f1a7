"""X on the device, as kernels/interactions.cuh reads it."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.device import Array, Gpu
from oxicuda_py.backends.problem import Problem
from oxicuda_py.sparse.rows import Rows

# Keeps a scale and its inverse within float32.
_SMALLEST_NORM = 2.0**-100


class DeviceInteractions(NamedTuple):
    by_user: Rows
    by_item: Rows
    scales: Array
    binary: bool

    @classmethod
    def of(cls, gpu: Gpu, problem: Problem) -> "DeviceInteractions":
        """From a problem that is on the device."""
        cupy = gpu.cupy
        _, exponents = cupy.frexp(cupy.maximum(cupy.sqrt(problem.norms), _SMALLEST_NORM))
        scales = cupy.ldexp(cupy.ones(problem.n_items, np.float32), -exponents)
        return cls(problem.by_user, problem.by_item, scales, problem.binary)


def interactions_bytes(problem: Problem) -> int:
    """Beyond what the device holds already."""
    return problem.on_host * problem.device_bytes + 4 * problem.n_items
