"""Fixtures after which backend="cuda" works: on the emulator, or on a real GPU."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest

from oxicuda_py.backends.cuda import gpu_present, limits
from tests.emulator import array, launch, standin

# Emulated time grows with the threads of a block. Two warps still need every barrier.
EMULATED_LIMITS = limits.Limits(
    gram_threads=64,
    greedy_threads=64,
    widths=((64, 32), (None, 64)),
    top_k_threads=64,
)

_modules = cache(standin.make_modules)
_for_good = ExitStack()


def require_tool(found, name):
    """Skip without the tool, except where CI has promised it."""
    if not found:
        give_up = pytest.fail if os.environ.get("OXICUDA_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up(f"{name} is not installed")


@contextmanager
def emulation():
    """Inside, `import cupy` gives the stand-in, even where the real one has been imported."""
    hidden = {
        name: sys.modules.pop(name)
        for name in list(sys.modules)
        if name.partition(".")[0] in ("cupy", "cupyx")
    }
    sys.modules.update(_modules())
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "DEFAULT", EMULATED_LIMITS)
            patch.setattr(launch, "machine", launch.Machine())
            patch.setattr(array.memory, "capacity", array.memory.capacity)
            patch.setattr(array.memory, "limit", 0)
            patch.setattr(array.this_thread, "device", 0)
            array.memory.release_idle()
            yield launch.machine
    finally:
        for name in _modules():
            sys.modules.pop(name, None)
        sys.modules.update(hidden)


def emulate_for_good():
    """For a process that a test starts."""
    _for_good.enter_context(emulation())


@pytest.fixture
def emulated_cuda():
    """Gives the emulated machine, whose settings a test may change."""
    require_tool(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")
    with emulation() as machine:
        yield machine


@pytest.fixture
def real_cuda():
    """A GPU that is there but does not work fails its tests, rather than skipping them."""
    if not gpu_present():
        pytest.skip("no NVIDIA GPU")
