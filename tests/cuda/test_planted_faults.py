"""Faults planted in the kernels around the solvers must make the contract's checks fail."""

import re
import shutil
import sys

import pytest

from oxicuda_py.backends.cuda import loader
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from tests import row_checks
from tests.emulator.launch import KernelFault

pytestmark = pytest.mark.emulator

# By file: the check that must notice, the text, and what takes its place.
FAULTS = {
    "rows.cu": [
        ("take_and_join", "row += stride", "row += stride - 1"),
        ("take_and_join", "i < length; i += kWarp", "i <= length; i += kWarp"),
        ("scaled", "all_ones ? 1 : rows.value(at)", "rows.value(at)"),
        ("scaled", "by_column[rows.index(at)]);", "by_column[row]);"),
        ("summaries", "sum = warp_sum(sum);", ""),
        ("summaries", "double(rows.value(at)) * rows", "rows.value(at) * rows"),
        ("summaries", "return by_column[rows.index(at)] *", "return by_column[0] *"),
        ("summaries", "bits = warp_max(bits);", ""),
        ("keep_largest", "fabsf(rows.value(first + i))", "rows.value(first + i)"),
        ("keep_largest", "key(i) <= bound", "key(i) > bound"),
        ("keep_largest", "int* kept = out_indices + place", "int* kept = out_indices"),
    ],
    "head.cu": [
        ("head", "sums[other] = 0;\n  __syncthreads();", "sums[other] = 0;"),
        ("head", "  });\n  __syncthreads();", "  });"),
        ("head", "n_threads()) sums[other] = 0;", "n_threads());"),
        ("head", "atomicAdd(&lengths[item], count)", "lengths[item] += count"),
        ("head", "count += sums[other] != 0", "count += (long long)sums[other] > 0"),
        ("head", "if (item < n_head)", "if (item <= n_head)"),
    ],
}
EACH_FAULT = [(file, *fault) for file, faults in FAULTS.items() for fault in faults]


@pytest.fixture
def kernels(emulated_cuda, monkeypatch, tmp_path):
    """A copy of the kernels, from which a new `Gpu` compiles."""
    shutil.copytree(loader.kernel_folder(), tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(loader, "kernel_folder", lambda: tmp_path)
    return tmp_path


def run(check):
    backend = CudaBackend(Gpu(sys.modules["cupy"], 0), 1)
    with backend.gpu.active():
        row_checks.CHECKS[f"check_{check}"](backend.row_algebra)


@pytest.mark.parametrize("check", sorted({check for _, check, _, _ in EACH_FAULT}))
def test_the_checks_pass_with_no_fault_and_the_threads_reversed(kernels, emulated_cuda, check):
    emulated_cuda.reversed = True
    run(check)


@pytest.mark.parametrize(("file", "check", "old", "new"), EACH_FAULT)
def test_each_fault_is_caught(kernels, file, check, old, new):
    text = (kernels / file).read_text()
    assert text.count(old) == 1, f"the fault no longer fits {file}"
    (kernels / file).write_text(text.replace(old, new))
    with pytest.raises((AssertionError, KernelFault)):
        run(check)


@pytest.mark.parametrize("file", FAULTS)
def test_each_barrier_has_its_fault(file):
    dropped = [old for _, old, new in FAULTS[file] if "__syncthreads" in old.replace(new, "")]
    assert len(dropped) == len(re.findall("__sync", (loader.kernel_folder() / file).read_text()))
