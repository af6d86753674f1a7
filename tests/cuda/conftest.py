from dataclasses import replace

import pytest

from oxicuda_py.backends.cuda import limits
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import open_gpu


@pytest.fixture(
    params=[
        pytest.param("emulated_cuda", marks=pytest.mark.emulator),
        pytest.param("real_cuda", marks=pytest.mark.gpu),
    ]
)
def cuda(request):
    """Makes a backend with some of its limits changed: on the emulator, and on a real GPU.

    It skips the self-check, so that where that fails, these tests still say which path is wrong.
    """
    request.getfixturevalue(request.param)
    gpu = open_gpu(None)
    return lambda **changes: CudaBackend(gpu, 1, replace(limits.DEFAULT, **changes))
