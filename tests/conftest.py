import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("OXICUDA_DATA"):
        pytest.skip("OXICUDA_DATA does not name a folder of real data sets")
    return Path(os.environ["OXICUDA_DATA"]).resolve()


@pytest.fixture(
    params=[
        "numpy",
        "cpu",
        pytest.param("emulated_cuda", marks=pytest.mark.emulator),
        pytest.param("real_cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    """Each backend's name in turn: "cuda" once on the emulator, and once on a real GPU."""
    if request.param.endswith("cuda"):
        request.getfixturevalue(request.param)
        return "cuda"
    return request.param
