"""What the tests and the benchmarks share."""

import hashlib
import os
from pathlib import Path

pytest_plugins = ["tests.emulator.fixtures"]

ROOT = Path(__file__).parent


def _compiled_sources_digest():
    sources = (path.read_bytes() for path in sorted((ROOT / "oxicuda_py").rglob("*.py")))
    compiled = (source for source in sources if b"numba" in source or b"host.jit" in source)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:16]


# Numba's cache misses a change in a function that another file calls, so key it on all of them.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache" / _compiled_sources_digest()))
