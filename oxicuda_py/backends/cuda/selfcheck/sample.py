"""The data of the self-check, and what its parts share."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from oxicuda_py.backends.cuda.backend import CudaBackend

N_USERS, N_ITEMS = 96, 300


def ratings() -> sp.csr_array:
    """Items fall in popularity, from one that most users have to some that nobody has."""
    rng = np.random.default_rng(0)
    present = rng.random((N_USERS, N_ITEMS)) < 0.9 * np.arange(1, N_ITEMS + 1) ** -0.6
    return sp.csr_array((present * rng.integers(1, 6, present.shape)).astype(np.float32))


def with_limits(backend: CudaBackend, **changes: Any) -> CudaBackend:
    return CudaBackend(backend.gpu, 1, replace(backend.limits, **changes))
