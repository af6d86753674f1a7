"""What a fit is planned from: the solvers of each kind of processor, and how it takes its work."""

from collections.abc import Mapping
from typing import NamedTuple

from oxicuda_py.native.structures import TILE


class Profile(NamedTuple):
    # For each solver that it has, the nanoseconds that one of each of its operations takes.
    costs: Mapping[str, tuple[float, ...]]
    tile: int  # columns that share one pass over their candidates
    batch_overhead: float  # seconds
    largest_batch: int  # in weights that it could have
    shares_batches: bool  # whether all workers solve one batch together, or each has its own
    spills_weights: bool  # whether W can leave its memory for the host's


# The costs are for one thread, and are fitted to whole fits on real and generated data.
CPU = Profile(
    costs={"gram": (9, 220, 0.77), "residual": (2, 170, 36, 8, 47, 10)},
    tile=TILE,
    batch_overhead=0.0003,
    largest_batch=2**22,
    shares_batches=False,
    spills_weights=False,
)
# The costs follow from a GPU's bandwidth and the bytes that are moved. They are not measured.
GPU = Profile(
    costs={"gram": (0.01, 5, 0.01), "residual": (0.02, 3, 0.15, 0.05, 0.05, 0.02)},
    tile=1,
    batch_overhead=0.005,
    largest_batch=2**27,
    shares_batches=True,
    spills_weights=True,
)
