"""The real compilers accept the kernels. They need no GPU."""

import io
import re
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from oxicuda_py.backends.cuda import batch, loader, scratch
from oxicuda_py.backends.cuda.limits import Limits
from tests.emulator.fixtures import require_tool

SOURCES = sorted(loader.kernel_folder().glob("*.cu"))
ARCHITECTURES = [70, 75, 80, 86, 89, 90, 100, 120]

# What cupy.RawModule adds to the loader's options.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")

each_source = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def nvrtc_architectures():
    require_tool(find_spec("cupy"), "CuPy")
    from cupy.cuda import nvrtc

    try:
        return nvrtc.getSupportedArchs()
    except Exception as error:  # its kind depends on how CuPy looks for the library
        require_tool(False, f"NVRTC ({error})")


@each_source
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_compiles_without_spills(nvrtc_architectures, source, architecture):
    from cupy.cuda.compiler import _NVRTCProgram

    if architecture not in nvrtc_architectures:
        pytest.skip(f"this NVRTC does not support sm_{architecture}")
    log = io.StringIO()
    options = (*loader.OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v")
    cubin, _ = _NVRTCProgram(loader.source_of(source.stem), method="cubin").compile(options, log)

    report = log.getvalue()
    assert cubin.startswith(b"\x7fELF")
    assert not re.search(r"\(\d+\): warning", report), report
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
    assert max(map(int, re.findall(r"(\d+) bytes smem", report)), default=0) <= 16 << 10


@each_source
def test_nvcc_compiles_each_file_alone(source, tmp_path):
    require_tool(shutil.which("nvcc"), "nvcc")
    cubin = tmp_path / "kernel.cubin"
    run = subprocess.run(["nvcc", "-cubin", source, "-o", cubin], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert cubin.read_bytes().startswith(b"\x7fELF")


def test_the_limits_agree_with_the_kernels():
    text = "".join(loader.source_of(source.stem) for source in SOURCES)
    constants = {name: int(value) for name, value in re.findall(r"int (k\w+) = (\d+);", text)}
    limits = Limits()
    assert constants["kSlotsPerThread"] == batch.SLOTS_PER_THREAD
    assert constants["kPlacesPerKey"] == scratch.PLACES_PER_KEY
    assert limits.gram_threads <= constants["kGramThreads"]
    assert limits.greedy_threads <= constants["kGreedyThreads"]
    assert limits.top_k_threads <= constants["kTopKThreads"]
    assert limits.shortlist <= constants["kShortlist"]
    assert max(width for _, width in limits.widths) <= 32 * constants["kMaxWarps"]
    assert limits.gram_tile_bytes <= 48 << 10


def test_a_header_is_joined_in_once():
    source = loader.source_of("slim_residual")
    assert "#include" not in source
    assert source.count("struct Rows {") == 1
