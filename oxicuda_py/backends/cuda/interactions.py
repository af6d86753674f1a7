"""X on the device, as kernels/interactions.cuh reads it."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.device import Array, DeviceRows, Gpu
from oxicuda_py.backends.problem import Problem
from oxicuda_py.sparse.rows import Rows

# Keeps a scale and its inverse within float32.
_SMALLEST_NORM = 2.0**-100


class DeviceInteractions(NamedTuple):
    by_user: DeviceRows
    by_item: DeviceRows
    scales: Array
    binary: bool

    @classmethod
    def of(cls, gpu: Gpu, problem: Problem) -> "DeviceInteractions":
        _, exponents = np.frexp(np.maximum(np.sqrt(problem.norms), _SMALLEST_NORM))
        scales = np.ldexp(np.float32(1), -exponents)
        by_user, by_item = map(gpu.upload, _stored_rows(problem))
        return cls(by_user, by_item, gpu.to_device(scales, np.float32), problem.binary)


def interactions_bytes(problem: Problem) -> int:
    return sum(rows.nbytes for rows in _stored_rows(problem)) + 4 * problem.n_items


def _stored_rows(problem: Problem) -> list[Rows]:
    both = [problem.by_user, problem.by_item]
    return [rows._replace(values=rows.values[:0]) for rows in both] if problem.binary else both
