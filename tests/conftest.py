import hashlib
import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.emulator.fixtures"]

ROOT = Path(__file__).parent.parent


def _compiled_sources_digest():
    sources = (path.read_bytes() for path in sorted((ROOT / "oxicuda_py").rglob("*.py")))
    compiled = (source for source in sources if b"numba" in source or b"host.jit" in source)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:16]


# Numba's cache misses a change in a function that another file calls, so key it on all of them.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache" / _compiled_sources_digest()))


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
