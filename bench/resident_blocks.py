"""The thread blocks that a plan keeps resident on a card of 8 GB, and the scratch that they use.

`python -m bench.resident_blocks` prints both for a million items. The cards are stand-ins.
"""

import sys
from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import Gpu
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.cuda.residual_solver import KERNEL, Rooms
from oxicuda_py.backends.row_algebra import ON_HOST
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.host.memory import format_bytes
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.runner import plan_fit
from tests.emulator.array import memory
from tests.emulator.fixtures import emulation

PARAMETERS = SlimParameters(lambda_l1=1, lambda_l2=10)
CARD_BYTES = 8 * 10**9
# No card of 8 GB has the multiprocessors for 1,000 blocks, so a larger one is held to 8 GB too.
MULTIPROCESSORS = {"RTX 3070": 46, "H100 held to 8 GB": 132}
# 65,536 registers, at the 128 a thread that the kernel's launch bounds allow.
THREADS_PER_MULTIPROCESSOR = 512
TARGET, LEAST_SHARE = 1000, 0.99
SAMPLED_COLUMNS = 20_000


class Residency(NamedTuple):
    card: str
    resident: int  # blocks of the narrowest width
    card_holds: int
    plan_bytes: int
    share_in_first_room: float  # of the columns: those solved with that many blocks resident
    typical_bytes: int  # of scratch, for the median column
    large_bytes: int  # for the column that needs more than 99% of them

    @property
    def met(self):
        enough = self.resident >= min(TARGET, self.card_holds)
        return enough and self.share_in_first_room >= LEAST_SHARE

    def __str__(self):
        return (
            f"{self.card}: {self.resident:,} blocks resident of the {self.card_holds:,} that it "
            f"holds, in a plan of {format_bytes(self.plan_bytes)}. {self.share_in_first_room:.2%} "
            f"of the columns fit; half need at most {format_bytes(self.typical_bytes)}, and 99% "
            f"{format_bytes(self.large_bytes)}."
        )


def resident_blocks(X):
    """A `Residency` for each card."""
    arranged, found = Arrangement.of(X, ON_HOST), []
    for card, multiprocessors in MULTIPROCESSORS.items():
        with emulation() as machine:
            machine.multiprocessors, memory.capacity = multiprocessors, CARD_BYTES
            machine.threads_per_multiprocessor = THREADS_PER_MULTIPROCESSOR
            found.append(_on(card, CudaBackend(Gpu(sys.modules["cupy"], 0), 1, Limits()), arranged))
    return found


def _on(card, backend, arranged):
    plan, estimate = plan_fit(arranged, backend, PARAMETERS)
    problem, n_head = arranged.problem, estimate.options["n_head"]
    footprint = backend.footprint(plan.solver, problem, n_head=n_head, **estimate.sizes)
    threads, needed = _scratch_of_a_sample(problem, n_head, backend.limits)
    arena = plan.n_workers * (footprint.per_worker - 4 * n_head)
    blocks = {
        width: min(plan.n_workers, backend.gpu.resident_blocks(KERNEL, width))
        for width in set(threads)
    }
    share = np.mean(needed <= [arena // blocks[width] for width in threads])
    sizes = map(int, np.percentile(needed, [50, 99]))
    return Residency(card, plan.n_workers, footprint.max_workers, plan.memory_needed, share, *sizes)


def _scratch_of_a_sample(problem, n_head, limits):
    """The threads and the bytes of each column, from the candidates that it really has."""
    n_items, rooms = problem.n_items, Rooms(problem, n_head, limits)
    columns = np.random.default_rng(0).permutation(n_items)[:SAMPLED_COLUMNS]
    gram = problem.by_item.to_csr(problem.n_users)[columns] @ problem.by_user.to_csr(n_items)
    is_candidate = gram > PARAMETERS.lambda_l1
    tail_users = is_candidate @ (problem.by_item.lengths * (np.arange(n_items) >= n_head))
    bounds = problem.candidate_bounds[columns]
    ceilings, widths = zip(*limits.widths, strict=True)
    threads = np.take(widths, np.searchsorted(ceilings[:-1], bounds, side="right"))
    touched = np.column_stack([threads, bounds, is_candidate.sum(axis=1), tail_users]).tolist()
    return threads.tolist(), np.array([rooms.for_column(*column) for column in touched])


def main():
    met = True
    for skew in (0.8, 1.0):
        print(f"A million items, popularity ∝ rank^−{skew:g}")
        for residency in resident_blocks(catalogue(1_000_000, skew=skew)):
            print(f"  {residency}")
            met &= residency.met
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
