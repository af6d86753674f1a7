"""The emulator runs sound kernels rightly, and catches each kind of fault."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.emulator.launch import KernelFault, RawModule
from tests.emulator.standin import asarray

pytestmark = [pytest.mark.emulator, pytest.mark.usefixtures("emulated_cuda")]

SOURCE = Path(__file__).with_name("faults.cu").read_text()
FAULTS = re.findall(r"^  k(\w+),$", SOURCE, re.MULTILINE)
REPORTS = {
    "NoBarrierBeforeRead": "unwritten|race within a block",
    "NoBarrierBeforeWrite": "race within a block: .* shared fixed",
    "ShuffleAsBarrier": "race within a block: .* shared fixed",
    "PlainAdd": "race .* argument 3",
    "ReadDuringAdds": "race .* argument 3",
    "SharedScratch": "race between blocks: .* argument 2",
    "GlobalOverrun": "out of bounds: write",
    "GlobalUnderrun": "out of bounds: read",
    "SharedOverrun": "out of bounds",
    "DynamicSharedOverrun": "out of bounds: write",
    "UnwrittenShared": "unwritten: .* never_written",
    "DivergentBarrier": "divergence",
    "EarlyReturn": "divergence: thread 5 has returned",
    "DivergentShuffle": "divergence",
    "NarrowOffset": "overflow: product",
    "EndlessLoop": "hang",
}


def kernel(name):
    return RawModule(code=SOURCE).get_function(name)


def integers(values):
    return asarray(values, np.int32)


def reverse(fault="None", n_blocks=5):
    values, total = integers(np.arange(64 * n_blocks)), integers([0])
    arguments = (np.int32(FAULTS.index(fault)), np.int32(46_341), values, total)
    kernel("reverse")((n_blocks,), (64,), arguments, shared_mem=4 * 64)
    np.testing.assert_array_equal(values.get(), np.arange(64 * n_blocks) ^ 63)
    assert total.get() == 64 * n_blocks


@pytest.mark.parametrize("fault", FAULTS[1:])
@pytest.mark.parametrize("backwards", [False, True])
def test_each_fault_is_caught_and_the_next_launch_is_unharmed(emulated_cuda, fault, backwards):
    emulated_cuda.reversed, emulated_cuda.max_steps = backwards, 100_000
    with pytest.raises(KernelFault, match=REPORTS[fault]):
        reverse(fault, n_blocks=2 if fault == "SharedScratch" else 1)
    reverse()


def test_a_queue_spreads_over_the_resident_blocks():
    takers = integers([-1] * 12)
    kernel("take_tasks")((3,), (64,), (np.int32(12), integers([0]), takers))
    assert np.bincount(takers.get()).tolist() == [4, 4, 4]


def test_collective_operations():
    results, t = integers(np.zeros((64, 5))), np.arange(64)
    kernel("collectives")((1,), (64,), (results,))
    ballots = np.where(t < 32, 0b111, 0b1_0000_0111)
    expected = [t ^ 3, np.where(t % 32 < 2, t, t - 2), ballots, t | 31, np.full(64, 16)]
    np.testing.assert_array_equal(results.get().T, expected)


def test_denormals_are_flushed_in_a_kernel_and_nowhere_else():
    values, factors = np.float32([1e-30, 1e-40, 1e-30]), np.float32([1e-10, 1e10, 1e-7])
    products = asarray(values)
    kernel("multiply")((1,), (3,), (asarray(factors), products))
    assert (values * factors).all()
    np.testing.assert_array_equal(products.get(), values * factors * [0, 0, 1])


def test_launches_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n_blocks: reverse(n_blocks=n_blocks), range(1, 13)))


@pytest.mark.parametrize(
    ("position", "make", "message"),
    [
        (0, lambda: 12, "is i8, not i4"),
        (0, lambda: integers([12]), r"is \*i4, not i4"),
        (1, lambda: asarray([0.0]), r"is \*f8, not \*i4"),
        (2, lambda: integers([0] * 24)[::2], "strided"),
        (2, lambda: np.zeros(12, np.int32), "a host array"),
        (3, lambda: np.int32(0), "3 arguments"),
    ],
)
def test_wrong_arguments_are_refused(position, make, message):
    arguments = [np.int32(12), integers([0]), integers([0] * 12)]
    arguments[position : position + 1] = [make()]
    with pytest.raises(TypeError, match=message):
        kernel("take_tasks")((1,), (32,), tuple(arguments))


@pytest.mark.parametrize(
    ("grid", "block", "shared"),
    [((0,), (32,), 0), ((1, 65536), (32,), 0), ((1,), (1056,), 0), ((1,), (32,), 49 << 10)],
)
def test_launches_beyond_a_small_card_are_refused(grid, block, shared):
    with pytest.raises(ValueError, match="cannot launch"):
        kernel("collectives")(grid, block, (integers([0]),), shared_mem=shared)
