"""The widths of blocks, and the sizes of what kernels/scratch.cuh lays out for them."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from oxicuda_py.backends.cuda.device import Array
from oxicuda_py.backends.cuda.limits import Limits

WORD = 8  # Each array is rounded up to a multiple of this many bytes.
PLACES_PER_KEY = 2  # kPlacesPerKey


class Keys(NamedTuple):
    """The users or the items. A table for `direct_from` of them or more is a plain array."""

    total: int
    direct_from: int

    @classmethod
    def of(cls, total: int, limits: Limits) -> "Keys":
        return cls(total, min(ceil(limits.direct_share * total), total + 1))

    def table_bytes(self, most_keys: int) -> int:
        """The most for any number of keys up to this."""
        hashed = 12 * (PLACES_PER_KEY * min(most_keys, self.direct_from) + 1)
        return max(hashed, 8 * self.total if most_keys >= self.direct_from else 0)


class Tier(NamedTuple):
    """The tasks that take one width of block."""

    threads: int
    tasks: slice  # of all tasks, when they are sorted by falling bound
    bound: int  # the most items that any of them reaches


def tiers_of(bounds: Array, limits: Limits) -> Iterator[Tier]:
    """Widest first, from each task's bound on the host or the device.

    A task's width depends on its own bound alone, so its bits do not depend on the other tasks.
    """
    floors, first = (0, *(ceiling for ceiling, _ in limits.widths[:-1])), 0
    for floor, (ceiling, threads) in reversed(list(zip(floors, limits.widths, strict=True))):
        last = int((bounds >= floor).sum())
        if last > first:
            largest = int((bounds if ceiling is None else bounds * (bounds < ceiling)).max())
            yield Tier(threads, slice(first, last), largest)
        first = last
