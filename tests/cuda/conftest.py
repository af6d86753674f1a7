from dataclasses import replace

import pytest

from oxicuda_py.backends.cuda import limits, open_backend
from oxicuda_py.backends.cuda.backend import CudaBackend


@pytest.fixture(
    params=[
        pytest.param("emulated_cuda", marks=pytest.mark.emulator),
        pytest.param("real_cuda", marks=pytest.mark.gpu),
    ]
)
def cuda(request):
    """Makes a backend with some of its limits changed: on the emulator, and on a real GPU."""
    request.getfixturevalue(request.param)
    gpu = open_backend(None, 1).gpu
    return lambda **changes: CudaBackend(gpu, 1, replace(limits.DEFAULT, **changes))
